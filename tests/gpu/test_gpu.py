"""GPU buffers under MPI and the bundle, both on the test doubles, and NCCL's plugin in the RDMA guest."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from bed import build
from bed.layouts import OneHost, VirtualNodes, per_rank

HERE = Path(__file__).parent
RELEASE = build.TIERCOLL.parent


@pytest.fixture
def doubles(tmp_path):
    """The variables with which programs find the doubles, and send even small calls through them."""
    shutil.copy(RELEASE / "libgpu_doubles.so", tmp_path / "libcuda.so.1")
    (tmp_path / "libnccl.so.2").symlink_to("libcuda.so.1")
    places = dict.fromkeys(["LD_LIBRARY_PATH", "NCCL_PATH", "TMPDIR"], str(tmp_path))
    return places | {"TIERCOLL_GPU_THRESHOLD": "1k", "TIERCOLL_GPU_SEGMENT": "4k"}


@pytest.mark.parametrize(
    ("layout", "transport"), [(OneHost(3), "nccl"), (VirtualNodes("aab"), "host")], ids=str
)
def test_mpi_calls_on_device_buffers(bed, doubles, layout, transport):
    program = build.build("ompi4", [HERE / "device_buffers.c"])
    report = bed.run([program], layout, env=doubles).was_healthy().report
    report.assert_served(["allreduce", "alltoall"], "staged")
    assert [(row.transport, row.calls) for row in report.served if row.algorithm == "nccl"] == [
        (transport, 1)
    ]


def test_a_rule_leaves_a_team_with_cuda_to_the_host(bed, doubles, tmp_path):
    loaded = per_rank("LD_PRELOAD", ["", str(tmp_path / "libcuda.so.1")])
    env = doubles | {"TIERCOLL_RULES": "cuda:@host"}
    outcome = bed.scenarios("placement", OneHost(4), env=env, wrapper=loaded)
    outcome.report.assert_all_left("leaves GPU buffers to the host")


def test_the_bundle_is_small_and_its_script_passes_only_if_our_code_ran(doubles, tmp_path):
    archive = tmp_path / "bundle.tar.gz"
    subprocess.run([HERE / "bundle/pack", RELEASE, archive], check=True)
    with tarfile.open(archive) as files:
        assert sum(file.size for file in files) < 50 << 20
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    command = [sys.executable, tmp_path / "tiercoll-gpu-bundle/check.py", "--only=buffers", "--gpus=2"]
    for variables, passed in [({}, 6), ({"DOUBLE_FAIL": "ncclCommInitRank:1"}, 4)]:
        ended = subprocess.run(command, env=doubles | variables, capture_output=True, text=True, check=False)
        assert f"{passed} of 6 checks passed" in ended.stdout, ended.stdout + ended.stderr
        assert (ended.returncode == 0) == (passed == 6)


def test_nccl_finds_the_plugin_by_both_names_and_it_needs_no_vendor_library():
    for name in ["libnccl-net-tiercoll.so", "libnccl-net.so"]:
        dynamic = subprocess.check_output(["readelf", "-d", RELEASE / "nccl" / name], text=True)
        assert "NODELETE" in dynamic
        assert not re.search("libcuda|libnccl|libibverbs", dynamic)


@pytest.mark.full
def test_the_plugin_keeps_the_contract_over_rdma():
    program = build.rdma_tests()["contract"]
    ended = subprocess.run(
        [build.ROOT / "tests/bed/rdma-guest", program, "--test-threads", "1", "--color", "never"],
        env={"LIMIT_S": "600"} | os.environ,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    assert ended.returncode == 0, ended.stdout
    assert "test rdma::" in ended.stdout
