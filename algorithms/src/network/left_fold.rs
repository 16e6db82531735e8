//! Reductions whose bits depend on nothing but the number of ranks: `((x₀ ∘ x₁) ∘ x₂) ∘ …`.
//!
//! Partial results stream from each rank to the next, and the last rank hands out the result. No schedule of this
//! order has fewer dependent operations than ranks, but a large vector's fragments overlap.

use super::pattern::Branch;
use super::stream::{self, Share};
use super::{Group, knomial, unlimited};
use crate::Collective::*;
use crate::hierarchy::apart;
use crate::{Call, Info, Parameters, Rank, Result};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "left_fold",
    summary: "Partial results stream from each rank to the next, whatever the layout.",
    collectives: &[Reduce, Allreduce, ReduceScatter, ReduceScatterBlock, Scan, Exscan],
    limits: unlimited,
};

/// Runs one rank's part.
pub async fn run(rank: &impl Rank, call: &Call<'_>, parameters: &Parameters) -> Result {
    apart(|| reduce(rank, call, parameters)).await
}

async fn reduce(rank: &impl Rank, call: &Call<'_>, parameters: &Parameters) -> Result {
    let group = &Group::of_ranks(rank, call, parameters);
    let (me, last, output) = (group.me, group.size - 1, call.output());
    let input = match call.collective {
        ReduceScatter | ReduceScatterBlock => call.send.joined(group.size).expect("the blocks are adjacent"),
        _ => call.input(),
    };
    let kept = match call.collective {
        Scan | Allreduce => Some(output),
        Reduce if me == call.root => Some(output),
        Exscan if me == 0 => Some(input),
        _ if me == last || call.collective == Exscan => Some(rank.scratch(input.len())?),
        _ => None,
    };
    let (previous, next) = (me.checked_sub(1), (me < last).then_some(me + 1));
    let children = previous.map(|previous| previous..me).into_iter().collect();
    let branch = &Branch { parent: next, children, ..Branch::alone(me) };
    stream::up(group, &[Share { branch, input, output: kept }]).await?;

    let result = kept.unwrap_or_default();
    match call.collective {
        Scan if me == 0 => rank.copy(output, input),
        Scan => {}
        Exscan => {
            group
                .exchange(next.map(|next| (next, result)), previous.map(|previous| (previous, output)))
                .await?
        }
        Allreduce => {
            knomial::run(rank, &Call::new(Bcast, last, call.element, output, output), parameters).await?
        }
        Reduce if call.root == last => {}
        Reduce => {
            group
                .exchange(
                    (me == last).then_some((call.root, result)),
                    (me == call.root).then_some((last, output)),
                )
                .await?
        }
        _ if me < last => group.exchange(None, [(last, output)]).await?,
        _ => {
            let mut rest = result;
            let blocks = (0..last).map(|place| {
                let block = rest.part(0, call.send.get(place).len());
                rest = rest.part(block.len(), usize::MAX);
                (place, block)
            });
            group.exchange(blocks, None).await?;
            rank.copy(output, rest);
        }
    }
    Ok(())
}
