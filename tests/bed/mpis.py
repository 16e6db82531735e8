"""The bed's MPI libraries as pytest parameters. All but Debian's Open MPI belong to `make test-full`."""

import pytest

OPEN_MPI = ("ompi4", "ompi5")
MPICH_FAMILY = ("mpich4", "mpich5", "mpich5-abi", "mvapich", "impi")
DRIVE_NON_BLOCKING = (*OPEN_MPI, "mpich5", "mvapich")


def each_mpi(*names: str) -> pytest.MarkDecorator:
    """Runs a test on each of the named MPIs, or on all."""
    mpis = [
        pytest.param(name, marks=[] if name == "ompi4" else [pytest.mark.full])
        for name in names or OPEN_MPI + MPICH_FAMILY
    ]
    return pytest.mark.parametrize("mpi", mpis)


def some_ranks(mpi: str) -> int:
    """A number of ranks, where any will do: MPICH spins without yielding when they outnumber cores."""
    return 4 if mpi in OPEN_MPI else 2


def may_leave(mpi: str) -> list[str]:
    """The reason for which this MPI keeps all non-blocking and persistent calls, if it does."""
    return [] if mpi in DRIVE_NON_BLOCKING else ["cannot drive tiercoll's non-blocking calls"]
