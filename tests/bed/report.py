"""tiercoll's report, which is how a test knows whose code ran."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

COLLECTIVES = frozenset(
    "barrier bcast gather gatherv scatter scatterv allgather allgatherv alltoall alltoallv alltoallw "  # noqa: SIM905
    "reduce allreduce reduce_scatter reduce_scatter_block scan exscan".split()
)


@dataclass(frozen=True)
class Row:
    collective: str
    algorithm: str
    transport: str
    calls: int
    reason: str


def calls(rows: Iterable[Row], collective: str | None = None) -> int:
    """The calls in `rows`, of one collective or of all."""
    return sum(row.calls for row in rows if collective in (None, row.collective))


class Report:
    """World rank 0's calls: those that tiercoll `served`, and those that it `left` to the host."""

    def __init__(self, path: Path) -> None:
        assert path.exists(), "there is no report: tiercoll was not loaded"
        content = json.loads(path.read_text())
        rows = [
            Row(row["collective"], row["algorithm"], row["transport"], row["calls"], row.get("reason", ""))
            for row in content["rows"]
        ]
        self.served = [row for row in rows if row.algorithm != "host"]
        self.left = [row for row in rows if row.algorithm == "host"]
        self.fallbacks: list[dict[str, str]] = content["fallbacks"]
        assert all(row.reason for row in self.left), f"calls went to the host with no reason: {self.left}"

    def assert_served(
        self, collectives: Iterable[str], transport: str = "shm", but: Iterable[str] = ()
    ) -> None:
        """Each of `collectives` ran over `transport`, and only the reasons `but` sent calls to the host."""
        missing = set(collectives) - {row.collective for row in self.served if row.transport == transport}
        assert not missing, f"not served over {transport}: {sorted(missing)}; left to the host: {self.left}"
        unexpected = [row for row in self.left if not any(reason in row.reason for reason in but)]
        assert not unexpected, f"left to the host: {unexpected}"

    def assert_all_left(self, reason: str) -> None:
        """Every call went to the host, for a reason that contains `reason`."""
        assert not self.served, f"served: {self.served}"
        assert any(reason in row.reason for row in self.left), f"the reasons are others: {self.left}"
