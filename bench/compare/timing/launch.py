"""Runs colltime.c under several contenders in turn.

A contender is an MPI that tests/bed/peers knows, MPI+tiercoll, one of tiercoll's own APIs (rust, c), or floor
(floor.c; 2 ranks on one host). Open MPI launches the last three.
"""

import os
import re
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bed import build
from bed.jobs import Bed, Command, Outcome
from bed.layouts import Hosts, OneHost

SOURCES = Path(__file__).resolve().parents[1]
TIERCOLL = build.TIERCOLL
HEADER = build.ROOT / "plugins/c/include/tiercoll.h"
# The library that colltime.c links with for each API.
APIS = {"rust": "tiercoll_bench", "c": "tiercoll"}
FLAGS = ("-O3", "-march=native")
# The two reasons for which tiercoll may leave a call to its host.
UNDRIVEN, RULED = "this MPI cannot drive tiercoll's non-blocking calls", "a rule says @host"
# Calls that a library gets wrong by itself, and so is not given.
FAULTS = {
    # It finds only in mid-call that it cannot sum f16 in main memory, and hangs.
    "ompi5-ucc": r".*:f16",
    # A wrong result from 4 KiB, and a sum that does not finish at 256 KiB.
    "mvapich": r"scatter:persistent|reduce_scatter_block:f16",
    # Wrong results, also under tiercoll, which leaves these calls to it.
    **dict.fromkeys(["impi", "impi+tiercoll"], r"(gather|scatter|allgather):persistent"),
}


class Cell(NamedTuple):
    """A call, as colltime.c names it, and its bytes."""

    call: str
    size: int

    @property
    def collective(self) -> str:
        name = self.call.partition(":")[0]
        return "allreduce" if name == "dup" else name

    def has(self, *options: str) -> bool:
        return not set(options).isdisjoint(self.call.split(":")[1:])


def cells(calls: Iterable[str], sizes: Sequence[int]) -> list[Cell]:
    """Each call at each size. A barrier has no size, and `dup` takes only the first."""
    fewer = {"barrier": [0], "dup": sizes[:1]}
    return [Cell(call, size) for call in calls for size in fewer.get(call.partition(":")[0], sizes)]


def mpi_of(contender: str) -> str:
    return "ompi4" if contender in (*APIS, "floor") else contender.partition("+")[0]


def layout(hosts: int, ranks: int) -> Hosts | OneHost:
    return Hosts((ranks,) * hosts) if hosts > 1 else OneHost(ranks)


class Times(NamedTuple):
    """Microseconds for each contender and cell. A cell is missing where the library lacks its type."""

    micros: dict[str, dict[Cell, float]]
    line_ns: float


class Sample(NamedTuple):
    micros: float
    line_ns: float


def typical(samples: list[Sample], usual_ns: float) -> float:
    """The median of the samples taken with the cores at their usual distance, else of all."""
    alike = [sample for sample in samples if usual_ns / 1.3 <= sample.line_ns <= usual_ns * 1.3]
    return statistics.median(sample.micros for sample in alike or samples)


def arguments(contender: str, timed: list[Cell], seconds: float) -> list[str]:
    """A triple for each call rather than each cell, since Intel's launcher fails on a very long command."""
    sizes = defaultdict(list)
    for call, size in timed:
        sizes[call].append(str(size))
    faulty = re.compile(FAULTS.get(contender, "")).fullmatch
    return [
        word for call in sizes for word in (call, ",".join(sizes[call]), str(-1 if faulty(call) else seconds))
    ]


def read(outcome: Outcome) -> dict[Cell, Sample]:
    """A job's cells, but for those whose type the library lacks. Libraries print other lines."""
    lines = re.findall(r"^([\w:]+) (\d+) ([\d.]+) (\d+)$", outcome.stdout, re.MULTILINE)
    return {Cell(call, int(size)): Sample(float(micros), float(ns)) for call, size, micros, ns in lines}


@dataclass(frozen=True)
class Runner:
    layout: Hosts | OneHost
    rounds: int
    seconds: float
    tiercoll: Path

    @property
    def ranks(self) -> int:
        return sum(self.layout.ranks) if isinstance(self.layout, Hosts) else self.layout.ranks

    def program(self, contender: str) -> Path:
        mpi = mpi_of(contender)
        sources, flags = [SOURCES / "colltime.c", *sorted(SOURCES.glob("colltime/*.h"))], [*FLAGS]
        if library := APIS.get(contender):
            folder = self.tiercoll.resolve().parent
            sources.append(HEADER)
            flags += [f'-DINTERFACE="colltime/through_{contender}.h"', f"-I{HEADER.parent}"]
            flags += [f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l{library}"]
        return build.build(mpi if mpi.endswith("-abi") else mpi.partition("-")[0], sources, *flags)

    def launch(self, bed: Bed, contender: str, timed: list[Cell], turns: Command = ()) -> Outcome:
        """Times the cells in `turns` with other jobs. Without those, it only fills the report."""
        mpi = mpi_of(contender)
        loader: Command = (self.tiercoll.resolve(), "run") if contender.endswith("+tiercoll") else ()
        if contender == "floor":
            flags = (*FLAGS, "-shared", "-fPIC", "-Wno-unused-parameter", "-U_GNU_SOURCE")
            loader = ("env", f"LD_PRELOAD={build.build(mpi, [SOURCES / 'floor.c'], *flags)}")
        env = {name: value for name, value in os.environ.items() if name.startswith("TIERCOLL_")}
        env |= {"TIERCOLL_REPORT": "", "LIMIT_S": os.environ.get("LIMIT_S", "600")} if turns else {}
        command = [
            self.program(contender),
            *turns,
            *arguments(contender, timed, self.seconds if turns else 0),
        ]
        outcome = bed.run(command, self.layout, mpi, env=env, loader=loader)
        if outcome.status:
            output = outcome.stdout[-500:] + outcome.stderr[:1500]
            sys.exit(f"{output}\n{contender} failed with status {outcome.status}")
        return outcome

    def left_to_the_host(self, contender: str, timed: list[Cell]) -> set[Cell]:
        """The cells that tiercoll may have left to its host. A call left for another reason ends the run.

        This takes a job of its own, since counting calls for the report costs time.
        """
        if not contender.endswith("+tiercoll"):
            return set()
        with tempfile.TemporaryDirectory() as scratch:
            outcome = self.launch(Bed(Path(scratch)), contender, timed)
            report, present = outcome.report, read(outcome)
        reasons = {(row.collective, row.reason) for row in report.left}
        left = {
            cell
            for cell in present
            if (cell.collective, RULED) in reasons
            or ((cell.collective, UNDRIVEN) in reasons and cell.has("nonblocking", "persistent"))
        }
        unserved = {cell.collective for cell in present.keys() - left}
        unserved -= {row.collective for row in report.served}
        unserved |= {f"{name} ({why})" for name, why in reasons if why not in (UNDRIVEN, RULED)}
        if unserved:
            sys.exit(f"{contender} did not serve {', '.join(sorted(unserved))}")
        return left

    def round(self, contenders: Sequence[str], timed: list[Cell]) -> list[Outcome]:
        """Runs a job of each contender, all at once. They take turns, as colltime/turns.h says."""
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            paths = [Path(scratch, f"turn-{index}") for index in range(len(contenders))]
            for path, name in zip(paths, contenders, strict=True):
                os.mkfifo(path)
                self.program(name)
            pipes = [stack.enter_context(path.open("r+b", buffering=0)) for path in paths]
            pool = stack.enter_context(ThreadPoolExecutor(len(contenders)))
            jobs = [
                pool.submit(self.launch, Bed(Path(scratch)), name, timed, ["--turns", own, following])
                for name, own, following in zip(contenders, paths, [*paths[1:], paths[0]], strict=True)
            ]
            pipes[0].write(bytes(self.ranks))
            if wait(jobs, return_when=FIRST_EXCEPTION).not_done:
                # One has failed, so the others get all their turns.
                for pipe in pipes:
                    pipe.write(bytes(self.ranks * (len(timed) + 2)))
            return [job.result() for job in jobs]

    def measure(self, contenders: Sequence[str], timed: list[Cell]) -> Times:
        """Medians over rounds in which the contenders take turns."""
        samples: dict[str, dict[Cell, list[Sample]]] = {name: defaultdict(list) for name in contenders}
        for _ in range(self.rounds):
            for name, outcome in zip(contenders, self.round(contenders, timed), strict=True):
                for cell, sample in read(outcome).items():
                    samples[name][cell].append(sample)
        distances = [one.line_ns for row in samples.values() for some in row.values() for one in some]
        usual = statistics.median(distances or [0])
        micros = {name: {cell: typical(row[cell], usual) for cell in row} for name, row in samples.items()}
        return Times(micros, usual)
