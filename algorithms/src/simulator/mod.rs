//! Runs the real algorithms on a described machine, with no threads and no payloads.
//!
//! Memory holds descriptions of bytes ("the sum of ranks 0 to 3, from offset 64"), so a call costs the same
//! whatever its size, and every result is checked for its contributions and their order. The traits are
//! implemented as strictly as their comments allow: whatever the engine could get wrong is a [`Failure`] here.
//!
//! ```
//! use tiercoll_algorithms::simulator::{Case, Machine, check};
//! use tiercoll_algorithms::{Algorithm, Collective, Plan};
//!
//! let plan = Plan { algorithm: Algorithm::Flat, parameters: Default::default() };
//! let case = Case { element: 8, ..Case::new(Collective::Allreduce, 1000) };
//! assert_eq!(check(&Machine::blocked(&[4]), &plan, &case).unwrap().rounds, 1);
//! ```

mod agenda;
mod board;
mod case;
mod check;
mod content;
mod costs;
mod link;
mod machine;
mod mappings;
mod memory;
mod offload;
mod world;

pub use agenda::Schedule;
pub use case::Case;
pub use check::{check, check_calls, check_with, check_with_servers, run};
pub use costs::{Costs, Level};
pub use link::Transfer;
pub use machine::Machine;
pub use world::Simulated;

use crate::Error;

/// What a simulation took.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    /// Simulated seconds until the last rank was done. It means something only under [`Schedule::Timed`].
    pub time: f64,
    /// The longest chain of posts and messages in which each was received before the next was sent.
    pub rounds: usize,
    /// The messages between nodes.
    pub messages: u64,
    /// The bytes in those messages.
    pub network_bytes: u64,
    /// The part of those bytes that went from one switch to another.
    pub switch_bytes: u64,
    /// The cache lines that went from one rank to another on the same node.
    pub lines: u64,
    /// The most scratch memory that one rank took in one call.
    pub scratch: usize,
    /// The calls that all ranks gave up with [`Error::Refused`].
    pub refused: usize,
    /// A digest of the order of every reduction's operands, which no schedule may change.
    pub digest: u64,
}

/// Why a simulation stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The plan does not declare that it can serve the case on this machine.
    #[error("{0}")]
    Unsuitable(String),
    /// A rank broke a rule of the traits.
    #[error("rank {rank} {what}")]
    Misuse {
        /// Who did.
        rank: usize,
        /// What it did.
        what: String,
    },
    /// A rank's call returned an error.
    #[error("rank {rank} failed: {error}")]
    Error {
        /// Whose call.
        rank: usize,
        /// What it returned.
        error: Error,
    },
    /// A rank's result is not what the collective defines.
    #[error("rank {rank} has a wrong result: {what}")]
    Wrong {
        /// Whose result.
        rank: usize,
        /// What is wrong with it.
        what: String,
    },
    /// No rank can go on. The text says who waits for whom.
    #[error("deadlock: {0}")]
    Deadlock(String),
    /// A rank's buffer would not fit the simulator's addresses.
    #[error("a buffer of 1 TiB or more cannot be simulated")]
    TooLarge,
    /// The simulation went past [`Machine::budget`].
    #[error("the simulation takes more than {0} operations")]
    TooLong(u64),
}

/// Spreads the bits of `value` over a word, for digests and seeded choices.
fn mix(value: u64) -> u64 {
    fastrand::Rng::with_seed(value).u64(..)
}
