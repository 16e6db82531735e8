"""One rank of an MPI job runs out of descriptors or memory, or locks all of its memory."""

from pathlib import Path

import pytest

from bed import build
from bed.jobs import LINKS
from bed.layouts import OneHost, VirtualNodes

pytestmark = pytest.mark.full


def run(bed, scenario, layout, env=None):
    program = build.with_harness("ompi4", Path(__file__).with_name("shortage.c"))
    return bed.run([program, f"shortage.{scenario}"], layout, env=(env or {}) | {"LIMIT_S": "60"})


@pytest.mark.parametrize("scenario", ["no_descriptors", "no_addresses"])
def test_at_set_up_all_ranks_use_the_host(bed, scenario):
    run(bed, scenario, OneHost(3)).was_healthy().report.assert_all_left("shared memory")


def test_locking_all_memory_does_not_fill_the_segments(bed):
    outcome = run(bed, "all_memory_locked", OneHost(3)).was_healthy()
    outcome.report.assert_served(["allreduce", "alltoall"])
    assert outcome.measured["segment_bytes"] <= 4 << 20


@pytest.mark.parametrize("transport", ["shm", *LINKS])
def test_in_a_call_all_ranks_get_an_error(bed, transport):
    layout = OneHost(3) if transport == "shm" else VirtualNodes("abb")
    outcome = run(bed, "no_memory_for_a_call", layout, LINKS.get(transport)).succeeded()
    outcome.report.assert_served(["allreduce"], transport)
    assert "no memory" in outcome.stderr


def test_the_error_also_arrives_in_a_links_own_messages(bed):
    outcome = run(bed, "no_memory_and_no_notes", VirtualNodes("abc")).succeeded()
    outcome.report.assert_served(["allreduce"], "host")
