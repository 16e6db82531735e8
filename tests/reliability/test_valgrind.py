"""valgrind finds no error and no lost memory with tiercoll on the stack. Open MPI has some of its own."""

import re
from itertools import takewhile
from xml.etree import ElementTree

import pytest

from bed import build
from bed.jobs import LINKS, UNDER_TIERCOLL
from bed.layouts import OneHost, VirtualNodes
from bed.report import COLLECTIVES

VALGRIND = [
    *"valgrind --xml=yes --xml-file=valgrind-%p.xml --num-callers=100 --fair-sched=yes".split(),  # noqa: SIM905
    *"--leak-check=full --show-leak-kinds=definite --keep-debuginfo=yes --read-inline-info=no".split(),  # noqa: SIM905
]
SCENARIOS = (
    "differential.all_modes communicators.one_rank lifetimes.freed_in_opposite_orders "
    "padding.fields_in_the_padding_of_pairs"
)
PRELOAD = ["env", f"LD_PRELOAD={build.TIERCOLL.parent}/libtiercoll_preload.so"]


def describe(error):
    frames = [frame.findtext("fn") or frame.findtext("obj") for frame in error.iter("frame")]
    return f"{error.findtext('what') or error.findtext('xwhat/text')}: {' < '.join(frames[:12])}"


def is_ours(error):
    """The preload library is also on the stack of what the host does by itself in `MPI_Finalize`."""
    frames = takewhile(lambda frame: frame.findtext("fn") != "ompi_mpi_finalize", error.iter("frame"))
    return any(re.search(r"libtiercoll|coll_tiercoll", frame.findtext("obj", "")) for frame in frames)


@pytest.mark.full
@pytest.mark.parametrize(
    ("layout", "transport", "loader"),
    [
        (OneHost(2), "shm", UNDER_TIERCOLL),
        (VirtualNodes("ab"), "host", UNDER_TIERCOLL),
        (VirtualNodes("ab"), "tcp", PRELOAD),
    ],
    ids=["shm", "host", "tcp-preloaded"],
)
def test_no_error_or_leak(bed, layout, transport, loader):
    command = [*VALGRIND, build.scenarios("ompi4"), *SCENARIOS.split()]
    if loader != PRELOAD:
        # Open MPI crashes on this by itself, and under the preload library it gets the non-blocking calls.
        command.append("lifetimes.everything_freed_in_flight")
    env = LINKS.get(transport, {}) | {"ROUNDS": "20", "LIMIT_S": "300", "OMPI_MCA_mpi_yield_when_idle": "1"}
    outcome = bed.run(command, layout, env=env, loader=loader).succeeded()
    outcome.report.assert_served(["allreduce"], transport, but=["non-blocking"])
    assert {row.collective for row in outcome.report.served} == COLLECTIVES
    logs = [ElementTree.parse(log) for log in outcome.directory.glob("valgrind-*.xml")]
    assert len(logs) == 2
    errors = [describe(error) for log in logs for error in log.iter("error") if is_ours(error)]
    assert not errors, "\n".join(errors)
