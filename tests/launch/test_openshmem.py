"""OpenSHMEM programs get tiercoll's collectives through Open MPI's `scoll/mpi`."""

from pathlib import Path

from bed import build
from bed.jobs import Bed
from bed.layouts import OneHost
from bed.mpis import OPEN_MPI, each_mpi
from bed.report import calls

# Open MPI 4.1.4's memory hooks crash any such program in `shmem_finalize`. UCX stays off the network.
SETTINGS = {"OMPI_MCA_memory": "^patcher", "UCX_TLS": "self,sm"}


@each_mpi(*OPEN_MPI)
def test_its_collectives_are_served(bed: Bed, mpi: str) -> None:
    program = build.build(mpi, [Path(__file__).with_name("openshmem.c")], "-loshmem")
    report = bed.run([program], OneHost(4), mpi, env=SETTINGS).was_healthy().report
    # The program makes 40 of each. `shmem_init` makes a few through MPI's own bindings.
    for collective in ("barrier", "bcast", "allreduce", "allgather", "allgatherv"):
        assert calls(report.served, collective) >= 40, collective
    assert not report.left
