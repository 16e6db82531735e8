"""The comparison's tooling works. No time is asserted."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bed.build import ROOT

SCRIPTS = ROOT / "bench/compare"
PAGE = ROOT / "docs/performance.md"
BRIEFLY = ("--rounds=1", "--seconds=0")


def script(name, *arguments, **variables):
    command = [sys.executable, SCRIPTS / name, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


def record(results, *suites):
    run = script("suite", *suites, *BRIEFLY, "--hosts-mpi=ompi4", f"--results={results}")
    assert run.returncode == 0, run.stderr
    return json.loads(results.read_text())


def test_every_kind_of_cell_is_served_and_right(tmp_path):
    suites = [
        "nonblocking",
        "persistent",
        "unaligned",
        "in-place",
        "pairs",
        "strided",
        "fresh-types",
        "skewed",
        "late",
        "dup",
    ]
    recorded = record(tmp_path / "results.json", *suites, "user-operations", "f16")
    assert {row["suite"] for row in recorded["rows"]} == {*suites, "user-operations"}
    assert len({row["call"] for row in recorded["rows"] if row["suite"] == "persistent"}) == 17
    assert not any(row["left"] for row in recorded["rows"])
    assert recorded["absent"] == [["f16", "ompi4"]]


@pytest.mark.full
@pytest.mark.parametrize("api", ["rust", "c"])
def test_an_api_makes_every_call_in_every_mode(tmp_path, api):
    rows = record(tmp_path / "results.json", api)["rows"]
    assert len({row["call"] for row in rows if row["subject"] == api}) == 17 * 3


@pytest.mark.full
def test_calls_that_tiercoll_did_not_serve_are_named():
    arguments = ["ompi4+tiercoll", "--collectives=scan,exscan", "--sizes=8", *BRIEFLY]
    assert "left to its host: scan\n" in script("compare", *arguments, TIERCOLL_RULES="scan:@host").stdout
    assert "tiercoll was not loaded" in script("compare", *arguments, OMPI_MCA_coll="^tiercoll").stderr


@pytest.mark.full
def test_the_page_gets_tables_and_charts_and_keeps_its_prose(tmp_path):
    def row(suite, size, theirs, left=False):
        names = {"suite": suite, "subject": "impi+tiercoll", "peer": "impi", "call": "bcast"}
        return names | {"size": size, "ours": 2, "theirs": theirs, "left": left}

    rows = [row(suite, *cell) for suite in ("headline", "blocking") for cell in [(8, 16), (4096, 1)]]
    content = {
        "rows": [*rows, row("persistent", 8, 9, left=True)],
        "absent": [["f16", "impi"]],
        "printed": {},
    }
    results, page = tmp_path / "results.json", tmp_path / PAGE.name
    results.write_text(json.dumps(content))
    shutil.copy(PAGE, page)
    run = script("page", f"--results={results}", f"--page={page}")
    assert run.returncode == 0, run.stderr

    text = page.read_text()
    for expected in [
        "| **2.00** (0.50) |",
        "| left to it |",
        "| no such type |",
        "2 of 5",
        "bcast 4 KiB 0.50",
    ]:
        assert expected in text
    assert text.partition("<!-- /headline -->")[2] == PAGE.read_text().partition("<!-- /headline -->")[2]
    for chart in ["speed-up.svg", "sizes.svg"]:
        assert "Intel MPI" in ElementTree.parse(tmp_path / "charts" / chart).getroot().itertext()
