"""MPI_THREAD_MULTIPLE, and the progress thread."""

import pytest

from bed.jobs import LINKS
from bed.layouts import OneHost, VirtualNodes
from bed.mpis import DRIVE_NON_BLOCKING, each_mpi, some_ranks
from bed.report import COLLECTIVES, calls

THREADED = "--threads threads.allreduce_in_each_thread threads.every_collective_in_each_thread"
PROGRESS_THREAD = {"TIERCOLL_PROGRESS_THREAD": "1"}


@each_mpi("ompi4", "ompi5", "mpich5")
def test_a_communicator_for_each_thread(bed, mpi):
    report = bed.scenarios(THREADED, OneHost(some_ranks(mpi)), mpi).report
    report.assert_served(COLLECTIVES)
    assert calls(report.served, "allreduce") >= 40_000


@pytest.mark.full
@pytest.mark.parametrize("link", LINKS)
def test_threads_across_nodes(bed, link):
    report = bed.scenarios(THREADED, VirtualNodes("abab"), env=LINKS[link]).report
    report.assert_served(COLLECTIVES, link)


@each_mpi(*DRIVE_NON_BLOCKING)
@pytest.mark.parametrize("level", ["", "--threads"], ids=["single", "multiple"])
def test_progress_thread(bed, mpi, level):
    names = f"{level} threads.completion_during_computation differential.all_modes"
    report = bed.scenarios(
        names, OneHost(some_ranks(mpi)), mpi, env=PROGRESS_THREAD | {"ROUNDS": "60"}
    ).report
    report.assert_served(COLLECTIVES)


@pytest.mark.parametrize("link", LINKS)
def test_progress_thread_across_nodes(bed, link):
    names = "--threads threads.completion_during_computation differential.all_modes"
    report = bed.scenarios(
        names, VirtualNodes("aab"), env=LINKS[link] | PROGRESS_THREAD | {"ROUNDS": "60"}
    ).report
    report.assert_served(COLLECTIVES, link)
