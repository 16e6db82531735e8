//! The GPU path against the test doubles.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const WHEEL: &str = "venv/lib/python3.12/site-packages/nvidia/nccl/lib";

/// A machine whose loader finds the driver, and on which NCCL lies in `nccl`.
struct Machine(TempDir);

struct Outcome(bool, String);

impl Machine {
    fn new(nccl: &str) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        let double = std::env::current_exe().unwrap().with_file_name("libgpu_doubles.so");
        for folder in ["lib", nccl] {
            std::fs::create_dir_all(machine.path(folder)).unwrap();
        }
        std::fs::copy(double, machine.path("lib/libcuda.so.1")).unwrap();
        std::os::unix::fs::symlink(machine.path("lib/libcuda.so.1"), machine.path(nccl).join("libnccl.so.2"))
            .unwrap();
        machine
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, arguments: &str, variables: &[(&str, &str)]) -> Outcome {
        let output = Command::new(env!("CARGO_BIN_EXE_gpu-check"))
            .args(arguments.split(' '))
            .env_clear()
            .envs([("LD_LIBRARY_PATH", self.path("lib")), ("TMPDIR", self.path(""))])
            .envs([("TIERCOLL_GPU_THRESHOLD", "1k"), ("TIERCOLL_GPU_SEGMENT", "4k")])
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        Outcome(output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }
}

fn run(arguments: &str, variables: &[(&str, &str)]) -> Outcome {
    Machine::new("lib").run(arguments, variables)
}

impl Outcome {
    /// Checks that it passed, and which collectives went through NCCL and how many were staged.
    #[track_caller]
    fn ran(self, nccl: &str, staged: usize) -> Self {
        let with = |word: &str| {
            let rows =
                self.1.lines().filter_map(|line| line.strip_prefix("ran ")).filter(|row| row.contains(word));
            let mut names: Vec<&str> = rows.filter_map(|row| row.split(' ').next()).collect();
            names.dedup();
            names
        };
        assert!(self.0, "{}", self.1);
        assert_eq!((with(" nccl").join(" ").as_str(), with(" staged").len()), (nccl, staged), "{}", self.1);
        self
    }

    #[track_caller]
    fn said(self, words: &str, times: usize) -> Self {
        assert_eq!(self.1.matches(words).count(), times, "{}", self.1);
        self
    }
}

const ON_ONE_NODE: &str = "allgather allreduce alltoall bcast reduce reduce_scatter_block";

#[test]
fn one_node_uses_nccl_for_large_blocking_calls_and_stages_the_rest() {
    run("a:0,a:1,a:2 blocking", &[]).ran(ON_ONE_NODE, 16);
}

#[test]
fn all_types_and_operations_are_right_with_and_without_nccl() {
    run("a:0,a:1,a:2 types", &[]).ran("allreduce", 1);
    run("a:0,a:0 types", &[]).ran("", 1);
}

#[test]
fn nodes_reduce_with_nccl_and_then_over_the_network() {
    run("a:0,a:1,b:0,b:1 blocking", &[]).ran("allreduce", 16).said("ran allreduce nccl tcp", 1);
    for uneven in ["a:0,b:0,a:1,c:0,a:2", "a:0,b:0,a:1,b:1,a:2"] {
        run(&format!("{uneven} allreduce allreduce"), &[]).ran("allreduce", 0);
    }
}

#[test]
fn ranks_that_share_a_gpu_stage() {
    run("a:0,a:1,a:0 blocking", &[]).ran("", 16).said("without nccl: ranks share a GPU", 1);
}

#[test]
fn device_and_host_buffers_mix_even_within_a_rank() {
    run("a:0,a:none,b:idle,b:split blocking non-blocking", &[]).ran("", 16);
}

#[test]
fn a_team_of_one_rank_copies_on_the_device() {
    run("a:0 blocking non-blocking stream", &[]).ran("", 16);
    run("a:split blocking", &[]).ran("", 15);
}

#[test]
fn non_blocking_calls_stage_and_do_not_wait_for_the_agreement() {
    run("a:0,a:1 start-alone non-blocking", &[]).ran("", 16);
}

#[test]
fn calls_on_a_stream_follow_and_precede_its_other_work() {
    run("a:0,a:1,a:2 stream", &[]).ran(ON_ONE_NODE, 8);
    run("a:0,a:1,b:0 enqueue-alone stream", &[]).ran("", 12);
    run("a:0,a:1 communicator-on-stream", &[]).ran("allreduce", 0);
    run("a:0,b:0 communicator-on-stream", &[]).ran("", 1);
    run("a:0,b:0 start-then-enqueue", &[]).ran("", 1);
}

#[test]
fn a_stream_that_is_being_captured_is_refused_unless_nccl_has_the_call() {
    let capturing = [("DOUBLE_FAIL", "cuStreamIsCapturing:0")];
    run("a:0,a:1 allreduce-on-stream", &capturing).ran("allreduce", 0);
    run("a:0,b:0 allreduce-on-stream", &capturing).said("is being captured", 2);
}

#[test]
fn reproducible_reductions_and_rules_turn_nccl_off() {
    run("a:0,a:1 blocking", &[("TIERCOLL_REPRODUCIBLE", "1")]).ran("allgather alltoall bcast", 16);
    let ruled = run("a:0,a:1 allreduce", &[("TIERCOLL_RULES", "allreduce:cuda:@serial")]);
    ruled.ran("", 1).said("serial staged", 1).said("serial shm", 0);
    // There is no host to leave the call to.
    run("a:0,a:none allreduce", &[("TIERCOLL_RULES", "cuda:@host")]).ran("", 1);
}

#[test]
fn nccl_is_found_by_its_path_and_in_a_wheel() {
    let machine = Machine::new(WHEEL);
    let run = |variable, path: &str| {
        machine.run("a:0,a:1 allreduce", &[(variable, machine.path(path).to_str().unwrap())])
    };
    run("VIRTUAL_ENV", "venv").ran("allreduce", 0);
    for path in [WHEEL, &format!("{WHEEL}/.."), &format!("{WHEEL}/libnccl.so.2")] {
        run("NCCL_PATH", path).ran("allreduce", 0);
    }
    run("NCCL_PATH", "lib").ran("", 1).said("NCCL_PATH can name one", 1);
}

#[test]
fn nccl_that_cannot_start_on_one_rank_is_given_up_by_all() {
    run("a:0,a:1 allreduce allreduce", &[("DOUBLE_FAIL", "ncclCommInitRank:1")])
        .ran("", 1)
        .said("could not be started", 1);
}

#[test]
fn nccl_settings_that_are_meant_for_the_program_do_no_harm() {
    run("a:0,a:1 allreduce", &[("NCCL_COMM_BLOCKING", "0")]).ran("allreduce", 0);
    run("a:0,a:1 allreduce", &[("NCCL_COMM_ID", "127.0.0.1:1")]).ran("", 1).said("NCCL_COMM_ID is set", 1);
}

#[test]
fn a_fault_on_one_rank_is_an_error_on_all() {
    for (layout, function, words) in [
        ("a:0,a:1,a:2", "ncclGroupEnd:1", "ncclGroupEnd failed"),
        ("a:0,a:1,a:2", "ncclCommGetAsyncError:1", "NCCL failed"),
        ("a:0,a:1,b:0", "ncclGroupEnd:1", "ncclGroupEnd failed"),
        ("a:0,a:1,a:0", "cuMemHostAlloc:1", "CUDA_ERROR_OUT_OF_MEMORY"),
    ] {
        run(&format!("{layout} allreduce"), &[("DOUBLE_FAIL", function)]).said(words, 3);
    }
}

#[test]
fn a_rank_that_dies_does_not_leave_the_others_in_nccl() {
    run("a:0,a:1,a:2 allreduce", &[("DOUBLE_DIE", "ncclGroupEnd:1")]).said("has ended", 2);
    run("a:0,a:1 allreduce-on-stream", &[("DOUBLE_DIE", "ncclGroupEnd:1")]).said("has ended", 1);
}

#[test]
fn calls_that_differ_are_an_error_before_nccl_sees_them() {
    run("a:0,a:1 mismatch", &[]).said("calls differ", 2).said("allreduce of 20508 bytes", 2);
}

#[test]
fn a_reset_device_gets_new_streams_and_its_old_handles_are_left_alone() {
    run("a:0,a:1 allreduce reset allreduce", &[]).ran("allreduce", 1);
}

#[test]
fn cuda_may_be_loaded_after_the_team_was_made() {
    run("a:late,a:none blocking", &[("CUDA_VISIBLE_DEVICES", "0")]).ran("", 16);
}

#[test]
fn main_memory_needs_no_initialised_driver_and_no_driver_at_all() {
    run("a:idle,a:idle blocking", &[]).ran("", 0);
    run("a:none,a:none allreduce", &[("CUDA_VISIBLE_DEVICES", "0")]).ran("", 0);
}

#[test]
fn a_driver_that_is_too_old_is_served_only_on_a_promise() {
    let old = ("DOUBLE_VERSION", "11040");
    run("a:idle,a:none allreduce", &[old]).said("not a usable CUDA driver", 2);
    run("a:idle,a:none allreduce", &[old, ("TIERCOLL_HOST_BUFFERS_ONLY", "1")]).ran("", 0);
}
