"""How the page names contenders, sizes and cells."""

from collections.abc import Iterable

from timing.launch import Cell
from timing.results import Row

PEERS = {
    "ompi4": "Open MPI 4.1",
    "ompi4-han": "Open MPI 4.1 with han",
    "ompi5": "Open MPI 5.0",
    "ompi5-ucc": "Open MPI 5.0 with UCC",
    "mpich5": "MPICH 5.0",
    "mvapich": "MVAPICH 4.1",
    "impi": "Intel MPI",
    "floor": "floor",
}


def peer(contender: str) -> str:
    return PEERS.get(contender, contender)


def peers(rows: Iterable[Row]) -> list[str]:
    """The peers in `rows`, in the page's order."""
    present = {row.peer for row in rows}
    return [name for name in PEERS if name in present] + sorted(present - PEERS.keys())


def size(count: int) -> str:
    for unit, shift in [("MiB", 20), ("KiB", 10)]:
        if count and count % (1 << shift) == 0:
            return f"{count >> shift} {unit}"
    return f"{count:,} B"


def cell(cell: Cell) -> str:
    """Without its options, which its suite's title gives."""
    name = cell.call.partition(":")[0]
    return f"{name} {size(cell.size)}" if cell.size else name
