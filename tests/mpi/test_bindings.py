"""Ways into MPI other than a plain C call. The differential test covers the large-count calls."""

import pytest

from bed import build
from bed.layouts import OneHost
from bed.mpis import each_mpi, may_leave
from bed.report import calls


def check_fortran(bed, mpi, binding):
    program = build.program(mpi, "bindings.F90", f"-D{binding}", "-fallow-argument-mismatch", "-w")
    report = bed.run([program], OneHost(2), mpi).was_healthy().report
    report.assert_served(["barrier", "allreduce", "scan", "bcast", "alltoall"], but=may_leave(mpi))
    assert calls(report.served, "allreduce") >= 3


@each_mpi("ompi4", "ompi5", "mpich4", "mpich5", "mvapich", "impi")
def test_mpif_h(bed, mpi):
    check_fortran(bed, mpi, "MPIF_H")


# The other MPIs ship no module files that Debian's gfortran can read.
@each_mpi("ompi4", "ompi5", "mpich4", "mvapich", "impi")
def test_use_mpi(bed, mpi):
    check_fortran(bed, mpi, "USE_MPI")


@each_mpi("ompi4", "ompi5", "mpich4", "mvapich")
def test_use_mpi_f08(bed, mpi):
    check_fortran(bed, mpi, "USE_MPI_F08")


@each_mpi("ompi4", "mpich4", "mpich5", "impi")
@pytest.mark.parametrize("way", ["preloaded", "linked"])
def test_beside_a_profiler(bed, mpi, way):
    profiler = build.program(mpi, "profiler.c", "-shared", "-fPIC")
    if way == "linked":
        program, wrapper = build.scenarios(mpi, str(profiler)), []
    else:
        program, wrapper = build.scenarios(mpi), ["env", f"LD_PRELOAD={profiler}"]
    outcome = bed.run(
        [program, "endurance.ten_thousand_sums"], OneHost(2), mpi, wrapper=wrapper
    ).was_healthy()
    assert outcome.measured["profiled_calls"] == calls(outcome.report.served, "allreduce") == 10_000
