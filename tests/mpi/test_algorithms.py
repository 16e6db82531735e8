"""Every registered algorithm, forced by a rule, under a real MPI."""

import json
import subprocess

import pytest

from bed.build import TIERCOLL
from bed.jobs import LINKS
from bed.layouts import OneHost, VirtualNodes
from bed.report import calls

INFO = json.loads(subprocess.run([TIERCOLL, "info", "--json"], capture_output=True, check=True).stdout)
ALGORITHMS = {algorithm["name"]: set(algorithm["collectives"]) for algorithm in INFO["algorithms"]}
del ALGORITHMS["sharp"]  # It needs aggregation nodes: see test_aggregation.py.

SCENARIOS = (
    "differential.all_modes progress.every_collective_then_stay_out_of_mpi communicators.one_rank "
    "paths.bcast_described_three_ways shapes.iallreduce_in_place shapes.every_small_count_at_every_size "
    "reductions.non_commutative_keeps_rank_order"
)


@pytest.mark.full
@pytest.mark.parametrize("name", ALGORITHMS)
def test_forced(bed, name):
    """An algorithm may suit one node, several, or only two ranks, so the rule must take effect somewhere."""
    # On one rank, Open MPI answers these two without asking any component.
    seen = {"barrier", "bcast"} if name == "alone" else set()
    for layout in OneHost(5), VirtualNodes("abcab"), OneHost(2), VirtualNodes("ab"):
        report = bed.scenarios(SCENARIOS, layout, env={"TIERCOLL_RULES": f"@{name}", "ROUNDS": "60"}).report
        report.assert_served([])
        seen |= {row.collective for row in report.served if row.algorithm == name}
        if seen == ALGORITHMS[name]:
            break
    assert seen == ALGORITHMS[name]


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name, served in ALGORITHMS.items() if "allreduce" in served])
def test_forced_allreduce_up_to_seventeen_ranks(bed, name):
    for layout in OneHost(17), VirtualNodes("abcdeabcdeabcdeff"):
        names = "shapes.every_small_count_at_every_size communicators.one_rank"
        report = bed.scenarios(names, layout, env={"TIERCOLL_RULES": f"allreduce:@{name}"}).report
        if any(row.algorithm == name for row in report.served):
            return
    pytest.fail(f"{name} never ran")


def test_a_rule_sends_one_collective_to_the_host(bed):
    report = bed.scenarios("predefined.c_types", OneHost(2), env={"TIERCOLL_RULES": "bcast:@host"}).report
    assert calls(report.served, "bcast") == calls(report.left, "allreduce") == 0
    assert calls(report.left, "bcast") == calls(report.served, "allreduce") > 0


def test_reproducible_sums_ignore_placement_count_and_rules(bed):
    launches = [
        (OneHost(6), "shm", ""),
        (OneHost(6), "shm", "@slices"),
        (VirtualNodes("aaabbb"), "host", ""),
        (VirtualNodes("abcabc"), "tcp", "@ring"),
        (VirtualNodes("abbccc"), "host", "@recursive_multiplying"),
    ]
    digests = set()
    for layout, transport, rules in launches:
        env = LINKS.get(transport, {}) | {"TIERCOLL_REPRODUCIBLE": "1", "TIERCOLL_RULES": rules}
        outcome = bed.scenarios("reproducible", layout, env=env)
        outcome.report.assert_served(["allreduce", "reduce", "reduce_scatter_block"], transport)
        digests.add(outcome.measured["digest"])
    assert len(digests) == 1
