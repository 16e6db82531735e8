//! Why an algorithm stops early.

use crate::Signature;

/// Why a call did not complete.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A facility was refused, every rank knows it, and no input has changed: the call can be made again
    /// with another algorithm.
    #[error("a facility that the algorithm needs was refused")]
    Refused,
    /// A peer is in a different call.
    #[error("rank {peer} made a different call")]
    Mismatch {
        /// The peer's rank in the team.
        peer: usize,
        /// What this rank expected.
        ours: Signature,
        /// What the peer said.
        theirs: Signature,
    },
    /// An argument is wrong, so the call was not made. The text names it.
    #[error("{0}")]
    Invalid(String),
    /// A peer or a resource is gone. The text names it.
    #[error("{0}")]
    Failed(String),
}

/// The result of an algorithm or of one of its steps.
pub type Result<T = ()> = std::result::Result<T, Error>;
