"""Random sequences of collectives against a local reference. A failure prints the call and its seed."""

import pytest

from bed.jobs import LINKS
from bed.layouts import Hosts, OneHost, VirtualNodes
from bed.mpis import DRIVE_NON_BLOCKING, each_mpi
from bed.report import COLLECTIVES

full = pytest.mark.full

# The reason in the report for the calls that only the scenario `cold_communicators` makes.
COLD = "before the communicator's first blocking one"


def sequences_for(mpi):
    """Where the MPI keeps non-blocking and persistent calls, they would test only its own faults."""
    return "differential" if mpi in DRIVE_NON_BLOCKING else "differential.blocking"


@each_mpi()
def test_two_ranks(bed, mpi):
    outcome = bed.scenarios(sequences_for(mpi), OneHost(2), mpi, env={"ROUNDS": "600"})
    outcome.report.assert_served(COLLECTIVES, but=[COLD])


@pytest.mark.parametrize("ranks", [1, 3, 4, pytest.param(7, marks=full), pytest.param(12, marks=full)])
def test_one_host(bed, ranks):
    outcome = bed.scenarios("differential", OneHost(ranks), env={"SEED": str(ranks)})
    outcome.report.assert_served(COLLECTIVES - {"barrier"} if ranks == 1 else COLLECTIVES, but=[COLD])


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    ("seed", "layout"),
    [
        (21, VirtualNodes("aaaabbbb")),
        (22, VirtualNodes("abbccccc")),
        (23, VirtualNodes("abababab")),
        pytest.param(24, Hosts((4, 4)), marks=full),
        pytest.param(25, Hosts((1, 2, 5)), marks=full),
        pytest.param(26, Hosts((2, 2, 2), round_robin=True), marks=full),
    ],
    ids=str,
)
def test_across_nodes(bed, seed, layout, link):
    outcome = bed.scenarios("differential", layout, env=LINKS[link] | {"SEED": str(seed), "ROUNDS": "60"})
    outcome.report.assert_served(COLLECTIVES, link, but=[COLD])


@pytest.mark.parametrize("link", LINKS)
@each_mpi("ompi5", "mpich4", "mpich5", "mpich5-abi", "mvapich", "impi")
def test_across_nodes_of_other_mpis(bed, mpi, link):
    outcome = bed.scenarios(sequences_for(mpi), VirtualNodes("ab"), mpi, env=LINKS[link] | {"SEED": "31"})
    outcome.report.assert_served(COLLECTIVES, link, but=[COLD])
