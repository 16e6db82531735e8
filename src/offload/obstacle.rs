//! Why a team does without the trees.

use tiercoll_sharp::{Refusal, hardware};

use crate::Reason;

macro_rules! obstacles {
    ($($name:ident => $reason:literal,)*) => {
        /// The causes, each before those that it may bring about on other ranks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Obstacle {
            $($name,)*
        }

        const ALL: &[(Obstacle, Reason)] = &[$((Obstacle::$name, $reason),)*];
    };
}

obstacles! {
    Unset => "TIERCOLL_SHARP is not set",
    Unreachable => "an aggregation node is unreachable",
    Mixed => "the aggregation nodes do not all use the same transport",
    TooFew => "there are too few aggregation nodes for this many hosts",
    NoKey => "a rank could not read the key in TIERCOLL_SHARP_KEY_FILE",
    NoTransport => "a rank could not open the transport that the aggregation nodes use",
    Denied => "an aggregation node refused a rank's key, or is unreachable from its host",
    Groups => "the job's quota of groups on an aggregation node is exhausted",
    Operations => "the job's quota of outstanding operations on an aggregation node is exhausted",
    Memory => "the quota of memory on an aggregation node is exhausted",
    Request => "an aggregation node is of another version, or is named twice",
    Broken => "a trial call through the aggregation nodes failed",
    NoLibrary => "a rank could not load libsharp_coll",
    SwitchQuota => "the job's quota on the SHARP switches is exhausted",
    SwitchJob => "the SHARP fabric refused the job",
    Registration => "libsharp_coll could not register memory",
    SwitchTrial => "a trial call through the SHARP switches failed",
}

impl Obstacle {
    /// The report's words for it.
    pub fn reason(self) -> Reason {
        ALL[self as usize].1
    }

    /// A rank's outcome as a word to be ORed with the others'.
    pub fn word<T>(outcome: &Result<T, Self>) -> u64 {
        outcome.as_ref().map_or_else(|&obstacle| 1 << obstacle as u8, |_| 0)
    }

    /// The first obstacle in such a word.
    pub fn among(word: u64) -> Result<(), Self> {
        ALL.get(word.trailing_zeros() as usize).map_or(Ok(()), |&(obstacle, _)| Err(obstacle))
    }

    /// The obstacle, with its `details` in the log.
    pub fn because(self, details: impl std::fmt::Display) -> Self {
        tracing::info!(%details, "{}", self.reason());
        self
    }
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Groups => Self::Groups,
            Refusal::Operations => Self::Operations,
            Refusal::Memory => Self::Memory,
            Refusal::Request => Self::Request,
        }
    }
}

impl From<hardware::Refusal> for Obstacle {
    fn from(refusal: hardware::Refusal) -> Self {
        match refusal {
            hardware::Refusal::Library => Self::NoLibrary,
            hardware::Refusal::Quota => Self::SwitchQuota,
            hardware::Refusal::Job => Self::SwitchJob,
            hardware::Refusal::Registration => Self::Registration,
            hardware::Refusal::Trial => Self::SwitchTrial,
        }
    }
}
