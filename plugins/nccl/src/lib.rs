//! tiercoll as NCCL's network and collnet plugin.
//!
//! Each version's tables in [`tables`] are thin shells round one core. A net comm is a set of tags on one of the
//! engine's networks, and a collnet comm is a team.

pub mod abi;
mod calls;
mod collective;
mod connection;
mod device;
mod environment;
mod log;
mod requests;
pub mod tables;
mod transfer;
