"""mpi4py's own tests of collectives: its wheel, with the tests from its source package."""

import subprocess
import sys
import tarfile

import pytest

from bed.build import CACHE
from bed.layouts import OneHost
from bed.report import COLLECTIVES

pytestmark = pytest.mark.full
VERSION = "4.1.2"
HOME = CACHE / f"mpi4py-{VERSION}-{sys.implementation.cache_tag}"
LIBRARIES = {
    "ompi4": "libmpi.so.40",
    "ompi5": CACHE / "ompi5/lib/libmpi.so.40",
    "mpich5": CACHE / "mpich5/lib/libmpi.so.12",
}


@pytest.fixture(scope="module")
def runner():
    main = HOME / f"mpi4py-{VERSION}/test/main.py"
    if not main.exists():
        pip, wanted = [sys.executable, "-m", "pip", "--quiet"], f"mpi4py=={VERSION}"
        subprocess.run(
            [*pip, "install", "--upgrade", "--only-binary=:all:", f"--target={HOME}/wheel", wanted],
            check=True,
        )
        subprocess.run([*pip, "download", "--no-binary=mpi4py", f"--dest={HOME}", wanted], check=True)
        with tarfile.open(HOME / f"mpi4py-{VERSION}.tar.gz") as source:
            source.extractall(HOME)
    return main


@pytest.mark.parametrize(("mpi", "ranks"), [("ompi4", 2), ("ompi5", 2), ("mpich5", 2)])
def test_collectives(bed, runner, mpi, ranks):
    env = {"PYTHONPATH": str(HOME / "wheel"), "MPI4PY_LIBMPI": str(LIBRARIES[mpi])}
    outcome = bed.run(
        [sys.executable, runner, "--quiet", "-i", "test_cco"], OneHost(ranks), mpi, env=env
    ).succeeded()
    assert outcome.stderr.count("OK") == ranks, outcome.stderr
    assert {row.collective for row in outcome.report.served} == COLLECTIVES
