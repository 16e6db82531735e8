"""The verbs transport: on the guest's two software devices, and where there is no device or no library."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from bed import build
from bed.layouts import VirtualNodes, per_rank
from bed.report import COLLECTIVES, Report

pytestmark = pytest.mark.full


def rust_tests():
    """The library's unit tests and the job tests, built with those that need a device."""
    programs = build.rdma_tests()
    return programs["tiercoll"], programs["rdma"]


@pytest.fixture(scope="module")
def guest():
    """Boots once, and gives a function from a part's name to its output, if it succeeded."""
    suite = [Path(__file__).with_name("suite"), *rust_tests(), build.TIERCOLL, build.scenarios("ompi4")]
    console = subprocess.run(
        [build.ROOT / "tests/bed/rdma-guest", *suite],
        env={"LIMIT_S": "900"} | os.environ,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    ).stdout
    found = re.findall(r"(.*?)^=== (\S+) (\d+)$", console, re.DOTALL | re.MULTILINE)
    parts = {name: (status, output) for output, name, status in found}

    def output_of(name):
        status, output = parts.get(name, ("none", console[-3000:]))
        assert status == "0", f"{name} ended with status {status}:\n{output}"
        return output

    return output_of


def json_in(output):
    return output[output.index("{") : output.rindex("}") + 1]


def test_info_finds_the_devices(guest):
    assert {"name": "verbs", "found": True} in json.loads(json_in(guest("info")))["facilities"]


@pytest.mark.parametrize("part", ["wire", "jobs"])
def test_rust_tests(guest, part):
    assert re.search(r"test result: ok\. [1-9]\d* passed; 0 failed; 0 ignored", guest(part))


@pytest.mark.parametrize("part", ["one-rail", "two-rails"])
def test_differential(guest, part, tmp_path):
    (tmp_path / "report.json").write_text(json_in(guest(part)))
    report = Report(tmp_path / "report.json")
    report.assert_served(COLLECTIVES, "verbs", but=["first blocking"])
    assert not report.fallbacks


def test_an_aggregation_node(guest):
    rows = json.loads(json_in(guest("offloaded")))["rows"]
    assert {row["transport"] for row in rows if row["algorithm"] == "sharp"} == {"verbs"}


@pytest.mark.parametrize(
    ("variable", "reason"),
    [("TIERCOLL_VERBS_DEVICES", "active RDMA port"), ("LD_LIBRARY_PATH", "could not load libibverbs")],
)
def test_all_fall_back_to_the_host(bed, tmp_path, variable, reason):
    """Rank 0 is pointed at a folder, which is no device and holds a library that cannot be loaded."""
    (tmp_path / "libibverbs.so.1").touch()
    outcome = bed.scenarios(
        "differential",
        VirtualNodes("ab"),
        env={"TIERCOLL_TRANSPORTS": "shm,verbs", "ROUNDS": "12"},
        wrapper=per_rank(variable, [str(tmp_path)]),
    )
    outcome.report.assert_served(COLLECTIVES, "host", but=["first blocking"])
    assert any(reason in fallback["reason"] for fallback in outcome.report.fallbacks)


def test_nothing_needs_libibverbs_to_load():
    libraries = list(build.TIERCOLL.parent.glob("*.so"))
    assert any(b"libibverbs.so.1" in library.read_bytes() for library in libraries), "built without verbs"
    for binary in [build.TIERCOLL, *libraries]:
        assert "ibverbs" not in subprocess.check_output(["readelf", "-d", binary], text=True), binary
