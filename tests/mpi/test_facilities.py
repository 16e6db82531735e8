"""Machines that lack something: the results stay right, and the report says what was given up."""

import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bed import build
from bed.layouts import OneHost, per_rank
from bed.report import COLLECTIVES, Report, calls

# Keeps the host MPI away from the facility that a test takes from tiercoll.
HOST_WITHOUT_ATTACH = {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
SINGLE_COPY = HOST_WITHOUT_ATTACH | {"TIERCOLL_RULES": "bcast:1m-inf:@single_copy"}


def test_without_a_report_a_healthy_job_prints_nothing(bed):
    outcome = bed.scenarios(
        "resources.shared_memory_after_heavy_use", OneHost(2), env={"TIERCOLL_REPORT": ""}
    )
    assert outcome.measured["segment_bytes"] > 0
    assert not list(outcome.directory.iterdir())


def test_a_program_with_no_collective(bed):
    bed.scenarios("", OneHost(2)).report.assert_served([])


def test_cross_memory_attach_is_used_where_allowed(bed):
    report = bed.scenarios("large.bcast_8_mib", OneHost(4), env=SINGLE_COPY).report
    assert [(row.algorithm, row.calls) for row in report.served] == [("single_copy", 4)]
    assert not report.fallbacks


@pytest.mark.parametrize(
    ("variable", "values"),
    [
        pytest.param("REFUSE", ["attach-eperm"] * 4, id="all"),
        pytest.param("REFUSE", ["", "", "attach-enosys"], id="one"),
        pytest.param("REFUSE_LATER", ["attach-enosys"] * 4, id="all-later"),
        pytest.param("REFUSE_LATER", ["", "attach-eperm"], id="one-later"),
    ],
)
def test_cross_memory_attach_refused(bed, variable, values):
    names = "large.bcast_8_mib refusal.from_now_on large.bcast_8_mib"
    report = bed.scenarios(names, OneHost(4), env=SINGLE_COPY, wrapper=per_rank(variable, values)).report
    report.assert_served(["bcast"])
    assert any(row.algorithm != "single_copy" for row in report.served)
    assert [fallback["facility"] for fallback in report.fallbacks] == ["single_copy"]


def test_an_alltoall_in_place_survives_a_refusal_in_mid_call(bed):
    names = "large.alltoall_in_place refusal.from_now_on large.alltoall_in_place"
    env, wrapper = {"TIERCOLL_RULES": "alltoall:@single_copy"}, per_rank("REFUSE_LATER", ["", "attach-eperm"])
    report = bed.scenarios(names, OneHost(3), env=HOST_WITHOUT_ATTACH | env, wrapper=wrapper).report
    assert sorted((row.algorithm == "single_copy", row.calls) for row in report.served) == [
        (False, 1),
        (True, 1),
    ]


def test_no_shared_memory_on_one_rank(bed):
    outcome = bed.scenarios("placement", OneHost(4), wrapper=per_rank("REFUSE", ["", "memfd"]))
    outcome.report.assert_all_left("shared memory")


def test_a_gpu_runtime_on_one_rank_sends_the_team_to_the_host(bed):
    runtime = bed.directory / "libcuda.so.1"
    shutil.copy(build.program("ompi4", "gpu_runtime.c", "-shared", "-fPIC"), runtime)
    outcome = bed.scenarios("placement", OneHost(4), wrapper=per_rank("LD_PRELOAD", ["", "", str(runtime)]))
    outcome.report.assert_all_left("GPU")


@pytest.mark.full
@pytest.mark.parametrize(("size", "filled"), [("64m", 0), ("1m", 0), ("1m", 1 << 20)])
def test_small_or_full_dev_shm(bed, size, filled):
    mount = f"mount -t tmpfs -o size={size} shm /dev/shm && head -c {filled} /dev/zero >/dev/shm/filler"
    env = {"OMPI_MCA_btl_vader_backing_directory": str(bed.directory)}
    outcome = bed.scenarios(
        "large.allreduce_32_mib",
        OneHost(8),
        env=env,
        around=["unshare", "-m", "sh", "-c", f'{mount} && exec "$@"', "sh"],
    )
    outcome.report.assert_served(["allreduce"])


@pytest.mark.full
def test_a_user_other_than_root():
    """The project may lie where only root can read, so its files are copied to a public place."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        home.chmod(0o777)
        shutil.copy(build.scenarios("ompi4"), home / "scenarios")
        for file in [build.PEERS, build.TIERCOLL, build.TIERCOLL.with_name("libtiercoll_preload.so")]:
            shutil.copy(file, home)
        shutil.copytree(build.TIERCOLL.with_name("openmpi"), home / "openmpi")
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        job = [
            "./peers",
            "run",
            "ompi4",
            "4",
            "./tiercoll",
            "run",
            "./scenarios",
            "differential.blocking",
            "large.bcast_8_mib",
        ]
        env = {"PATH": os.defpath, "HOME": name, "TIERCOLL_REPORT": "report.json"} | SINGLE_COPY
        subprocess.run([*nobody, *job], cwd=home, env=env, stdin=subprocess.DEVNULL, check=True)
        Report(home / "report.json").assert_served(COLLECTIVES)


@pytest.mark.full
@pytest.mark.parametrize("moment", ["during_set_up", "inside_a_collective"])
def test_nothing_outlives_a_kill(bed, moment):
    """The job gets its own /dev/shm, TMPDIR and System V objects; the host MPI keeps its files apart."""
    watched, hosts_own = bed.directory / "watched", bed.directory / "host"
    watched.mkdir()
    hosts_own.mkdir()
    script = """trap 'tail -qn +2 /proc/sysvipc/* >objects' EXIT; mount --bind "$TMPDIR" /dev/shm && "$@" """
    env = {
        "TMPDIR": str(watched),
        "OMPI_MCA_orte_tmpdir_base": str(hosts_own),
        "OMPI_MCA_btl_vader_backing_directory": str(hosts_own),
    }
    command = [build.scenarios("ompi4"), f"killed.{moment}"]
    outcome = bed.run(command, OneHost(4), env=env, around=["unshare", "-m", "-i", "sh", "-c", script, "sh"])
    assert outcome.status == 128 + signal.SIGKILL, outcome.stderr
    assert moment == "during_set_up" or outcome.measured["segment_bytes"] > 0
    assert not list(watched.iterdir())
    assert not (outcome.directory / "objects").read_text()


def test_two_jobs_at_once(bed):
    build.scenarios("ompi4")
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(bed.scenarios, "endurance.ten_thousand_sums", OneHost(ranks)) for ranks in (3, 4)]
    assert [calls(job.result().report.served, "allreduce") for job in jobs] == [10_000, 10_000]
