//! The two-tree algorithm (Sanders, Speck and Träff, 2009).
//!
//! Half of the vector streams along each of two binary trees, and the inner places of one are leaves of the other.
//! So no place sends or receives more than the vector's size in either direction, and the depth is logarithmic.

use super::Group;
use super::pattern::Branch;
use super::stream::{self, Share};
use crate::Collective::*;
use crate::hierarchy::{self, apart, vector};
use crate::{Call, Info, Order, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "double_tree",
    summary: "Half of the vector streams along each of two binary trees that share no inner node.",
    collectives: &[Bcast, Reduce, Allreduce],
    limits: |shape| hierarchy::limits(shape, Order::Any),
};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let across = async |group: &Group<R>, part: vector::Part| {
        let trees = [false, true].map(|second| Branch::binary(group.me, part.root, group.size, second));
        let half = call.whole(part.input.len().div_ceil(2 * call.element) * call.element);
        let half = |vector: Span, tree: usize| vector.chunk(tree, half);
        if call.collective != Bcast {
            let keeps = call.collective == Allreduce || group.me == part.root;
            let output = |tree| keeps.then(|| half(part.output, tree));
            let share =
                |tree| Share { branch: &trees[tree], input: half(part.input, tree), output: output(tree) };
            stream::up(group, &[share(0), share(1)]).await?;
        }
        if call.collective != Reduce {
            stream::down(group, &[0, 1].map(|tree| (&trees[tree], half(part.output, tree)))).await?;
        }
        Ok(())
    };
    // Enough fragments to keep the trees full for most of each batch.
    let fragments = 8 * rank.placement().nodes().ilog2() as usize;
    apart(|| vector::run(rank, call, parameters, fragments, across)).await
}
