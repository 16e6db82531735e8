"""Where a job's ranks run. Each layout gives the command that launches a program on it."""

import os
from dataclasses import dataclass

from bed.build import PEERS


def per_rank(name: str, values: list[str]) -> list[str]:
    """A wrapper that gives rank r `values[r]` in the variable `name`, unless that is empty or missing."""
    return [str(PEERS.with_name("per-rank")), f"{name}={','.join(values)}", "--"]


def on_two_processors() -> list[str]:
    """What goes around a launcher to bind its job to two processors."""
    return ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]


def by_quota(processors: int) -> list[str]:
    """What goes around a launcher to give its job the time of so many processors. Needs root."""
    return [str(PEERS.with_name("cpu-quota")), str(processors)]


@dataclass(frozen=True)
class OneHost:
    ranks: int

    def launcher(self, mpi: str) -> list[str]:
        return [str(PEERS), "run", mpi, str(self.ranks)]

    def __str__(self) -> str:
        return f"{self.ranks}-ranks"


@dataclass(frozen=True)
class VirtualNodes:
    """One host that tiercoll takes for several: a letter for each rank names its node."""

    nodes: str

    def launcher(self, mpi: str) -> list[str]:
        return [*OneHost(len(self.nodes)).launcher(mpi), *per_rank("TIERCOLL_HOST_ID", list(self.nodes))]

    def __str__(self) -> str:
        return f"nodes-{self.nodes}"


@dataclass(frozen=True)
class Hosts:
    """Hosts made of namespaces, with this many ranks each. Needs root."""

    ranks: tuple[int, ...]
    round_robin: bool = False

    def launcher(self, mpi: str) -> list[str]:
        mapping = "MAP=node" if self.round_robin else "MAP=slot"
        return [
            "env",
            mapping,
            str(PEERS),
            "hosts",
            mpi,
            str(len(self.ranks)),
            ",".join(map(str, self.ranks)),
        ]

    def __str__(self) -> str:
        return "hosts-" + "+".join(map(str, self.ranks)) + ("-round-robin" if self.round_robin else "")


Layout = OneHost | VirtualNodes | Hosts
