"""What is timed, where, and beside whom."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from timing.launch import Cell, cells

KIB, MIB = 1 << 10, 1 << 20
VARYING = ["gatherv", "scatterv", "allgatherv", "alltoallv", "alltoallw", "reduce_scatter"]
REDUCTIONS = ["reduce", "allreduce", "reduce_scatter_block", "scan", "exscan"]
WITH_DATA = ["bcast", "gather", "scatter", "allgather", "alltoall", *VARYING, *REDUCTIONS]
ALL = ["barrier", *WITH_DATA]
FEW_SIZES = [8, 4 * KIB, 256 * KIB]
HEADLINE_SIZES = [8 << 3 * power for power in range(8)]

# A subject, which is tiercoll in some form, with the peers that it is timed beside.
Lineup = Mapping[str, tuple[str, ...]]


def inside(host: str, *others: str) -> Lineup:
    """tiercoll loaded into `host`, beside that MPI alone and any others."""
    return {f"{host}+tiercoll": (host, *others)}


EACH_HOST: Lineup = {
    **inside("ompi4"),
    **inside("ompi5", "ompi5-ucc"),
    **inside("mpich5"),
    **inside("mvapich"),
    **inside("impi"),
}
# MPICH and MVAPICH spin without yielding where ranks outnumber cores.
CROWDED: Lineup = inside("ompi4", "ompi5-ucc", "impi")


@dataclass(frozen=True)
class Suite:
    title: str
    cells: list[Cell]
    lineup: Lineup = field(default_factory=lambda: EACH_HOST)
    hosts: int = 1
    ranks: int = 2
    seconds: float = 0.004


def each(collectives: Iterable[str], *options: str) -> list[str]:
    return [f"{collective}:{option}" for option in options for collective in collectives]


EACH_MODE = cells(each(ALL, "blocking", "nonblocking", "persistent"), FEW_SIZES)

SUITES = {
    "headline": Suite(
        "Barrier, allreduce, bcast and allgather, to 16 MiB",
        cells(["barrier", "allreduce", "bcast", "allgather"], HEADLINE_SIZES),
        inside("ompi4", "floor", "ompi5-ucc", "mpich5", "impi"),
        seconds=0.02,
    ),
    "blocking": Suite("All 17, blocking", cells(ALL, [8, 512, 4 * KIB, 32 * KIB, 256 * KIB, 2 * MIB])),
    "nonblocking": Suite("All 17, non-blocking", cells(each(ALL, "nonblocking"), FEW_SIZES)),
    "persistent": Suite("All 17, persistent", cells(each(ALL, "persistent"), FEW_SIZES)),
    "odd-sizes": Suite("Sizes that are not powers of two", cells(WITH_DATA, [24, 1000, 50_000, 700_000])),
    "unaligned": Suite("Unaligned buffers", cells(each(WITH_DATA, "unaligned"), [4 * KIB, 256 * KIB])),
    "in-place": Suite("In place", cells(each(WITH_DATA[1:], "inplace"), FEW_SIZES)),
    "f16": Suite("Sums of f16", cells(each(REDUCTIONS[:3], "f16"), FEW_SIZES)),
    "bf16": Suite("Sums of bf16", cells(each(REDUCTIONS[:3], "bf16"), FEW_SIZES)),
    "pairs": Suite("`MPI_MAXLOC` on pairs", cells(each(REDUCTIONS[:4], "pairs"), [16, *FEW_SIZES[1:]])),
    "strided": Suite("Every second double", cells(each(WITH_DATA, "strided"), [64, 32 * KIB])),
    "fresh-types": Suite(
        "A strided type that is made for each call",
        cells(
            each(["bcast", "gather", "allgather", "alltoallv", "allreduce"], "strided:fresh"), [64, 4 * KIB]
        ),
    ),
    "user-operations": Suite("A user's operation", cells(each(REDUCTIONS, "user"), FEW_SIZES)),
    "skewed": Suite("Skewed v-counts", cells(each(VARYING, "skewed"), [128, *FEW_SIZES[1:]])),
    "late": Suite("One rank 200 µs late", cells(each(ALL, "late"), [8, 256 * KIB])),
    "dup": Suite("Duplicate, allreduce, free", cells(["dup"], [8])),
    "threads": Suite("`MPI_THREAD_MULTIPLE`", cells(each(ALL, "multiple"), FEW_SIZES)),
    "rust": Suite("The Rust API: all 17, in each mode", EACH_MODE, {"rust": ("ompi4", "mpich5", "impi")}),
    "c": Suite("The C API: all 17, in each mode", EACH_MODE, {"c": ("ompi4", "mpich5", "impi")}),
    "3-ranks": Suite("All 17, 3 ranks", cells(ALL, FEW_SIZES), CROWDED, ranks=3),
    "8-ranks": Suite("All 17, 8 ranks", cells(ALL, [8, 4 * KIB, 64 * KIB]), CROWDED, ranks=8),
    "2-hosts-of-1": Suite(
        "All 17, 2 hosts of 1 rank", cells(ALL, FEW_SIZES), inside("ompi4", "ompi5-ucc"), hosts=2, ranks=1
    ),
    "2-hosts-of-2": Suite("All 17, 2 hosts of 2 ranks", cells(ALL, [8, 32 * KIB]), inside("ompi4"), hosts=2),
    "2-hosts-of-4": Suite(
        "Five collectives, 2 hosts of 4 ranks",
        cells(["barrier", "allreduce", "bcast", "allgather", "alltoallv"], FEW_SIZES),
        inside("ompi4", "ompi4-han", "ompi5-ucc", "impi"),
        hosts=2,
        ranks=4,
    ),
}
