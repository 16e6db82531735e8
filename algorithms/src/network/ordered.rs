//! Reductions that keep rank order on any layout and take elements of any size, in logarithmic time.
//!
//! Where a node's ranks are not consecutive, it has no partial result that a non-commutative operation could use.
//! So every rank takes part over the link, in the algorithms that keep the order of a group's places.

use super::{Group, knomial, radix, recursive_doubling, recursive_multiplying};
use crate::Collective::*;
use crate::hierarchy::apart;
use crate::{Call, Info, Limits, Order, Parameters, Rank, Result};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "ordered",
    summary: "All ranks reduce over the network in rank order, whatever the layout and the element's size.",
    collectives: &[Reduce, Allreduce, ReduceScatter, ReduceScatterBlock, Scan, Exscan],
    limits: |shape| (shape.nodes > 1).then_some(Limits { order: Order::Ranks, element: usize::MAX }),
};

/// Runs one rank's part.
pub async fn run(rank: &impl Rank, call: &Call<'_>, parameters: &Parameters) -> Result {
    apart(async || {
        let (group, radix) = (&Group::of_ranks(rank, call, parameters), radix(parameters, 2));
        let (input, output) = (call.input(), call.output());
        match call.collective {
            Reduce => knomial::reduce(group, radix, call.root, input, output).await,
            Allreduce => recursive_multiplying::allreduce(group, radix, input, output).await,
            Scan | Exscan => recursive_doubling::scan(group, call.collective == Scan, input, output).await,
            _ => {
                let input = call.send.joined(group.size).expect("the blocks are adjacent");
                let all = rank.scratch(input.len())?;
                recursive_multiplying::allreduce(group, radix, input, all).await?;
                let offset = (0..group.me).map(|place| call.send.get(place).len()).sum();
                rank.copy(output, all.part(offset, output.len()));
                Ok(())
            }
        }
    })
    .await
}
