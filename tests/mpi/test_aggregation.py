"""Unmodified MPI programs on hosts made of namespaces, with an aggregation node at their switch."""

import pytest

from bed.aggregation import node_beside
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
