"""Launches a job under tiercoll in a directory of its own, and collects what it did."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bed import build
from bed.layouts import Hosts, Layout
from bed.report import Report

Command = Sequence[str | Path]
UNDER_TIERCOLL: Command = (build.TIERCOLL, "run")

# The settings that choose each link between nodes, by its name in the report.
LINKS: dict[str, dict[str, str]] = {"host": {}, "tcp": {"TIERCOLL_TRANSPORTS": "shm,tcp"}}

# Open MPI's launcher says this when the stand-in for ssh starts faster than it expects.
LAUNCHER_RACE = re.compile(r".*plm:[rs]sh: Warning: setpgid.*\n")


@dataclass(frozen=True)
class Outcome:
    directory: Path
    status: int
    stdout: str
    stderr: str

    @cached_property
    def report(self) -> Report:
        return Report(self.directory / "report.json")

    @cached_property
    def measured(self) -> dict[str, int]:
        """The values of the lines `measured NAME VALUE`."""
        lines = [line.split() for line in self.stdout.splitlines() if line.startswith("measured ")]
        return {name: int(value) for _, name, value in lines}

    def succeeded(self) -> "Outcome":
        ending = "ran out of time" if self.status == 124 else f"ended with status {self.status}"
        assert self.status == 0, f"the job {ending}:\n{self.stdout[-1500:]}\n{self.stderr[:3000]}"
        return self

    def was_healthy(self) -> "Outcome":
        """Succeeded, and printed nothing but the scenarios' own lines."""
        self.succeeded()
        others = [line for line in self.stdout.splitlines() if not line.startswith(("passed ", "measured "))]
        assert not others, f"a healthy job printed {others}"
        assert not LAUNCHER_RACE.sub("", self.stderr), f"a healthy job printed:\n{self.stderr[:3000]}"
        return self


class Bed:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def run(
        self,
        command: Command,
        layout: Layout,
        mpi: str = "ompi4",
        *,
        env: Mapping[str, str] | None = None,
        files: Mapping[str, str] | None = None,
        around: Command = (),
        wrapper: Command = (),
        loader: Command = UNDER_TIERCOLL,
    ) -> Outcome:
        """Runs `AROUND LAUNCHER WRAPPER LOADER COMMAND` in a new directory that holds `files`."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        for name, text in (files or {}).items():
            (directory / name).write_text(text)
            (directory / name).chmod(0o755)
        settings = {"LIMIT_S": "120"}
        settings |= {name: value for name, value in os.environ.items() if not name.startswith("TIERCOLL_")}
        settings["TIERCOLL_REPORT"] = str(directory / "report.json")
        if not isinstance(layout, Hosts):
            settings["TIERCOLL_TCP_INTERFACES"] = "lo"
        finished = subprocess.run(
            [*around, *layout.launcher(mpi), *wrapper, *loader, *command],
            cwd=directory,
            env=settings | dict(env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        return Outcome(directory, finished.returncode, finished.stdout, finished.stderr)

    def scenarios(
        self,
        names: str,
        layout: Layout,
        mpi: str = "ompi4",
        *,
        env: Mapping[str, str] | None = None,
        around: Command = (),
        wrapper: Command = (),
    ) -> Outcome:
        """Runs the scenarios or families in `names`, which must pass in silence."""
        command: Command = [build.scenarios(mpi), *names.split()]
        return self.run(command, layout, mpi, env=env, around=around, wrapper=wrapper).was_healthy()
