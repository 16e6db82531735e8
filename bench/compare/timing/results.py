"""The file of raw results, in which a suite's run replaces only its own earlier one."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from bed.build import ROOT
from timing.launch import Cell

DEFAULT_PATH = ROOT / "target/bench-results.json"
# A cell with less than this share of its own host's speed is a loss.
LEAST = 0.9

Key = TypeVar("Key", bound=Hashable)


class Row(NamedTuple):
    """One cell's microseconds, under tiercoll and under a peer that has the cell's type."""

    suite: str
    subject: str
    peer: str
    call: str
    size: int
    ours: float
    theirs: float
    # Whether tiercoll left the call to its host.
    left: bool

    @property
    def cell(self) -> Cell:
        return Cell(self.call, self.size)

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours

    @property
    def is_own_host(self) -> bool:
        return self.subject == f"{self.peer}+tiercoll"

    @property
    def is_loss(self) -> bool:
        return self.is_own_host and self.speedup < LEAST


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def worst_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.speedup)


def mean(rows: Iterable[Row]) -> float:
    return statistics.geometric_mean(row.speedup for row in rows)


@dataclass
class Results:
    rows: list[Row] = field(default_factory=list)
    # For each suite and peer that ran but gave no row, since the peer lacks the type.
    absent: list[list[str]] = field(default_factory=list)
    # What benchmarks with a format of their own printed.
    printed: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        if not path.exists():
            return Results()
        content = json.loads(path.read_text())
        return Results([Row(**row) for row in content["rows"]], content["absent"], content["printed"])

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        content = {
            "rows": [row._asdict() for row in self.rows],
            "absent": self.absent,
            "printed": self.printed,
        }
        path.write_text(json.dumps(content, indent=1))

    def replace(self, suite: str, peer: str, rows: list[Row]) -> None:
        self.rows = [row for row in self.rows if (row.suite, row.peer) != (suite, peer)] + rows
        self.absent = [pair for pair in self.absent if pair != [suite, peer]]
        if not rows:
            self.absent.append([suite, peer])
