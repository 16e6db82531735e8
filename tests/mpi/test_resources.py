"""Memory, descriptors and bytes on the wire."""

import pytest

from bed import build
from bed.jobs import LINKS
from bed.layouts import Hosts, OneHost, VirtualNodes
from bed.mpis import each_mpi, may_leave, some_ranks
from bed.report import calls

KIB, MIB = 1 << 10, 1 << 20
full = pytest.mark.full


@pytest.mark.parametrize("ranks", [2, 8, pytest.param(129, marks=full)])
def test_at_most_4_mib_of_shared_memory_a_rank(bed, ranks):
    outcome = bed.scenarios("resources.shared_memory_after_heavy_use", OneHost(ranks))
    outcome.report.assert_served(["allreduce", "bcast", "alltoall"])
    assert 0 < outcome.measured["segment_bytes"] <= 4 * MIB


@pytest.mark.parametrize(
    ("mpi", "layout", "transport"),
    [
        ("ompi4", OneHost(2), "shm"),
        pytest.param("ompi4", OneHost(8), "shm", marks=full),
        pytest.param("ompi4", VirtualNodes("aabb"), "host", marks=full),
        pytest.param("ompi4", VirtualNodes("aabb"), "tcp", marks=full),
        pytest.param("mpich5", OneHost(2), "shm", marks=full),
    ],
    ids=str,
)
def test_a_thousand_live_communicators(bed, mpi, layout, transport):
    name = "resources.thousand_live_communicators"
    alone = bed.run([build.scenarios(mpi), name], layout, mpi, loader=[]).was_healthy().measured
    outcome = bed.scenarios(name, layout, mpi, env=LINKS.get(transport))
    outcome.report.assert_served(["allreduce", "bcast"], transport, but=may_leave(mpi))
    assert outcome.measured["bytes_each"] - alone["bytes_each"] <= 32 * KIB
    assert outcome.measured["descriptors_added"] <= alone["descriptors_added"]
    assert outcome.measured["segment_bytes_again"] <= outcome.measured["segment_bytes"] <= 4 * MIB


def test_small_calls_allocate_nothing(bed):
    """The host's progress engine allocates now and then, but not once in each of the 1,000 rounds."""
    outcome = bed.run([build.program("ompi4", "allocations.c")], OneHost(2)).was_healthy()
    outcome.report.assert_served(["allreduce", "bcast"])
    assert outcome.measured["allocations"] < 100


@each_mpi("ompi4", "ompi5", "mpich5")
def test_creating_and_freeing_leaks_nothing(bed, mpi):
    outcome = bed.scenarios("resources.create_and_free_many_times", OneHost(some_ranks(mpi)), mpi)
    outcome.report.assert_served(["barrier"], but=may_leave(mpi))
    # 10,000 cycles: the smallest allocation, leaked in each, would be more than twice this.
    assert outcome.measured["bytes_leaked"] <= 128 * KIB
    assert outcome.measured["descriptors_leaked"] == 0


@full
def test_the_modules_beneath_are_closed_with_the_communicator(bed):
    """Open MPI 5 uses `coll/han` across hosts, which leaks unless it is told that a communicator ends."""
    outcome = bed.scenarios("resources.duplicate_and_free", Hosts((2, 1)), "ompi5")
    outcome.report.assert_served(["barrier"], "host")
    assert outcome.measured["bytes_leaked"] <= 32 * KIB


@each_mpi("ompi4", "ompi5", "mpich5")
def test_concurrent_calls_on_two_hundred_communicators(bed, mpi):
    report = bed.scenarios(
        "resources.concurrent_calls_on_many_communicators", OneHost(some_ranks(mpi)), mpi
    ).report
    assert calls(report.served, "allreduce") >= 201


@full
@pytest.mark.parametrize("link", LINKS)
def test_sixteen_spare_descriptors(bed, link):
    layout = VirtualNodes("".join(node * 4 for node in "abcdefgh"))
    report = bed.scenarios("resources.sixteen_spare_descriptors", layout, env=LINKS[link]).report
    report.assert_served(["alltoall"], link)
    assert calls(report.served, "alltoall") == 100


@full
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    "layout", [Hosts((4, 4)), Hosts((2, 2, 2, 2)), Hosts((2, 2, 2), round_robin=True)], ids=str
)
def test_bytes_on_the_wire_are_near_the_least_possible(bed, layout, link):
    outcome = bed.scenarios("wire", layout, env=LINKS[link])
    outcome.report.assert_served(["allreduce", "bcast", "allgather"], link)
    once = (len(layout.ranks) - 1) * MIB
    least = {"allreduce": 2 * once, "bcast": once, "allgather": once}
    assert outcome.measured == pytest.approx(least, rel=0.05)


@full
def test_lifetimes_under_the_address_sanitizer(bed):
    """The sanitizer sees every allocation, free and memcpy, tiercoll's too. The host's leaks are not ours."""
    command = [build.scenarios("ompi4", "-fsanitize=address"), "lifetimes", "differential.all_modes"]
    outcome = bed.run(command, OneHost(2), env={"ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0"})
    outcome.was_healthy().report.assert_served(["allreduce", "bcast"])
