"""Mixed calls, threads and changing communicators, while ranks are stopped and continued at random.

SOAK_CALLS in the environment is how many calls each of two ranks makes. The layouts of three ranks, whose six
threads mostly wait for a processor, get a twentieth.
"""

import contextlib
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bed import build
from bed.jobs import LINKS
from bed.layouts import OneHost, VirtualNodes
from bed.report import COLLECTIVES, calls

CALLS = int(os.environ.get("SOAK_CALLS", 200_000))
MIB = 1 << 20


def stall_ranks(directory, job):
    """Stops one of the job's ranks after another until it ends, and gives how often."""
    draw, ranks, stalls = random.Random(1), {}, 0
    while not job.done():
        time.sleep(draw.uniform(0, 0.2))
        with contextlib.suppress(ProcessLookupError):
            for file in set(directory.glob("*/process-*")) - set(ranks):
                ranks[file] = os.pidfd_open(int(file.name.removeprefix("process-")))
            for rank in draw.sample(sorted(ranks.values()), min(len(ranks), 1)):
                signal.pidfd_send_signal(rank, signal.SIGSTOP)
                # Now and then a stall outlasts the time after which a wait looks for what is wrong.
                time.sleep(2.5 if stalls % 500 == 10 else draw.uniform(0, 0.02))
                signal.pidfd_send_signal(rank, signal.SIGCONT)
                stalls += 1
    for rank in ranks.values():
        os.close(rank)
    return stalls


@pytest.mark.full
@pytest.mark.parametrize(
    ("layout", "transport", "count"),
    [
        (OneHost(2), "shm", CALLS),
        (OneHost(3), "shm", CALLS // 20),
        *((VirtualNodes("aab"), link, CALLS // 20) for link in LINKS),
    ],
    ids=["shm-2", "shm-3", *LINKS],
)
def test_soak(bed, layout, transport, count):
    command = [build.with_harness("ompi4", Path(__file__).with_name("soak.c")), "--threads", "soak"]
    env = LINKS.get(transport, {}) | {"CALLS": str(count), "LIMIT_S": str(120 + CALLS // 2000)}
    env["OMPI_MCA_mpi_yield_when_idle"] = "1"
    with ThreadPoolExecutor() as pool:
        job = pool.submit(bed.run, command, layout, env=env)
        stalls = stall_ranks(bed.directory, job)
    outcome = job.result().was_healthy()
    measured, served = outcome.measured, calls(outcome.report.served)
    print(f"{served} calls, {stalls} stalls, {measured}")
    outcome.report.assert_served(COLLECTIVES, transport)
    assert served >= count
    assert stalls > 0
    assert measured["descriptors_10"] == measured["descriptors_5"]
    assert measured["segment_10"] <= 4 * MIB
    # The scratch memory that a process keeps grows by a step when a rare large call needs more.
    assert measured["heap_10"] - measured["heap_5"] <= 4 * MIB
