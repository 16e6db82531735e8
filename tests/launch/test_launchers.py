"""Programs without MPI find their job under any launcher. Each rank's log says how it did."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from bed import build
from bed.jobs import Bed, Outcome
from bed.layouts import Hosts, Layout, OneHost, per_rank
from bed.mpis import OPEN_MPI, each_mpi

BOOTSTRAPS = {"ompi4": "PMIx", "ompi5": "PMIx", "impi": "PMI-1", "id": "unique id"}
LOGGED = {"TIERCOLL_LOG": "tiercoll::bootstrap=info"}
JOINED = re.compile(r'joined the job bootstrap="(.+?)" rank=(\d+) ranks=(\d+) connections=(\d+)')


def bootstrap(launcher: str) -> str:
    return BOOTSTRAPS.get(launcher, "PMI-2")


@pytest.fixture(scope="module")
def example() -> Path:
    # With these options `cargo test --workspace` has built it already.
    subprocess.run(
        ["cargo", "build", "-q", "--workspace", "--example", "allreduce"], cwd=build.ROOT, check=True
    )
    return build.ROOT / "target/debug/examples/allreduce"


def startup(mpi: str) -> Path:
    include, libraries = build.ROOT / "plugins/c/include", build.TIERCOLL.parent
    sources = [Path(__file__).with_name("startup.c"), include / "tiercoll.h"]
    return build.build(
        mpi, sources, f"-I{include}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltiercoll"
    )


def assert_joined(outcome: Outcome, by: str, ranks: int, jobs: int = 1) -> None:
    joined = JOINED.findall(outcome.succeeded().stderr)
    assert sorted(int(rank) for _, rank, _, _ in joined) == sorted([*range(ranks)] * jobs), outcome.stderr
    assert {(name, int(size)) for name, _, size, _ in joined} == {(by, ranks)}
    assert not re.search("[0-9a-f]{32}", outcome.stderr), "the log holds a secret"


def assert_summed(outcome: Outcome, by: str, ranks: int) -> None:
    assert_joined(outcome, by, ranks)
    assert outcome.stdout.count(f"of {ranks}: the sum is {ranks * (ranks + 1) // 2}") == ranks


def directly(bed: Bed, command: list[str | Path], **variables: str) -> Outcome:
    env = {"PATH": os.environ["PATH"], **LOGGED, **variables}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)
    return Outcome(bed.directory, done.returncode, done.stdout, done.stderr)


@each_mpi("ompi4", "ompi5", "mpich4", "mpich5", "mvapich", "impi")
def test_the_example_on_one_host(bed: Bed, example: Path, mpi: str) -> None:
    assert_summed(bed.run([example], OneHost(3), mpi, env=LOGGED, loader=()), bootstrap(mpi), 3)


def test_the_example_under_our_launcher_and_under_none(bed: Bed, example: Path) -> None:
    assert_summed(directly(bed, [build.TIERCOLL, "run", "-n", "3", example]), "unique id", 3)
    assert_summed(directly(bed, [example]), "none", 1)
    apart = [build.TIERCOLL, "run", "-n", "2", "env", "TIERCOLL_RANKS=1", example]
    assert_joined(directly(bed, apart), "none", 1, jobs=2)


@pytest.mark.full
@pytest.mark.parametrize("launcher", ["ompi4", "ompi5", "mpich4", "mpich5", "id"])
def test_the_example_on_two_hosts(bed: Bed, example: Path, launcher: str) -> None:
    env = {**LOGGED, "TIERCOLL_TRANSPORTS": "shm,tcp"}
    outcome = bed.run([example], Hosts((2, 3)), launcher, env=env, loader=())
    assert_summed(outcome, bootstrap(launcher), 5)
    outcome.report.assert_served(["allreduce"], "tcp")


@pytest.mark.full
@pytest.mark.parametrize("mpi", ["ompi4", "mpich4"])
def test_a_rank_has_two_connections_for_each_round_at_most(bed: Bed, example: Path, mpi: str) -> None:
    outcome = bed.run([example], OneHost(32), mpi, env=LOGGED, loader=())
    assert_summed(outcome, bootstrap(mpi), 32)
    assert max(int(connections) for *_, connections in JOINED.findall(outcome.stderr)) <= 2 * 5


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}, "give srun `--mpi=pmix` or `--mpi=pmi2`"),
        ({"WORLD_SIZE": "4", "RANK": "0"}, "WORLD_SIZE shows a job of several ranks"),
        ({"PMI_SIZE": "4", "PMI_RANK": "0"}, "PMI_FD is not set"),
        ({"PMI_SIZE": "4", "PMI_RANK": "0", "PMI_FD": "1"}, "PMI_FD is 1, which is not its socket"),
        ({"PMIX_RANK": "0", "TIERCOLL_PMIX_LIBRARY": "/absent.so"}, "/absent.so: cannot open"),
        ({"TIERCOLL_RANKS": "4"}, "TIERCOLL_UNIQUE_ID is not set"),
        ({"TIERCOLL_UNIQUE_ID": "abc"}, "not a unique id"),
    ],
)
def test_ranks_that_cannot_meet_do_not_run_alone(
    bed: Bed, example: Path, variables: dict[str, str], words: str
) -> None:
    outcome = directly(bed, [example], **variables)
    assert (outcome.status, outcome.stdout) == (1, "")
    assert words in outcome.stderr


@each_mpi("ompi4", "ompi5", "mpich4", "mpich5")
def test_a_rank_that_never_joins_or_cannot_listen(bed: Bed, example: Path, mpi: str) -> None:
    def errors(layout: Layout, wrapper: list[str], timeout: str) -> str:
        env = {"TIERCOLL_JOIN_TIMEOUT": timeout, "LIMIT_S": "60", "OMPI_MCA_odls_base_sigkill_timeout": "0"}
        outcome = bed.run([example], layout, mpi, env=env, wrapper=wrapper, loader=())
        assert outcome.status not in (0, 124), outcome.stderr
        return outcome.stderr

    idle = [*per_rank("IDLE", ["sleep"]), "sh", "-c", '[ -z "$IDLE" ] || exec sleep 100; exec "$0"']
    assert "not all 3 ranks joined within TIERCOLL_JOIN_TIMEOUT" in errors(OneHost(3), idle, "1s")
    deaf = errors(OneHost(3), per_rank("TIERCOLL_TCP_INTERFACES", ["absent0"]), "0")
    assert "cannot listen for the other ranks" in deaf


def assert_steps(bed: Bed, mpi: str, steps: str, layout: Layout, ranks: int) -> None:
    outcome = bed.run([startup(mpi), *steps.split()], layout, mpi, env=LOGGED, loader=())
    assert_joined(outcome, bootstrap(mpi), ranks, jobs=steps.split().count("init"))


@pytest.mark.full
@pytest.mark.parametrize("mpi", ["ompi4", "ompi5", "mpich4", "mpich5", "impi"])
def test_a_program_may_start_again_and_again(bed: Bed, mpi: str) -> None:
    assert_steps(bed, mpi, "init fork init lag " + "init free " * 15, Hosts((2, 2)), 4)


@each_mpi("ompi4", "ompi5", "mpich4", "mpich5", "impi")
def test_after_mpi_has_started(bed: Bed, mpi: str) -> None:
    assert_steps(bed, mpi, "MPI_Init init MPI_Finalize free", OneHost(2), 2)


# Open MPI 5 cannot start in a process that already uses PMIx.
@each_mpi("ompi4", "mpich4", "mpich5", "impi")
def test_before_mpi_has_started(bed: Bed, mpi: str) -> None:
    assert_steps(bed, mpi, "init lag MPI_Init init free MPI_Finalize", OneHost(2), 2)


@each_mpi("mpich5")
def test_after_a_session_whose_mpi_says_goodbye_only_at_exit(bed: Bed, mpi: str) -> None:
    assert_steps(bed, mpi, "session init free", OneHost(2), 2)


def test_our_launcher_serves_one_job_after_another(bed: Bed) -> None:
    script = '"$0" init free init && "$0" init'
    outcome = directly(bed, [build.TIERCOLL, "run", "-n", "3", "sh", "-c", script, startup("ompi4")])
    assert_joined(outcome, "unique id", 3, jobs=3)


@each_mpi(*OPEN_MPI, "mpich4")
def test_an_mpi_communicator_as_the_allgather(bed: Bed, mpi: str) -> None:
    steps = ["MPI_Init", "allgather", "MPI_Finalize", "free"]
    assert_joined(bed.run([startup(mpi), *steps], OneHost(2), mpi, env=LOGGED, loader=()), "allgather", 2)


@each_mpi("mpich4")
def test_pmi_2_is_refused_once_mpi_has_closed_it(bed: Bed, mpi: str) -> None:
    outcome = bed.run([startup(mpi), "MPI_Init", "MPI_Finalize", "init"], OneHost(2), mpi, loader=())
    assert outcome.status == 1
    assert "start tiercoll from that MPI's allgather instead" in outcome.stderr
