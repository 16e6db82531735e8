//! Calls between two members that are a single post, so that a caller can tell whether they would wait.

use super::pair::Part;
use super::swap;
use crate::Algorithm::{Pair, Swap};
use crate::{Call, Plan, SLOT};

impl Plan {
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
