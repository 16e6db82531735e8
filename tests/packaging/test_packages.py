"""What `make install`, `make dist` and `cargo install` give a user who is not root and has no checkout."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from bed import build
from bed.report import Report

NOBODY = "65534"
BENCH = "tiercoll bench -n 2 --bytes 8,64k --time 5ms allreduce"
SUMS = [f"rank {rank} of 2: the sum is 3" for rank in range(2)]
# The least that each build can cost.
PROFILE = """
[profile.dev]
debug = false
incremental = false
package.tiercoll-kernels = { opt-level = 0, debug-assertions = true, overflow-checks = true }
package.tiercoll-algorithms = { opt-level = 0, debug-assertions = true }
"""
# The checkout is hidden, and the toolchain, which may be in root's home, is brought within reach.
ENTER = f"""
mount --bind "$1" toolchain && mount -t tmpfs hidden "$2" && ip link set lo up &&
exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups bash -ec "$3"
"""


def output(*command: str | Path, cwd: Path = build.ROOT, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    assert done.returncode == 0, f"{command[-1]} ended with status {done.returncode}:\n{done.stdout[-3000:]}"
    return done.stdout


def make(*words: str) -> str:
    """Runs `make` on the build that is there."""
    return output("make", "--silent", "--old-file=build", *words)


class User:
    """A home with a snapshot of the source, a toolchain and the crates that are already downloaded."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.sysroot = output("rustc", "--print", "sysroot").strip()
        (home / "toolchain").mkdir()
        cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
        for folder in ("registry/index", "registry/cache"):
            shutil.copytree(cargo / folder, home / ".cargo" / folder)
        theirs = cargo / "config.toml"
        (home / ".cargo/config.toml").write_text((theirs.read_text() if theirs.exists() else "") + PROFILE)
        (home / "origin").mkdir()
        snapshot = "git ls-files -coz --exclude-standard | tar -c --null -T - --ignore-failed-read"
        output("sh", "-c", f'{snapshot} | tar -x -C "$0"', home / "origin")
        make("dist", f"DIST={home}")
        output("chown", "-R", f"{NOBODY}:{NOBODY}", home)
        self.run("cd origin; git init -q; git add .; git -c user.name=test -c user.email= commit -qm source")

    def run(self, script: str, *, registry: bool = False) -> str:
        """Runs `script` in the home. It has only a loopback interface, unless cargo needs its `registry`."""
        env = {name: value for name, value in os.environ.items() if not name.startswith(("TIERCOLL", "MAKE"))}
        env |= {
            "HOME": str(self.home),
            "PATH": f"{self.home}/toolchain/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "CARGO_HOME": f"{self.home}/.cargo",
            "CARGO_TARGET_DIR": f"{self.home}/target",
            "URL": (self.home / "origin").as_uri(),
        }
        enter = ENTER.replace("ip link set lo up", "true") if registry else ENTER
        unshare = ["timeout", "900", "unshare", "--mount", *([] if registry else ["--net"])]
        return output(
            *unshare, "sh", "-c", enter, "-", self.sysroot, build.ROOT, script, cwd=self.home, env=env
        )


@pytest.fixture(scope="module")
def user() -> Iterator[User]:
    output(build.ROOT / "tests/bed/debian-packages", "git", "pkg-config", "environment-modules", "zsh")
    with tempfile.TemporaryDirectory() as home:
        user = User(Path(home))
        program = Path(__file__).with_name("sum.c")
        for mpi in ("ompi4", "mpich4"):
            shutil.copy(build.build(mpi, [program]), user.home / f"sum-{mpi}")
        yield user


@pytest.fixture(scope="module")
def command_alone(user: User) -> str:
    """What `cargo install` gives. The result is the line that puts it on the path."""
    user.run(
        'cargo install --debug --locked --git "$URL" --root "cargo root" tiercoll-command', registry=True
    )
    return 'PATH="$HOME/cargo root/bin:$PATH";'


@pytest.fixture(scope="module")
def from_git(user: User) -> str:
    user.run(
        """git clone -q "$URL" clone; cd clone
        cargo build --offline --locked
        make --old-file=build install BUILD="$CARGO_TARGET_DIR/debug" PREFIX="$HOME/from git"
        cd; rm -r clone"""
    )
    return 'source "from git/share/tiercoll/env.sh";'


@pytest.fixture(scope="module")
def from_tarball(user: User) -> str:
    user.run('mkdir unpacked; tar -xf tiercoll-*.tar.gz -C unpacked; mv unpacked/tiercoll-* "moved here"')
    return 'source "moved here/share/tiercoll/env.sh";'


@pytest.fixture(params=["from_tarball", "from_git"])
def installed(request: pytest.FixtureRequest) -> str:
    """The line that puts a whole installation, whose path has a space, on the search paths."""
    return str(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def project(user: User, command_alone: str) -> str:
    # The project takes the versions that are already built.
    user.run(
        """cargo new -q --vcs none project; cd project
        echo "tiercoll = { git = '$URL' }" >>Cargo.toml
        cp ../origin/Cargo.lock .; cp ../origin/examples/allreduce.rs src/main.rs
        cargo build --offline"""
    )
    return "target/debug/project"


@pytest.mark.full
def test_cargo_install_gives_a_command_that_says_how_to_get_the_plugins(
    user: User, command_alone: str
) -> None:
    assert "64 KiB" in user.run(f"{command_alone} {BENCH}")
    said = user.run(f"{command_alone} mpiexec.mpich -launcher fork -iface lo -n 1 tiercoll run ./sum-mpich4")
    assert f"`make install PREFIX='{user.home}/cargo root'`" in said


@pytest.mark.full
def test_the_command_times_local_ranks(user: User, installed: str) -> None:
    assert "64 KiB" in user.run(f"{installed} {BENCH}")


@pytest.mark.full
@pytest.mark.parametrize(
    ("mpi", "launcher"),
    [
        (
            "ompi4",
            "mpirun.openmpi --oversubscribe --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader",
        ),
        ("mpich4", "UCX_TLS=self,sm mpiexec.mpich -launcher fork -iface lo"),
    ],
    ids=["component", "preload"],
)
def test_an_mpi_program_is_served(user: User, installed: str, mpi: str, launcher: str) -> None:
    report = user.home / "report.json"
    report.unlink(missing_ok=True)
    said = user.run(f"{installed} TIERCOLL_REPORT=report.json {launcher} -n 2 tiercoll run ./sum-{mpi}")
    assert sorted(said.splitlines()) == SUMS
    Report(report).assert_served(["allreduce"])


@pytest.mark.full
def test_a_c_program_builds_with_pkg_config(user: User, installed: str) -> None:
    compile = 'eval "cc origin/examples/c/allreduce.c $(pkg-config --cflags --libs tiercoll) -o allreduce"'
    assert sorted(user.run(f"{installed} {compile}; tiercoll run -n 2 ./allreduce").splitlines()) == SUMS


@pytest.mark.full
def test_a_new_rust_project_runs(user: User, installed: str, project: str) -> None:
    assert sorted(user.run(f"{installed} tiercoll run -n 2 {project}").splitlines()) == SUMS


@pytest.mark.full
def test_zsh_and_a_linked_module_file_find_the_moved_copy(user: User, from_tarball: str) -> None:
    module = """source /usr/share/modules/init/bash; mkdir -p modules
        ln -s "$HOME/moved here/share/modulefiles/tiercoll" modules/; module use "$HOME/modules"
        module load tiercoll; command -v tiercoll; pkg-config --exists tiercoll"""
    for script in (f"zsh -fc '{from_tarball} command -v tiercoll'", module):
        assert user.run(script) == f"{user.home}/moved here/bin/tiercoll\n"


@pytest.mark.full
def test_the_crates_can_be_packaged(user: User) -> None:
    unpublished = "--exclude tiercoll-bench --exclude tiercoll-gpu-tests --exclude tiercoll-model"
    said = user.run(f"cd origin; cargo package --workspace {unpublished} --no-verify", registry=True)
    assert "Packaging tiercoll-command" in said
    files = user.run("tar -tf target/package/tiercoll-[0-9]*.crate")
    assert all(f"/{name}\n" in files for name in ("LICENSE-MIT", "README.md", "src/rules/builtin.rules"))


def test_install_below_a_staging_folder(tmp_path: Path) -> None:
    make("install", "PREFIX=/opt/tier coll", f"DESTDIR={tmp_path}/it's staged")
    root = tmp_path / "it's staged/opt/tier coll"
    expected = """bin/tiercoll include/tiercoll.h lib/libtiercoll.so lib/pkgconfig/tiercoll.pc
        lib/tiercoll/libtiercoll_preload.so lib/tiercoll/openmpi/mca_coll_tiercoll.so
        lib/tiercoll/nccl/libnccl-net-tiercoll.so lib/tiercoll/nccl/libnccl-net.so
        share/doc/tiercoll/LICENSE-MIT share/doc/tiercoll/LICENSE-APACHE
        share/modulefiles/tiercoll share/tiercoll/env.sh"""
    assert [name for name in expected.split() if not (root / name).is_file()] == []
    unit = (root / "lib/systemd/system/tiercoll-aggregate.service").read_text()
    assert 'ExecStart="/opt/tier coll/bin/tiercoll" aggregate' in unit
    version = output(root / "bin/tiercoll", "--version").split()[-1]
    assert f"Version: {version}\n" in (root / "lib/pkgconfig/tiercoll.pc").read_text()
