"""Unmodified MPI programs on hosts made of namespaces, with an aggregation node at their switch."""

import pytest

from bed import build
from bed.aggregation import node_beside, traffic
from bed.layouts import Hosts

pytestmark = pytest.mark.full

FORCED = {"TIERCOLL_RULES": "@sharp", "ROUNDS": "60"}
OFFLOADED = {"barrier", "bcast", "reduce", "allreduce", "allgather", "reduce_scatter", "reduce_scatter_block"}


def offloaded(report):
    return {row.collective for row in report.served if (row.algorithm, row.transport) == ("sharp", "tcp")}


def reasons(report):
    return " ".join(fallback["reason"] for fallback in report.fallbacks if fallback["facility"] == "sharp")


def test_every_mode_of_every_offloaded_collective(bed):
    names = "differential.all_modes progress.every_collective_then_stay_out_of_mpi reductions predefined"
    report = bed.scenarios(names, Hosts((1, 2, 2)), env=node_beside(bed.directory) | FORCED).report
    assert offloaded(report) == OFFLOADED
    assert "unsupported" in reasons(report)


def test_communicators_that_outnumber_the_quota(bed):
    env = node_beside(bed.directory, "--groups 2") | FORCED
    report = bed.scenarios("communicators lifetimes", Hosts((1, 1, 1, 1)), env=env).report
    assert "allreduce" in offloaded(report)
    assert "quota of groups" in reasons(report)


def large_allreduces(bed, env, size, seconds):
    """At 50 Mbit/s the links set the pace, however busy the machine is."""
    program = build.build("ompi4", [build.ROOT / "bench/compare/colltime.c"], "-O3")
    env |= {"RATE": "50mbit", "WIRE": "1"}
    return bed.run([program, "allreduce", str(size), str(seconds)], Hosts((1,) * 8), env=env).succeeded()


def test_by_default_a_host_sends_a_large_vector_once(bed):
    outcome = large_allreduces(bed, node_beside(bed.directory), 4 << 20, 12)
    assert "allreduce" in offloaded(outcome.report)
    assert 1 <= traffic(outcome) <= 1.1


def test_by_default_a_node_with_a_slow_link_gets_no_large_vector(bed):
    outcome = large_allreduces(bed, node_beside(bed.directory, rate="50mbit"), 1 << 20, 1)
    assert any(row.collective == "allreduce" and row.algorithm != "sharp" for row in outcome.report.served)
    assert traffic(outcome) > 1.7
