//! What a caller may leave out around some plans.

use super::pair::Part;
use super::{fetching, swap};
use crate::Algorithm::{Fetching, Packed, Pair, SingleCopy, Swap};
use crate::{Call, Plan, SLOT};

impl Plan {
    /// Whether `member` may give this all-to-all in place, with no copy of its input.
    #[inline]
    pub fn exchanges_in_place(&self, call: &Call, member: usize, members: usize) -> bool {
        match self.algorithm {
            Pair | Swap | Packed | SingleCopy => true,
            Fetching => fetching::swaps(call, member, members, &self.parameters),
            _ => false,
        }
    }

    /// What `member` does in the call's first step, if that is all its part and its data goes one way only.
    #[inline]
    pub fn only_step(&self, call: &Call, member: usize) -> Option<OneWay> {
        let longest = match self.algorithm {
            Pair => SLOT,
            Swap if call.collective.compares_pairs() => swap::longest_posted(&self.parameters),
            _ => return None,
        };
        match Part::new(call, member) {
            Part { gives: true, takes: false, from, .. } if from.len() <= longest => Some(OneWay::Posts),
            Part { gives: false, takes: true, to, .. } if to.len() <= longest => Some(OneWay::Reads),
            _ => None,
        }
    }
}

/// The whole part of one of two members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OneWay {
    /// It posts once.
    Posts,
    /// It reads one post of the other's.
    Reads,
}
