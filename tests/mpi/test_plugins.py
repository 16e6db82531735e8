"""What is particular to the plugins: the ways to load them, packing, and error handlers."""

import pytest

from bed import build
from bed.jobs import LINKS
from bed.layouts import OneHost, VirtualNodes
from bed.mpis import each_mpi
from bed.report import COLLECTIVES, calls

PLUGINS = build.TIERCOLL.parent
COMPONENT = ["env", f"OMPI_MCA_mca_base_component_path={PLUGINS}/openmpi:SYSTEM_DEFAULT"]
PRELOAD = ["env", f"LD_PRELOAD={PLUGINS}/libtiercoll_preload.so"]


@each_mpi("ompi4", "ompi5")
def test_bare_mca_parameters(bed, mpi):
    command = [build.scenarios(mpi), "packing.gapless_but_out_of_order", "communicators.one_rank"]
    env = {"OMPI_MCA_coll_tiercoll_rules": "bcast:@host"}
    report = bed.run(command, OneHost(2), mpi, env=env, loader=COMPONENT).was_healthy().report
    assert calls(report.left, "bcast") == 7
    assert report.served


@each_mpi("ompi4", "ompi5")
def test_the_preload_library_under_open_mpi(bed, mpi):
    command = [build.scenarios(mpi), "differential.all_modes"]
    report = bed.run(command, OneHost(2), mpi, loader=PRELOAD).was_healthy().report
    assert {row.collective for row in report.served} == COLLECTIVES
    assert report.left
    assert all("non-blocking" in row.reason for row in report.left)


def run_probing_program(bed, *arguments):
    command = [build.program("ompi4", "probing.c"), *arguments]
    return bed.run(command, OneHost(2), env={"TIERCOLL_RULES": "@host", "LIMIT_S": "60"}, loader=PRELOAD)


def test_mpi_4_names_under_an_older_host(bed):
    outcome = run_probing_program(bed).succeeded()
    assert calls(outcome.report.left, "gatherv") == 2
    assert "MPI_Session_init, which its MPI does not have" in outcome.stderr


def test_a_number_too_large_for_an_older_host_ends_the_job(bed):
    outcome = run_probing_program(bed, "too-large")
    assert outcome.status == 2, "the job should end with MPI_ERR_COUNT"
    assert "MPI_Gatherv_c has a count or displacement past" in outcome.stderr


@pytest.mark.parametrize("loader", [COMPONENT, PRELOAD], ids=["component", "preload"])
def test_new_connections_inside_finalize(bed, loader):
    command = [build.scenarios("ompi4"), "finalize"]
    outcome = bed.run(command, VirtualNodes("abcd"), "ompi4", env=LINKS["tcp"], loader=loader).was_healthy()
    outcome.report.assert_served(["allreduce", "alltoall"], "tcp")


@each_mpi()
def test_the_order_of_a_type_map(bed, mpi):
    report = bed.scenarios("packing.gapless_but_out_of_order", OneHost(2), mpi).report
    assert calls(report.served, "bcast") == 7


@each_mpi()
def test_random_types_are_packed_as_the_host_packs_them(bed, mpi):
    outcome = bed.scenarios("packing.random_types_as_the_host_packs_them", OneHost(2), mpi)
    outcome.report.assert_served(["bcast", "allreduce"])


@pytest.mark.full
@pytest.mark.parametrize(("mpi", "layout"), [("ompi4", VirtualNodes("ab")), ("mpich5", OneHost(2))])
def test_packing_past_2_gib(bed, mpi, layout):
    assert calls(bed.scenarios("packing.one_element_past_2_gib", layout, mpi).report.served, "bcast") == 1


@each_mpi("ompi4", "ompi5", "mpich5")
@pytest.mark.parametrize("layout", [OneHost(2), VirtualNodes("ab")], ids=str)
def test_errors_reach_the_communicators_handler(bed, mpi, layout):
    outcome = bed.run([build.scenarios(mpi), "handlers"], layout, mpi).succeeded()
    assert outcome.stdout.count("passed") == 3
    assert outcome.report.served
