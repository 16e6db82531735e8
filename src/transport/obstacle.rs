//! Why a process has no network of some transport.

use std::{fmt, io};

use crate::Reason;

/// The kinds of cause. Ranks tell each other the number.
#[derive(Clone, Copy, Debug)]
#[allow(dead_code, reason = "which can happen depends on the verbs feature")]
pub(super) enum Obstacle {
    NoInterface,
    NoSocket,
    NotBuilt,
    NoLibrary,
    NoDevice,
    NoPath,
    LockedMemory,
    NoResources,
}

/// The report's words for each, in their order.
pub(super) const OBSTACLES: [Reason; 8] = [
    "a rank has no network interface that TIERCOLL_TCP_INTERFACES names",
    "a rank could not open a listening socket",
    "a rank's tiercoll was built without the verbs feature",
    "a rank could not load libibverbs",
    "a rank has no active RDMA port, or not the one that was asked for",
    "a rank's RDMA port lacks the GID or the partition that was asked for",
    "a rank's limit on locked memory (ulimit -l) is too low",
    "a rank's RDMA device refused it a queue",
];

impl Obstacle {
    pub fn because(self, details: impl fmt::Display) -> Refusal {
        Refusal { obstacle: self, details: details.to_string() }
    }
}

/// Why a [`Network`](super::Network) could not be opened.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{details}")]
pub struct Refusal {
    pub(super) obstacle: Obstacle,
    details: String,
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Obstacle::NoInterface } else { Obstacle::NoSocket }
            .because(error)
    }
}
