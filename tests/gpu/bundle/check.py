#!/usr/bin/env python3
"""Checks tiercoll on a machine with an NVIDIA GPU and PyTorch: its plugin under real NCCL, and its own
collectives on GPU buffers. All ranks run here, and one GPU is enough. It is a test and no benchmark."""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
LIMIT_S = 300
RANKS = 2

# Each rank poses as a node, so that NCCL takes two on one GPU and sends through the network.
FOR_NCCL = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MAX_CTAS": "4",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET,GRAPH,TUNING",
}
OURS = {"NCCL_NET_PLUGIN": "tiercoll", "NCCL_NET": "tiercoll"}
CARRIED = [r"via NET/tiercoll", r"closed a comm after sending [1-9]\d* messages"]
REDUCED = [r"via COLLNET/tiercoll", r"collnet ran [1-9]\d* allreduce"]

Check = tuple[str, Callable[[], None]]


class Failure(Exception):
    """A check failed, with this output."""


def allreduce_as(rank: int, meeting: str) -> None:
    """One rank of torch.distributed. The values are small whole numbers, whose sums are exact."""
    torch, distributed = map(importlib.import_module, ["torch", "torch.distributed"])
    torch.cuda.set_device(rank % torch.cuda.device_count())
    distributed.init_process_group("nccl", init_method=f"file://{meeting}", rank=rank, world_size=RANKS)
    for kind in (torch.float32, torch.float16, torch.bfloat16, torch.int64):
        for count in (1, 1000, (1 << 20) + 3):
            seeds = [torch.Generator().manual_seed(count + other) for other in range(RANKS)]
            inputs = [torch.randint(-20, 20, (count,), generator=seed) for seed in seeds]
            values = inputs[rank].to(kind).cuda()
            distributed.all_reduce(values)
            if not torch.equal(values.cpu(), torch.stack(inputs).sum(0).to(kind)):
                sys.exit(f"wrong sum of {count} {kind}")
    distributed.destroy_process_group()


def run(commands: list[tuple[list[str], dict[str, str]]], patterns: list[str]) -> None:
    """Runs the commands side by side. Each must succeed and print all of `patterns`."""
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, str(index)) for index in range(len(commands))]
        processes = []
        for (command, variables), path in zip(commands, logs, strict=True):
            with path.open("w") as log:
                env = {**os.environ, **variables}
                env.pop("NCCL_DEBUG_FILE", None)
                processes.append(
                    subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
                )
        try:
            # NCCL waits for ever for a rank that has failed, so the first failure ends the others.
            deadline = time.monotonic() + LIMIT_S
            while time.monotonic() < deadline:
                statuses = [process.poll() for process in processes]
                if any(statuses) or None not in statuses:
                    break
                time.sleep(0.02)
        finally:
            for process in processes:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        for status, path in sorted(zip(statuses, logs, strict=True), key=lambda pair: not pair[0]):
            output = path.read_text(errors="replace")
            missing = [pattern for pattern in patterns if not re.search(pattern, output)]
            if status != 0 or missing:
                ending = f"no end in {LIMIT_S} s" if status is None else f"status {status}"
                raise Failure(f"{output[-6000:]}\n{ending}; not in the output: {missing}")


def through_nccl(variables: dict[str, str], patterns: list[str]) -> None:
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("LD_LIBRARY_PATH")]))
    variables = {**FOR_NCCL, "LD_LIBRARY_PATH": path, **variables}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--meeting", f"{folder}/meeting", "--rank"]
        ranks = map(str, range(RANKS))
        run([([*command, rank], {**variables, "NCCL_HOSTID": f"node{rank}"}) for rank in ranks], patterns)


def plugin_checks(rdma: bool) -> Iterator[Check]:
    control = {"NCCL_NET_PLUGIN": "none", "NCCL_NET": "Socket"}
    yield "NCCL's own sockets, as a control", partial(through_nccl, control, ["via NET/Socket"])
    ours = {**OURS, "NCCL_IB_DISABLE": "0" if rdma else "1"}
    over = "over verbs" if rdma else "over tcp"
    for protocol in ("LL", "LL128", "Simple"):
        yield f"net, {protocol}", partial(through_nccl, {**ours, "NCCL_PROTO": protocol}, [*CARRIED, over])
    # NCCL takes an algorithm for one collective from 2.24 on.
    scope = "allreduce:" if importlib.import_module("torch.cuda.nccl").version() >= (2, 24) else ""
    collnet = {**ours, "NCCL_COLLNET_ENABLE": "1", "NCCL_ALGO": f"{scope}collnetchain"}
    yield "collnet", partial(through_nccl, collnet, REDUCED)


def buffer_checks(gpus: int) -> Iterator[Check]:
    wheels = (Path(folder, "nvidia/nccl/lib") for folder in sys.path)
    wheel = next((wheel for wheel in wheels if (wheel / "libnccl.so.2").exists()), None)
    variables = {"NCCL_PATH": str(wheel)} if wheel and "NCCL_PATH" not in os.environ else {}
    staged, everything = ["ran allreduce .* staged"], "blocking non-blocking stream types"
    layouts = [
        ("one rank", "a:0", everything, staged),
        ("a shared GPU", "a:0,a:0", everything, [*staged, "ranks share a GPU"]),
        ("two nodes", "a:0,b:0", everything, staged),
        ("host and GPU buffers mixed", "a:0,a:none,b:split", "blocking non-blocking", staged),
    ]
    if gpus > 1:
        layouts.append(("NCCL on one node", "a:0,a:1", everything, ["ran allreduce nccl nccl"]))
        layouts.append(("NCCL and the network", "a:0,a:1,b:0", "blocking types", ["ran allreduce nccl"]))
    else:
        print("not checked: GPU buffers through NCCL, which takes two GPUs")
    for name, layout, scenarios, patterns in layouts:
        command = [str(HERE / "gpu-check"), layout, *scenarios.split()]
        yield f"GPU buffers, {name}", partial(run, [(command, variables)], patterns)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["plugin", "buffers"], help="run one half of the checks")
    parser.add_argument("--gpus", type=int, help="how many GPUs there are, instead of asking PyTorch")
    parser.add_argument("--rdma", action="store_true", help="have the plugin use RDMA instead of TCP")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--meeting", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is not None:
        allreduce_as(options.rank, options.meeting)
        return 0
    if not (options.gpus and options.only == "buffers") and not importlib.util.find_spec("torch"):
        sys.exit("this Python has no PyTorch: install it, or give --only buffers --gpus N")
    gpus = options.gpus or importlib.import_module("torch").cuda.device_count()
    if gpus == 0:
        sys.exit("PyTorch finds no GPU")

    checks = [] if options.only == "buffers" else list(plugin_checks(options.rdma))
    checks += [] if options.only == "plugin" else buffer_checks(gpus)
    failures = 0
    for name, check in checks:
        try:
            check()
            print(f"passed: {name}", flush=True)
        except Failure as failure:
            failures += 1
            print(f"{failure}\nFAILED: {name}", flush=True)
    print(f"{len(checks) - failures} of {len(checks)} checks passed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
