"""The charts, as SVG with no background and in colours that show on light and dark pages."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from timing import names
from timing.results import Row, grouped, mean

INK, WIN, LOSS = "#7d8590", "#2f81f7", "#e5534b"
LINES = [WIN, "#2da44e", "#c69026", "#b061e8", LOSS]
STYLE = {
    "font.size": 11,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "tiercoll",
    "axes.titlesize": 12,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"], INK),
}


@contextmanager
def chart(path: Path, title: str) -> Iterator[Axes]:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 3.6), layout="constrained")
        figure.suptitle(title)
        yield figure.subplots()
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None, "Title": title})


def mark_speedups(axis: Axis) -> None:
    """Marks the powers of two within the axis's present range."""
    low, high = axis.get_view_interval()
    ticks = [2.0**power for power in range(-4, 10) if low <= 2.0**power <= high]
    axis.set_ticks(ticks, [f"{tick:g}\N{MULTIPLICATION SIGN}" for tick in ticks])


def by_peer(rows: list[Row], path: Path) -> None:
    """A dot for each cell and a bar at their geometric mean, in a line for each peer."""
    groups, peers, jitter = grouped(rows, lambda row: row.peer), names.peers(rows), random.Random(0)
    with chart(path, "tiercoll's speed-up in all 17 collectives, 8 B to 2 MiB, at two ranks") as axes:
        axes.set_xscale("log", base=2)
        axes.axvline(1, color=INK, linewidth=1.2)
        for line, peer in enumerate(peers):
            for colour, wins in [(WIN, True), (LOSS, False)]:
                speedups = [row.speedup for row in groups[peer] if (row.speedup >= 1) == wins]
                heights = [line + jitter.uniform(-0.2, 0.2) for _ in speedups]
                axes.plot(speedups, heights, "o", color=colour, markersize=4, markeredgewidth=0, alpha=0.55)
            middle = mean(groups[peer])
            axes.plot([middle] * 2, [line - 0.34, line + 0.34], color=WIN, linewidth=3)
            label, place = f"{middle:.1f}\N{MULTIPLICATION SIGN}", axes.get_yaxis_transform()
            axes.text(1.01, line, label, transform=place, color=WIN, size=13, weight="bold", va="center")
        axes.set_yticks(range(len(peers)), [names.peer(peer) for peer in peers])
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
        mark_speedups(axes.xaxis)
        axes.set_xlabel("Each dot is one collective at one size. The bar is their geometric mean.")


def by_size(rows: list[Row], path: Path) -> None:
    """A line for each peer, through the geometric mean of each size's cells."""
    rows = [row for row in rows if row.size and row.peer != "floor"]
    sizes = sorted({row.size for row in rows})
    groups = grouped(rows, lambda row: (row.peer, row.size))
    with chart(path, "tiercoll's speed-up in allreduce, bcast and allgather, at two ranks") as axes:
        axes.set_yscale("log", base=2)
        axes.set_prop_cycle(color=LINES, marker=list("osD^v"))
        axes.axhline(1, color=INK, linewidth=1.2)
        for peer in names.peers(rows):
            axes.plot([mean(groups[peer, size]) for size in sizes], label=names.peer(peer), linewidth=2)
        axes.set_xticks(range(len(sizes)), [names.size(size) for size in sizes])
        axes.grid(axis="x", visible=False)
        mark_speedups(axes.yaxis)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=4, frameon=False)


def draw(rows: list[Row], folder: Path) -> None:
    """Draws each chart for whose suite there are results."""
    folder.mkdir(exist_ok=True)
    suites = grouped((row for row in rows if not row.left), lambda row: row.suite)
    for suite, plot, name in [("blocking", by_peer, "speed-up.svg"), ("headline", by_size, "sizes.svg")]:
        if suite in suites:
            plot(suites[suite], folder / name)
