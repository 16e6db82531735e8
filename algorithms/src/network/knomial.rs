//! Broadcast and reduction along a k-nomial tree, in fragments, with no staging copy.
//!
//! The tree has the fewest hops for its radix and enters each switch once; see [`Branch::climb`] for why it keeps
//! operands in order. The root sends, or receives, the whole vector once for each child, so it suits small vectors
//! and few nodes.
//!
//! [`Branch::climb`]: super::pattern::Branch::climb

use super::stream::{self, Share};
use super::{Group, radix};
use crate::Collective::*;
use crate::hierarchy::{self, apart, vector};
use crate::{Call, Info, Order, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "knomial",
    summary: "Data streams down or up a k-nomial tree of the nodes that enters each switch once.",
    collectives: &[Bcast, Reduce],
    limits: |shape| hierarchy::limits(shape, Order::Ranks),
};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let radix = radix(parameters, 4);
    let across = async |group: &Group<R>, part: vector::Part| match call.collective {
        Bcast => bcast(group, radix, part.root, part.output).await,
        _ => reduce(group, radix, part.root, part.input, part.output).await,
    };
    let fragments = rank.placement().nodes().ilog2() as usize;
    apart(|| vector::run(rank, call, parameters, fragments, across)).await
}

/// Copies the root's `buffer` to every other place's.
pub async fn bcast(group: &Group<'_, impl Rank>, radix: usize, root: usize, buffer: Span) -> Result {
    stream::down(group, &[(&group.knomial(group.me, root, radix), buffer)]).await
}

/// Reduces every place's `input` into the root's `output`.
pub async fn reduce(
    group: &Group<'_, impl Rank>,
    radix: usize,
    root: usize,
    input: Span,
    output: Span,
) -> Result {
    let branch = &group.knomial(group.me, root, radix);
    stream::up(group, &[Share { branch, input, output: (group.me == root).then_some(output) }]).await
}
