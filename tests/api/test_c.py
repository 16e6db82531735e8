"""The C library: its checks, its examples and its exports. Traffic stays on loopback."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from bed import build
from bed.report import COLLECTIVES, Report

RELEASE = build.TIERCOLL.parent
HEADER = build.ROOT / "plugins/c/include/tiercoll.h"


def compiled(sources, target):
    flags = [f"-I{HEADER.parent}", f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-ltiercoll"]
    subprocess.run(["cc", *sources, *build.C_FLAGS, *flags, "-o", target], check=True)
    return target


def run(*command, **variables):
    """The lines that a command prints. It must succeed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TIERCOLL_")}
    env |= {"TIERCOLL_TCP_INTERFACES": "lo", "TIERCOLL_TRANSPORTS": "shm,tcp"} | variables
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.splitlines()


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    return compiled(Path(__file__).with_name("c").glob("*.c"), tmp_path_factory.mktemp("c") / "checks")


@pytest.mark.parametrize(("nodes", "transport"), [("aa", "shm"), ("aaa", "shm"), ("abaca", "tcp")])
def test_calls_teams_wrong_arguments_and_forks(checks, tmp_path, nodes, transport):
    names = ["differential", "types", "teams", "wrong_arguments", "forked"]
    report = tmp_path / "report.json"
    assert run(checks, nodes, *names, TIERCOLL_REPORT=str(report)) == [f"passed {name}" for name in names]
    Report(report).assert_served(COLLECTIVES, transport)


def test_a_rank_that_never_joins_is_named(checks):
    words = "not joined: 1 of 3 ranks did not join within TIERCOLL_JOIN_TIMEOUT: rank 1"
    assert run(checks, "a-b", TIERCOLL_JOIN_TIMEOUT="1s") == [words] * 2


@pytest.mark.parametrize("nodes", ["aaa", "abc"])
def test_a_rank_that_dies_is_named_in_every_mode(checks, nodes):
    start = time.monotonic()
    assert run(checks, nodes, "killed") == ["passed killed"]
    assert time.monotonic() - start < 30


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("allreduce", "rank 0 of 4: the sum is 10"),
        ("collectives", "highest 7.5 on rank 3, gathered abBcdD, joined 1234"),
        ("requests", "sum 6, least 0, most 3, power 256"),
        ("teams", "row 1, column 2 down to rank 2, nodes 1"),
    ],
)
def test_the_example_prints_its_results(tmp_path, name, line):
    program = compiled([build.ROOT / f"examples/c/{name}.c"], tmp_path / name)
    assert line in run(build.TIERCOLL, "run", "-n", "4", program)


def test_the_library_has_its_soname_and_exports_just_what_the_header_declares():
    library = RELEASE / "libtiercoll.so"
    assert any("soname: [libtiercoll.so.0]" in line for line in run("readelf", "-d", library, LC_ALL="C"))
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", library)}
    assert exported == set(re.findall(r"^\w[\w *]*?(tiercoll_\w+)\(", HEADER.read_text(), re.MULTILINE))
    run("cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-fsyntax-only", HEADER)
