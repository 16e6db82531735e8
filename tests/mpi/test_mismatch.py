"""Ranks that disagree about a call get an error that names both of them and both values."""

import re

import pytest

from bed import build
from bed.jobs import LINKS
from bed.layouts import OneHost, VirtualNodes
from bed.mpis import each_mpi, some_ranks

VALUES = {
    "sizes": ["20", "28"],
    "roots": ["root 0", "root 1"],
    "operations": ["sum", "max"],
    "collectives": ["allreduce", "allgather"],
    "counts_of_a_pair": ["20", "28"],
}


def assert_named(outcome, values):
    assert outcome.status not in (0, 124), f"the mismatch went unnoticed:\n{outcome.stderr}"
    words = ["rank 0", "rank 1", *values]
    lines = [line for line in outcome.stderr.lower().splitlines() if "tiercoll" in line]
    assert any(all(re.search(rf"(\b|_){word}\b", line) for word in words) for line in lines), outcome.stderr


@each_mpi("ompi4", "mpich5")
@pytest.mark.parametrize("kind", VALUES)
def test_on_one_host(bed, mpi, kind):
    outcome = bed.run([build.scenarios(mpi), f"mismatch.{kind}"], OneHost(2), mpi, env={"LIMIT_S": "30"})
    assert_named(outcome, VALUES[kind])


@pytest.mark.full
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("kind", VALUES)
def test_across_nodes(bed, kind, link):
    command = [build.scenarios("ompi4"), f"mismatch.{kind}"]
    assert_named(bed.run(command, VirtualNodes("ab"), env=LINKS[link] | {"LIMIT_S": "30"}), VALUES[kind])


@pytest.mark.full
@pytest.mark.parametrize(("mpi", "link"), [("ompi4", "tcp"), ("ompi4", "host"), ("mpich5", "host")])
def test_ranks_on_different_nodes_that_all_only_wait(bed, mpi, link):
    layout = VirtualNodes("abba"[: some_ranks(mpi)])
    outcome = bed.run([build.scenarios(mpi), "stalls.two_roots"], layout, mpi, env=LINKS[link]).succeeded()
    assert re.search(
        r"differ: rank \d has bcast of 4 bytes and root \d, but rank \d has bcast", outcome.stderr
    )
    outcome.report.assert_served(["barrier"], link)


@pytest.mark.full
@pytest.mark.parametrize(
    ("mpi", "link"), [("ompi4", "tcp"), ("ompi4", "host"), ("ompi5", "host"), ("mpich5", "host")]
)
def test_a_late_rank_is_no_mismatch(bed, mpi, link):
    layout = VirtualNodes("abc"[: some_ranks(mpi)])
    bed.scenarios("stalls.late_ranks", layout, mpi, env=LINKS[link]).report.assert_served(["bcast"], link)
