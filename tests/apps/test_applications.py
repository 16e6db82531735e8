"""Debian's builds of real programs give their right answers, with nearly all their calls served."""

import re
import sysconfig
from pathlib import Path

import pytest

from bed import espresso
from bed.jobs import LINKS
from bed.layouts import Hosts, OneHost
from bed.report import calls

pytestmark = pytest.mark.full
SCALAPACK = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "scalapack")


def assert_nearly_all_served(report):
    assert calls(report.served) >= 0.99 * calls(report.served + report.left) > 0, report.left


def with_lines(path, replacements):
    """The file's text, with the lines that end in each key now beginning with its value."""
    text = Path(path).read_text()
    for label, value in replacements.items():
        text, count = re.subn(rf"^.*\s({label}) *$", rf"{value} \1", text, flags=re.MULTILINE)
        assert count == 1, f"{path} has {count} lines for {label}"
    return text


@pytest.mark.parametrize(
    ("layout", "transport"),
    [(OneHost(2), "shm"), (OneHost(4), "shm"), (Hosts((2, 2)), "host"), (Hosts((2, 2)), "tcp")],
    ids=str,
)
def test_quantum_espresso(bed, layout, transport):
    outcome = bed.run(
        espresso.COMMAND, layout, env=LINKS.get(transport), files=espresso.input_files()
    ).succeeded()
    assert espresso.total_energy(outcome.stdout) == pytest.approx(espresso.ENERGY, abs=1e-7)
    assert_nearly_all_served(outcome.report)
    assert any(row.transport == transport for row in outcome.report.served)


@pytest.mark.parametrize(
    ("mpi", "build", "ranks"), [("ompi4", "openmpi", 2), ("ompi4", "openmpi", 4), ("mpich4", "mpich", 2)]
)
def test_scalapack_lu(bed, mpi, build, ranks):
    directory = SCALAPACK / f"{build}-tests"
    grids = {"values of P": "1 2 1 2", "values of Q": "1 1 2 1"} if ranks == 2 else {}
    files = {"LU.dat": with_lines(directory / "LU.dat", grids)}
    outcome = bed.run([directory / "xdlu"], OneHost(ranks), mpi, files=files).succeeded()
    counts = re.findall(r"(\d+) tests (?:completed and )?(passed|failed|skipped)", outcome.stdout)
    assert counts == [("240", "passed"), ("0", "failed"), ("0", "skipped")]
    assert_nearly_all_served(outcome.report)


@pytest.mark.parametrize("ranks", [2, 4])
def test_hpc_challenge(bed, ranks):
    settings = with_lines("/usr/share/doc/hpcc/examples/_hpccinf.txt", {"Ns": 400, "Ps": ranks // 2})
    outcome = bed.run(["hpcc"], OneHost(ranks), files={"hpccinf.txt": settings}).succeeded()
    results = (outcome.directory / "hpccoutf.txt").read_text()
    assert "\nSuccess=1\n" in results
    assert "\nMPIRandomAccess_Errors=0\n" in results
    assert "PASSED" in results
    assert "FAILED" not in results
    assert_nearly_all_served(outcome.report)
