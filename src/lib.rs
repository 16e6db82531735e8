//! Hierarchical collectives: shared memory within a node, and a network between nodes.
//!
//! This crate is the engine under tiercoll's plugins. A process makes one [`Context`], groups of processes
//! join into a [`Team`], and each call goes from a rule to a plan, an algorithm and a transport.

mod api;
mod context;
mod executor;
mod reduction;
mod scratch;
mod team;
#[cfg(test)]
mod testing;
mod wait;

pub mod bootstrap;
pub mod gpu;
pub mod offload;
pub mod report;
pub mod rules;
pub mod settings;
pub mod shm;
pub mod status;
pub mod symmetric;
pub mod text;
pub mod topology;
pub mod transport;

pub use api::{Buffer, Signals, Window};
pub use api::{Communicator, IntoOperator, Layout, Number, OnStream, Persistent, Request, Scope, UserOp};
pub use api::{call, elements, raw, scope};
pub use bootstrap::UniqueId;
pub use context::{Context, Host};
pub use reduction::{Combine, Reduction};
pub use report::Reason;
pub use rules::Query;
pub use settings::Settings;
pub use symmetric::{Comparison, Update};
pub use team::{Bootstrap, Operation, Team};
pub use tiercoll_algorithms::{Algorithm, Blocks, Call, Collective, Error, Plan, Result, Signature, Span};
pub use tiercoll_kernels::{Element, Kernel, Op};
