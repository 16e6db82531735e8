//! A [left fold](super::left_fold) of small vectors in logarithmically many hops: one rank gathers all operands and
//! reduces them in rank order.

use super::{hybrid, knomial};
use crate::Collective::*;
use crate::hierarchy::apart;
use crate::{Blocks, Call, Info, Parameters, Rank, Result};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "gathered_fold",
    summary: "One rank gathers all operands and reduces them in rank order, whatever the layout.",
    collectives: &[Reduce, Allreduce],
    limits: hybrid::INFO.limits,
};

/// Runs one rank's part.
pub async fn run(rank: &impl Rank, call: &Call<'_>, parameters: &Parameters) -> Result {
    apart(async || {
        let (ranks, output, folds) = (rank.placement().ranks(), call.output(), rank.rank() == call.root);
        let operands =
            Blocks::Even(rank.scratch(if folds { ranks * call.bytes } else { 0 })?.part(0, call.bytes));
        hybrid::run(rank, &Call { collective: Gather, element: 1, recv: operands, ..*call }, parameters)
            .await?;
        if folds {
            rank.copy(output, operands.get(0));
            (1..ranks).for_each(|peer| rank.reduce(output, output, operands.get(peer)));
        }
        if call.collective == Allreduce {
            knomial::run(rank, &Call::new(Bcast, call.root, call.element, output, output), parameters)
                .await?;
        }
        Ok(())
    })
    .await
}
