"""Settings, the report, hang reports, `bench` and `tune` in jobs that a launcher starts."""

import json
import shlex

import pytest

from bed import build
from bed.jobs import LINKS, Bed, Command
from bed.layouts import Layout, OneHost, VirtualNodes, per_rank
from bed.mpis import each_mpi

TIERCOLL = shlex.quote(str(build.TIERCOLL))


def held_back(call: int, until: str, *more: str) -> Command:
    return [build.program("ompi4", "held_back.c"), str(call), until, *more]


@pytest.mark.parametrize(
    ("layout", "link", "call", "state"),
    [
        (OneHost(3), "host", 0, "has made no collective call yet"),
        (OneHost(3), "host", 1, "in allreduce of 4 B on 3 ranks"),
        (VirtualNodes("aab"), "host", 1, "in allreduce of 4 B on 3 ranks"),
        (VirtualNodes("aab"), "tcp", 1, "in allreduce of 4 B on 3 ranks"),
    ],
    ids=str,
)
def test_status_and_the_watchdog_name_a_rank_that_is_held_back(
    bed: Bed, layout: Layout, link: str, call: int, state: str
) -> None:
    # The ranks' errors go to a file, so that the last rank can wait for the watchdog.
    logged = ["sh", "-c", 'exec "$@" 2>>errors', "sh"]
    until = f"until grep -q 'Absent: rank 2$' errors; do sleep 0.1; done; {TIERCOLL} status"
    job = bed.run(
        held_back(call, until), layout, env={"TIERCOLL_WATCHDOG": "1s"} | LINKS[link], wrapper=logged
    )
    job.succeeded().report.assert_served(["allreduce"], "shm" if isinstance(layout, OneHost) else link)
    for text in job.stdout, (job.directory / "errors").read_text():
        assert state in text
        assert "Absent: rank 2\n" in text


def test_the_timed_report_names_the_late_rank(bed: Bed) -> None:
    job = bed.run(held_back(2, "sleep 2"), OneHost(3), env={"TIERCOLL_REPORT_TIMES": "1"}).was_healthy()
    report = json.loads((job.directory / "report.json").read_text())
    assert report["late"][0]["rank"] == 2
    assert sum(late["calls"] for late in report["late"]) == 3
    assert [row["calls"] for row in report["rows"]] == [3]


def test_ranks_that_were_given_other_rules_use_rank_0s(bed: Bed) -> None:
    rules = per_rank("TIERCOLL_RULES", ["allreduce:@tree", "", "allreduce:@host"])
    job = bed.run(held_back(0, "true"), OneHost(3), wrapper=rules).succeeded()
    assert [(row.algorithm, row.calls) for row in job.report.served] == [("tree", 3)]
    assert job.stderr.count("\n") == 1
    assert "TIERCOLL_RULES differed on 2 ranks, so all use that of rank 0" in job.stderr


def test_a_communicator_without_rank_0_agrees_too(bed: Bed) -> None:
    rules = per_rank("TIERCOLL_RULES", ["allreduce:@tree", "allreduce:@serial", "", "allreduce:@host"])
    job = bed.run(held_back(0, "true", "halves"), OneHost(4), wrapper=rules).succeeded()
    assert [(row.algorithm, row.calls) for row in job.report.served] == [("tree", 4)]


def test_a_setting_is_an_mca_parameter(bed: Bed) -> None:
    job = bed.run(held_back(0, "true"), OneHost(2), env={"OMPI_MCA_coll_tiercoll_rules": "allreduce:@tree"})
    assert [row.algorithm for row in job.was_healthy().report.served] == ["tree"]


@pytest.mark.parametrize("name", ["TIERCOLL_RULES", "OMPI_MCA_coll_tiercoll_rules"])
def test_a_bad_value_stops_the_job_with_one_message(bed: Bed, name: str) -> None:
    job = bed.run(held_back(0, "true"), OneHost(4), env={name: "allreduce:@tre"})
    assert job.status not in (0, 124)
    assert job.stderr.count("did you mean `tree`?") == 1


def test_a_bad_value_on_one_rank_is_named_too(bed: Bed) -> None:
    job = bed.run(held_back(0, "true"), OneHost(2), wrapper=per_rank("TIERCOLL_WATCHDOG", ["", "soon"]))
    assert job.status not in (0, 124)
    assert "TIERCOLL_WATCHDOG: `soon` is not a time" in job.stderr


@each_mpi()
def test_bench_checks_the_hosts_collectives_beside_ours(bed: Bed, mpi: str) -> None:
    # The persistent gather of these MPIs gives wrong data by itself, which the benchmark rightly reports.
    modes = ["blocking", "nonblocking"] + ["persistent"] * (mpi not in ("mpich4", "impi"))
    arguments = shlex.split(f"bench all --bytes 24,40k --time 0 --mode {','.join(modes)} --json")
    job = bed.run([build.TIERCOLL, *arguments], OneHost(2), mpi, loader=()).succeeded()
    rows = json.loads(job.stdout)["rows"]
    for contender in "tiercoll", "host":
        assert sum(row["contender"] == contender for row in rows) == len(modes) * (1 + 16 * 2)
    job.report.assert_served(["alltoallw", "exscan"])


@pytest.mark.parametrize("stage", ["flat", "tree"])
def test_a_rule_chooses_the_stage_within_nodes(bed: Bed, stage: str) -> None:
    command: Command = [
        build.TIERCOLL,
        "bench",
        "barrier,bcast,reduce,allreduce",
        "-b",
        "24,600k",
        "--time",
        "0",
    ]
    job = bed.run(command, VirtualNodes("abaab"), env={"TIERCOLL_RULES": f"level=node:@{stage}"}, loader=())
    job.succeeded().report.assert_served(["barrier", "bcast", "reduce", "allreduce"], "host")


def test_tune_across_nodes_writes_a_file_that_a_job_can_use(bed: Bed) -> None:
    command: Command = [build.TIERCOLL, "tune", "allreduce", "--max-bytes", "8", "--time", "20s"]
    tuned = bed.run(command, VirtualNodes("ab"), loader=()).succeeded().directory / "tiercoll-rules.toml"
    assert "2 ranks on 2 nodes" in tuned.read_text()
    job = bed.run(held_back(0, "true"), VirtualNodes("ab"), env={"TIERCOLL_RULES_FILE": str(tuned)})
    assert sum(row.calls for row in job.was_healthy().report.served + job.report.left) == 3
