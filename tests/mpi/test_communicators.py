"""Communicators that tiercoll serves, or leaves to the host, on all ranks alike."""

import shlex

import pytest

from bed import build
from bed.jobs import UNDER_TIERCOLL
from bed.layouts import Hosts, OneHost, VirtualNodes
from bed.mpis import each_mpi, some_ranks
from bed.report import calls

PRELOAD = ["env", f"LD_PRELOAD={build.TIERCOLL.parent}/libtiercoll_preload.so"]


@each_mpi()
def test_the_info_key_switches_off_one_communicator(bed, mpi):
    report = bed.scenarios("fallbacks.switched_off_by_info_key", OneHost(some_ranks(mpi)), mpi).report
    assert (calls(report.left, "scan"), calls(report.served, "scan")) == (3, 5)
    assert all("tiercoll_enable" in row.reason for row in report.left if row.collective == "scan")


@each_mpi()
def test_only_non_blocking_calls(bed, mpi):
    report = bed.scenarios("fallbacks.only_non_blocking", OneHost(some_ranks(mpi)), mpi).report
    assert calls(report.served + report.left, "scan") == 20


@each_mpi()
def test_merged_halves(bed, mpi):
    report = bed.scenarios("fallbacks.merged_halves", OneHost(some_ranks(mpi)), mpi).report
    assert calls(report.served, "scan") == 1


def check_spawned(bed, mpi, loader, scenario, parents=UNDER_TIERCOLL):
    command = [build.scenarios(mpi), scenario]
    bare = ["env", "-u", "TIERCOLL_REPORT", "-u", "LD_PRELOAD", "-u", "OMPI_MCA_mca_base_component_path"]
    child = f"#!/bin/sh\nexec {shlex.join(map(str, [*bare, *loader, *command]))}\n"
    # Four processes share the cores, so none is bound to one; only TCP reaches between two jobs.
    env = {
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_mpi_yield_when_idle": "1",
    }
    outcome = bed.run(command, OneHost(3), mpi, env=env, files={"child": child}, loader=parents)
    report = outcome.was_healthy().report
    assert calls(report.served, "allreduce") >= 1
    assert (calls(report.left, "scan"), calls(report.served, "scan")) == (1, 2)


@each_mpi("ompi4", "ompi5", "mpich5")
@pytest.mark.parametrize("loader", [UNDER_TIERCOLL, ()], ids=["children-with-tiercoll", "children-without"])
def test_spawned_and_merged(bed, mpi, loader):
    check_spawned(bed, mpi, loader, "fallbacks.spawned")


@each_mpi("ompi5")
@pytest.mark.parametrize("parents", [UNDER_TIERCOLL, PRELOAD], ids=["component", "preload"])
def test_spawned_and_joined_by_groups(bed, mpi, parents):
    check_spawned(bed, mpi, (), "fallbacks.spawned_and_joined_by_groups", parents)


@each_mpi("ompi5", "mpich5", "mvapich")
@pytest.mark.parametrize("layout", [OneHost(2), VirtualNodes("ab")], ids=str)
def test_a_program_that_only_uses_a_session(bed, mpi, layout):
    report = bed.run([build.program(mpi, "sessions.c")], layout, mpi).was_healthy().report
    assert calls(report.served, "scan") == 10


@pytest.mark.full
@pytest.mark.parametrize(("han", "ours"), [(100, 80), (80, 100)])
def test_beside_the_hosts_own_hierarchy(bed, han, ours):
    env = {"OMPI_MCA_coll_han_priority": str(han), "OMPI_MCA_coll_tiercoll_priority": str(ours)}
    report = bed.scenarios("placement.reduce_around_2_kib", Hosts((4, 4, 4, 4)), env=env).report
    assert calls(report.served, "reduce") == (50 if ours > han else 0)


def test_with_no_component_to_fall_back_on(bed):
    """Open MPI then has no collectives, and ends the job in order. Its launcher sometimes loses its words."""
    command = [build.scenarios("ompi4"), "placement.reduce_around_2_kib"]
    outcome = bed.run(command, OneHost(2), env={"OMPI_MCA_coll": "tiercoll,self"})
    assert "Signal" not in outcome.stderr
    assert outcome.status != 0
    assert "no other coll component to fall back on" in outcome.stderr
