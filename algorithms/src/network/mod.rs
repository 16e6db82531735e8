//! Algorithms for teams that span nodes.
//!
//! Each is written over a [`Group`] of ranks that talk through a [`Link`](crate::Link). Its `run` makes it the
//! network stage of a [`hierarchy`](crate::hierarchy), where the group is one leader from each node. Who talks
//! to whom is worked out in [`pattern`], which moves no data.

pub mod circulant;
pub mod direct;
pub mod dissemination;
pub mod double_tree;
pub mod gathered_fold;
pub mod hybrid;
pub mod knomial;
pub mod left_fold;
pub mod link_pair;
pub mod ordered;
pub mod pattern;
pub mod recursive_doubling;
pub mod recursive_multiplying;
pub mod recursive_splitting;
pub mod ring;
pub mod scatter_allgather;
pub mod sharp;

mod bruck;
mod group;
pub(crate) mod parcel;
mod stream;

pub use group::Group;
pub(crate) use group::Spare;

use crate::{Limits, Parameters, Shape};

/// The radix that a rule asks for, or else `default`.
fn radix(parameters: &Parameters, default: usize) -> usize {
    if parameters.radix == 0 { default } else { parameters.radix.max(2) as usize }
}

/// The limits of an algorithm that has none, on any team of several nodes.
fn unlimited(shape: &Shape) -> Option<Limits> {
    (shape.nodes > 1).then_some(Limits::NONE)
}
