"""Symmetric memory from C, on one node and on two virtual ones. Traffic stays on loopback."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from bed import build

RELEASE = build.TIERCOLL.parent


def run(*command, **variables):
    """The lines that a command prints. It must succeed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TIERCOLL_")}
    env |= {"TIERCOLL_TRANSPORTS": "shm,tcp"} | variables
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.splitlines()


def launch(source, ranks, nodes, folder):
    """What the ranks print, and rank 0's report."""
    program, report = folder / "program", folder / "report.json"
    flags = [f"-I{build.ROOT}/plugins/c/include", f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-ltiercoll"]
    run("cc", source, *build.C_FLAGS, *flags, "-o", program)
    place = ["sh", "-c", f'TIERCOLL_HOST_ID=$((TIERCOLL_RANK % {nodes})) exec "$0"']
    lines = run(build.TIERCOLL, "run", "-n", str(ranks), *place, program, TIERCOLL_REPORT=str(report))
    return sorted(lines), json.loads(report.read_text())["rows"]


@pytest.mark.parametrize(("nodes", "way"), [(1, "mapped"), (2, "tcp")])
def test_the_example(tmp_path, nodes, way):
    lines, rows = launch(build.ROOT / "examples/c/signals.c", 3, nodes, tmp_path)
    assert lines == [f"rank {rank} received {got}, and the sum is 6" for rank, got in enumerate([3, 1, 2])]
    assert [way in row.values() for row in rows] == [True]


@pytest.mark.parametrize(("nodes", "transport"), [(1, "shm"), (2, "tcp")])
def test_each_function_works_and_refuses_wrong_arguments(tmp_path, nodes, transport):
    lines, rows = launch(Path(__file__).with_name("arguments.c"), 2, nodes, tmp_path)
    assert (lines, [row["transport"] for row in rows]) == (["passed"] * 2, [transport])


def test_the_benchmark_runs_and_finds_its_results_right():
    lines = run(build.ROOT / "bench/symmetric/run", "2", "1000000")
    assert len(lines) == 11
    assert lines[-1].startswith("put_signal")
