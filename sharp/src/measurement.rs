//! Which sizes the trees win, from a few timed calls.

use std::ops::RangeInclusive;

/// The trees must take no more than this part of the hosts' own time, so that noise does not decide.
const MARGIN: f64 = 0.9;

/// The nanoseconds of a small and of a large allreduce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// Of [`Measurement::SMALL`] bytes.
    pub small: u64,
    /// Of [`Measurement::LARGE`] bytes.
    pub large: u64,
}

impl Times {
    fn latency(self) -> f64 {
        self.small as f64
    }

    fn per_byte(self) -> f64 {
        self.large.saturating_sub(self.small) as f64 / Measurement::LARGE as f64
    }
}

/// The trees against the hosts' own links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Measurement {
    /// How many hosts took part.
    pub hosts: usize,
    /// Through the trees.
    pub trees: Times,
    /// With the algorithms that the rules choose otherwise.
    pub own: Times,
}

impl Measurement {
    /// The size that shows latency.
    pub const SMALL: usize = 8;
    /// The size that shows bandwidth.
    pub const LARGE: usize = 512 << 10;

    /// The sizes of allreduce that the trees win on `hosts` hosts, which are no more than were measured.
    ///
    /// With fewer hosts the trees are taken to be no faster, while the hosts' own algorithms need fewer rounds and
    /// send less.
    pub fn winning(&self, hosts: usize) -> Option<RangeInclusive<usize>> {
        let (rounds, sent) = (|hosts: usize| (hosts as f64).log2(), |hosts: usize| 1.0 - 1.0 / hosts as f64);
        let latency = self.own.latency() * rounds(hosts) / rounds(self.hosts);
        let per_byte = self.own.per_byte() * sent(hosts) / sent(self.hosts);
        // What the trees gain on a call, and on each of its bytes.
        let (call, byte) =
            (MARGIN * latency - self.trees.latency(), MARGIN * per_byte - self.trees.per_byte());
        let even = (call / byte).abs() as usize;
        match (call > 0.0, byte > 0.0) {
            (true, true) => Some(0..=usize::MAX),
            (true, false) => Some(0..=even),
            (false, true) => Some(even.max(1)..=usize::MAX),
            (false, false) => None,
        }
    }
}
