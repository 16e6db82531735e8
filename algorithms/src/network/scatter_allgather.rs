//! Van de Geijn's broadcast (Barnett and others, 1994): a k-nomial scatter, then an allgather round a ring.
//!
//! The ring leaves out the slices that a place already passed down the tree (Zhou and others, 2015), so every place
//! receives every byte exactly once, straight into the user's buffer.

use super::pattern::{Slices, even_cuts};
use super::{Group, radix, ring, unlimited};
use crate::Collective::*;
use crate::hierarchy::{apart, vector};
use crate::{Call, Info, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "scatter_allgather",
    summary: "The root scatters slices down a k-nomial tree, and the nodes pass them round a ring.",
    collectives: &[Bcast],
    limits: unlimited,
};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let across = async |group: &Group<R>, part: vector::Part| {
        bcast(group, radix(parameters, 8), part.root, part.output).await
    };
    apart(|| vector::run(rank, call, parameters, rank.placement().nodes(), across)).await
}

/// Copies the root's `buffer` to every other place's.
pub async fn bcast(group: &Group<'_, impl Rank>, radix: usize, root: usize, buffer: Span) -> Result {
    let slices = Slices::new(buffer, group.size, even_cuts(buffer.len(), 1, group.size));
    let branch = group.knomial(group.me, root, radix);
    let (ours, theirs) = (&branch.covers, group.knomial(group.ahead(1), root, radix).covers);

    group.exchange(None, branch.parent.map(|parent| (parent, slices.get(ours.start, ours.len())))).await?;
    let subtrees =
        branch.children.iter().rev().map(|child| (child.start, slices.get(child.start, child.len())));
    group.exchange(subtrees, None).await?;

    for step in 0..group.size - 1 {
        let outgoing = |place| (!theirs.contains(&place)).then(|| slices.get(place, 1));
        ring::pass(group, step, outgoing, |place| (!ours.contains(&place)).then(|| slices.get(place, 1)))
            .await?;
    }
    Ok(())
}
