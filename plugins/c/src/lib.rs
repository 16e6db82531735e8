//! tiercoll's C interface. `include/tiercoll.h` is generated from it, comments included.
//!
//! - A function that can fail wraps its body in `status::guard`, which keeps the message for
//!   `tiercoll_last_error`, and reaches its pointers through `status::given`, `status::lent` and `status::Out`.
//! - A handle is a boxed Rust value. Freeing takes the handle's address, and clears it.
//! - Enumerations arrive as integers, since a C caller may pass any value.
//! - Every entry point is `extern "C"`, so a panic ends the process with its message and never unwinds into C.

#![expect(non_camel_case_types, reason = "the types have their names in C")]

mod collectives;
mod front;
#[cfg(test)]
mod header;
mod operations;
mod requests;
mod status;
mod symmetric;
mod teams;
mod types;
