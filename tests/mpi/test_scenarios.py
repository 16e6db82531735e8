"""The scenario families that need no special launch, on one host and across nodes."""

import pytest

from bed.jobs import LINKS
from bed.layouts import Hosts, OneHost, VirtualNodes, by_quota, on_two_processors
from bed.mpis import each_mpi, may_leave, some_ranks
from bed.report import COLLECTIVES, calls

# Each family, with the collectives that it must be seen to exercise.
FAMILIES = {
    "progress": COLLECTIVES,
    "paths": {"bcast", "scatter", "alltoallv", "alltoall", "allgather"},
    "shapes": {"allgather", "allreduce"},
    "reductions": {"allreduce", "reduce", "reduce_scatter_block", "scan"},
    "predefined": {"allreduce", "bcast"},
    "padding": {"allreduce", "scan"},
    "lifetimes": {"allreduce", "bcast"},
    "placement": {"gatherv", "reduce"},
    "communicators": COLLECTIVES,
}
ALL = " ".join(FAMILIES)
each_link = pytest.mark.parametrize("link", LINKS)


@pytest.mark.parametrize("family", FAMILIES)
def test_family_on_four_ranks(bed, family):
    bed.scenarios(family, OneHost(4)).report.assert_served(FAMILIES[family])


@each_mpi()
def test_all_on_two_ranks(bed, mpi):
    bed.scenarios(ALL, OneHost(2), mpi).report.assert_served(COLLECTIVES, but=may_leave(mpi))


@each_mpi("ompi4", "ompi5")
def test_all_on_five_ranks(bed, mpi):
    bed.scenarios(ALL, OneHost(5), mpi).report.assert_served(COLLECTIVES, but=may_leave(mpi))


@each_link
@pytest.mark.parametrize(
    "layout",
    [
        VirtualNodes("abbccccc"),
        pytest.param(VirtualNodes("aaaabbbb"), marks=pytest.mark.full),
        pytest.param(VirtualNodes("abababab"), marks=pytest.mark.full),
        pytest.param(Hosts((4, 4)), marks=pytest.mark.full),
        pytest.param(Hosts((1, 2, 5)), marks=pytest.mark.full),
        pytest.param(Hosts((4, 4), round_robin=True), marks=pytest.mark.full),
    ],
    ids=str,
)
def test_all_across_nodes(bed, layout, link):
    outcome = bed.scenarios(ALL, layout, env=LINKS[link])
    outcome.report.assert_served(COLLECTIVES, link)


@each_link
@each_mpi("ompi5", "mpich4", "mpich5", "mvapich", "impi")
def test_all_across_hosts_of_other_mpis(bed, mpi, link):
    each = some_ranks(mpi) // 2
    outcome = bed.scenarios(ALL, Hosts((each, each)), mpi, env=LINKS[link])
    outcome.report.assert_served(COLLECTIVES, link, but=may_leave(mpi))


@each_link
@pytest.mark.parametrize(
    "nodes", ["abba", "abb", "abccccc", pytest.param("a" * 7 + "b" * 8, marks=pytest.mark.full)]
)
def test_uneven_and_permuted_placement(bed, nodes, link):
    outcome = bed.scenarios("placement", VirtualNodes(nodes), env=LINKS[link])
    outcome.report.assert_served(FAMILIES["placement"], link)


@each_link
@pytest.mark.full
@pytest.mark.parametrize("nodes", ["ab" * 8, "aabbccddeeffgghh"])
def test_sixteen_ranks(bed, nodes, link):
    names = "progress.bcast_then_stay_out_of_mpi progress.barrier_with_a_late_rank "
    names += "shapes.allreduce_in_place_up_to_4_mib"
    bed.scenarios(names, VirtualNodes(nodes), env=LINKS[link]).report.assert_served(
        ["barrier", "bcast", "allreduce"], link
    )


@each_link
@pytest.mark.full
def test_leaving_mpi_on_a_network_that_drops_packets(bed, link):
    names = "progress.bcast_then_stay_out_of_mpi progress.every_collective_then_stay_out_of_mpi"
    outcome = bed.scenarios(names, Hosts((2, 2, 2, 2)), env=LINKS[link] | {"RATE": "1gbit", "QUEUE": "32k"})
    outcome.report.assert_served(COLLECTIVES, link)


# On a machine of two processors, only the smaller quota ever stops the job.
@pytest.mark.parametrize(
    "around",
    [
        pytest.param(on_two_processors(), id="affinity"),
        pytest.param(by_quota(2), id="quota-of-2", marks=pytest.mark.full),
        pytest.param(by_quota(1), id="quota-of-1", marks=pytest.mark.full),
    ],
)
def test_five_ranks_on_few_processors(bed, around):
    outcome = bed.scenarios("endurance.ten_thousand_sums", OneHost(5), around=around)
    assert calls(outcome.report.served, "allreduce") == 10_000


@pytest.mark.parametrize("layout", [OneHost(2), pytest.param(OneHost(4), marks=pytest.mark.full)], ids=str)
def test_endurance(bed, layout):
    bed.scenarios("endurance", layout).report.assert_served(["allreduce", "bcast"])


@each_link
@pytest.mark.full
def test_endurance_across_nodes(bed, link):
    bed.scenarios("endurance", VirtualNodes("ab"), env=LINKS[link]).report.assert_served(
        ["allreduce", "bcast"], link
    )


@pytest.mark.full
@each_mpi("ompi4", "mpich5")
def test_counts_past_32_bits(bed, mpi):
    bed.scenarios("large.past_2_gib", OneHost(2), mpi).report.assert_served(["allreduce", "bcast"])
