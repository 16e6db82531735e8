"""An aggregation node at the switch of a job on `Hosts`, and the bytes that its hosts send."""

import json
import re
import secrets
import shlex
from pathlib import Path

from bed.build import TIERCOLL
from bed.jobs import Outcome

NODE = "10.77.0.254:7477"


def node_beside(
    directory: Path, options: str = "", rate: str = "", tiercoll: Path = TIERCOLL
) -> dict[str, str]:
    """The variables that start the node, with its link limited to `rate` if given, and point a job at it."""
    key = directory / "key"
    key.touch(0o600)
    key.write_text(secrets.token_hex(32))
    limit = f"tc qdisc add dev br0 root tbf rate {shlex.quote(rate)} burst 128k latency 50ms && "
    serve = f"exec {shlex.quote(str(tiercoll))} aggregate --listen {NODE} {options} >/dev/null"
    return {
        "BESIDE": shlex.join(["sh", "-c", (limit if rate else "") + serve]),
        "TIERCOLL_SHARP": NODE,
        "TIERCOLL_SHARP_KEY_FILE": str(key),
    }


def traffic(outcome: Outcome) -> float:
    """The most that a host sent in a job with WIRE=1, start-up included, for each byte of its allreduces."""
    rows = json.loads((outcome.directory / "report.json").read_text())["rows"]
    reduced: int = sum(row["bytes"] for row in rows if row["collective"] == "allreduce")
    return max(map(int, re.findall(r"sent (\d+) bytes", outcome.stdout))) / reduced
