//! Test doubles of the CUDA driver and of NCCL, in one library that tests give both names.
//!
//! They are strict where the real ones punish only now and then: the processor cannot touch device memory, a
//! stream does its work late and on another thread, and a call with no context or with a dead handle aborts.
//!
//! `DOUBLE_FAIL=function:device` makes a function fail on one device, and `DOUBLE_DIE` ends the process there.

#![allow(non_snake_case)]

mod driver;
mod memory;
mod nccl;
mod stream;

/// Whether the test wants `function` to fail on `device`.
fn fails(function: &str, device: usize) -> bool {
    let names = |variable| std::env::var(variable).is_ok_and(|it| it == format!("{function}:{device}"));
    if names("DOUBLE_DIE") {
        // SAFETY: it ends the process.
        unsafe { libc::_exit(9) }
    }
    names("DOUBLE_FAIL")
}
