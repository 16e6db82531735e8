//! Who sends what to whom: tiercoll's collective algorithms and the traits that they run on.
//!
//! An algorithm is an `async fn` over a [`Rank`], which the engine and the simulator both implement.
//! This crate does no I/O, reads no clock and never touches a payload: it only names [`Span`]s.

#![forbid(unsafe_code)]
// A call's future is polled by one thread at a time, and the engine answers for moving it.
#![allow(async_fn_in_trait)]

mod call;
mod error;
mod in_place;
mod offload;
mod placement;
mod rank;
mod registry;
mod span;
mod tree;

pub mod conformance;
pub mod hierarchy;
pub mod network;
pub mod node;
pub mod simulator;

pub use call::{Call, Collective, Signature};
pub use error::{Error, Result};
pub use offload::{Aggregation, Offload, Piece};
pub use placement::{Location, Placement, Shape};
pub use rank::{Board, Link, Memory, Rank, SLOT, Step, UNCOUNTED, WINDOW};
pub use registry::{Algorithm, Info, Limits, Order, Parameters, Plan, Within, at_once};
pub use span::{Blocks, Span};
pub use tree::{Relatives, Tree};
