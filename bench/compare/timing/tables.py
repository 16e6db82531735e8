"""The generated parts of docs/performance.md, in Markdown."""

from collections.abc import Iterable, Sequence

from timing import names
from timing.results import LEAST, Results, Row, grouped, mean, worst_first
from timing.suites import SUITES


def table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(line) + " |" for line in [heads, *lines])
    return "\n".join([head, "|" + "---|" * len(heads), *body])


def micros(time: float) -> str:
    return f"{time:.2f}" if time < 10 else f"{time:.1f}" if time < 100 else f"{time:,.0f}"


def entry(rows: list[Row]) -> str:
    """A suite's geometric mean and worst cell. Calls left to the host are no wins, and count for neither."""
    served = [row for row in rows if not row.left]
    if not served:
        return "left to it"
    left = f", {len(rows) - len(served)} left" if len(served) < len(rows) else ""
    return f"**{mean(served):.2f}** ({worst_first(served)[0].speedup:.2f}{left})"


def summary(results: Results) -> str:
    rows = [row for row in results.rows if row.peer != "floor"]
    entries = {key: entry(some) for key, some in grouped(rows, lambda row: (row.suite, row.peer)).items()}
    entries |= {(pair[0], pair[1]): "no such type" for pair in results.absent}
    peers = names.peers(rows)
    lines = [
        [f"`{name}`", suite.title, *(entries.get((name, peer), "") for peer in peers)]
        for name, suite in SUITES.items()
        if any((name, peer) in entries for peer in peers)
    ]
    return table(["Suite", "Calls", *map(names.peer, peers)], lines)


def losses(results: Results) -> str:
    own = [row for row in results.rows if row.is_own_host]
    lost = worst_first(row for row in own if row.is_loss)
    count = f"{len(lost):,} of {len(own):,} cells have less than {LEAST} of their own host's speed."
    groups = grouped(lost, lambda row: (row.suite, row.peer))
    lines = [
        [
            f"`{name}`",
            names.peer(peer),
            "; ".join(f"{names.cell(row.cell)} {row.speedup:.2f}" for row in rows),
        ]
        for name in SUITES
        for peer in names.peers(lost)
        if (rows := groups.get((name, peer)))
    ]
    return f"{count}\n\n{table(['Suite', 'Host', 'Cells, worst first'], lines)}" if lost else count


def headline(results: Results) -> str:
    rows = [row for row in results.rows if row.suite == "headline"]
    peers, by_peer, lines = names.peers(rows), grouped(rows, lambda row: row.peer), []
    for cell, beside in grouped(rows, lambda row: row.cell).items():
        theirs = {row.peer: micros(row.theirs) for row in beside}
        lines.append([names.cell(cell), micros(beside[0].ours), *(theirs.get(peer, "") for peer in peers)])
    lines.append(["**tiercoll's speed-up**", "", *(f"**{mean(by_peer[peer]):.2f}**" for peer in peers)])
    lines.append(["Its worst cell", "", *(f"{worst_first(by_peer[peer])[0].speedup:.2f}" for peer in peers)])
    return table(["Call", "tiercoll", *map(names.peer, peers)], lines)


def parts(results: Results) -> dict[str, str]:
    """The text for each marker for which there are results."""
    made = {name: "\n".join(["```", text.strip(), "```"]) for name, text in results.printed.items()}
    if results.rows:
        made |= {"summary": summary(results), "losses": losses(results)}
    if any(row.suite == "headline" for row in results.rows):
        made["headline"] = headline(results)
    return made
