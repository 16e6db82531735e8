//! Recursive multiplying (Ruefenacht, Bull and Booth, 2017): recursive doubling in any radix, for small vectors.
//!
//! In each round a few places swap their whole partial results and each folds them in the order of the places. So
//! all hold the same bits, and a partial result always covers a run of places.

use std::iter::{empty, once};

use super::pattern::Factors;
use super::{Group, radix};
use crate::Collective::*;
use crate::hierarchy::{self, apart, switches, vector};
use crate::{Call, Info, Order, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "recursive_multiplying",
    summary: "In each round sets of up to `radix` nodes swap and reduce their whole vectors.",
    collectives: &[Allreduce],
    limits: |shape| hierarchy::limits(shape, Order::Ranks),
};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let radix = radix(parameters, 2);
    let across = async |group: &Group<R>, part| {
        let among = async |group: &Group<R>, part: vector::Part| {
            allreduce(group, radix, part.input, part.output).await
        };
        switches::allreduce(group, radix, part, among).await
    };
    apart(|| vector::run(rank, call, parameters, 1, across)).await
}

/// Reduces every place's `input` into every place's `output`.
pub async fn allreduce(group: &Group<'_, impl Rank>, radix: usize, input: Span, output: Span) -> Result {
    let factors = Factors::new(group.me, group.size, radix);
    with_idle_places(group, factors, input, output, async |mut partial| {
        for round in factors.rounds() {
            let sends = round.others().map(|(_, place)| (place, partial));
            group.combine(sends, round.places(), partial, output).await?;
            partial = output;
        }
        Ok(())
    })
    .await
}

/// Runs an allreduce among the places that take part in `factors`, from the operand that it is given to `output`.
/// The others hand their inputs to their stand-ins first, and get the result from them last.
pub(super) async fn with_idle_places(
    group: &Group<'_, impl Rank>,
    factors: Factors,
    input: Span,
    output: Span,
    allreduce: impl AsyncFnOnce(Span) -> Result,
) -> Result {
    if let Some(stand_in) = factors.stand_in() {
        group.combine(once((stand_in, input)), empty(), Span::EMPTY, Span::EMPTY).await?;
    } else if let Some(ward) = factors.ward() {
        group.combine(empty(), [group.me, ward].into_iter(), input, output).await?;
    }
    if factors.stand_in().is_none() {
        allreduce(if factors.ward().is_some() { output } else { input }).await?;
    }
    let result = |place| (place, output);
    group.exchange(factors.ward().map(result), factors.stand_in().map(result)).await
}
