"""Compiles the test programs, once for each MPI and state of their sources."""

import hashlib
import json
import os
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "tests/bed/peers"
TIERCOLL = ROOT / "target/release/tiercoll"
CACHE = Path(os.environ.get("PEERS", Path.home() / ".cache/tiercoll-peers"))
PROGRAMS = ROOT / "tests/mpi/programs"
SCENARIOS = ROOT / "tests/mpi/scenarios"
C_FLAGS = ("-O1", "-g", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-pthread", "-lm")


def build(mpi: str, sources: list[Path], *flags: str) -> Path:
    """The program or library made of `sources`, which may include headers to watch for changes."""
    digest = hashlib.sha256(repr(flags).encode())
    for source in sources:
        digest.update(source.read_bytes())
    target = ROOT / "target/mpi-tests" / f"{mpi}-{digest.hexdigest()[:12]}"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        compiler, usual = ("fc", ()) if sources[0].suffix == ".F90" else ("cc", C_FLAGS)
        compiled = [source for source in sources if source.suffix != ".h"]
        partial = target.with_suffix(f".{os.getpid()}")
        subprocess.run([PEERS, compiler, mpi, *compiled, *usual, *flags, "-o", partial], check=True)
        partial.rename(target)
    return target


def scenarios(mpi: str, *flags: str) -> Path:
    """The program that holds every scenario."""
    return build(mpi, sorted(SCENARIOS.glob("*.[ch]")), *flags)


def with_harness(mpi: str, family: Path) -> Path:
    """The program that holds only the scenarios in the file `family`."""
    harness = [SCENARIOS / f"{name}.c" for name in ("harness", "call", "issue", "elements")]
    return build(mpi, [family, *harness, *sorted(SCENARIOS.glob("*.h"))], "-O2")


def program(mpi: str, name: str, *flags: str) -> Path:
    """One of the programs that stand alone."""
    return build(mpi, [PROGRAMS / name], *flags)


@cache
def rdma_tests() -> dict[str, str]:
    """The Rust test programs with the tests that need a device, by name, from one build."""
    command = "cargo test --release -p tiercoll -p tiercoll-nccl --lib --test rdma --test contract --no-run"
    flags = ["--features=tiercoll/rdma-tests,tiercoll-nccl/rdma-tests", "--message-format=json"]
    built = subprocess.check_output([*command.split(), *flags], cwd=ROOT, text=True)
    messages = [json.loads(line) for line in built.splitlines()]
    tests = [message for message in messages if message.get("profile", {}).get("test")]
    return {test["target"]["name"]: test["executable"] for test in tests}
