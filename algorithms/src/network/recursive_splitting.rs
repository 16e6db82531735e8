//! Rabenseifner's allreduce (2004) in any radix: a k-nomial reduce-scatter, then its mirror image as an allgather.
//!
//! In each round a few places that hold the same range of the vector split it, and each reduces one share. Neighbours
//! meet first, so the largest messages go the shortest way and operands stay in the order of the places. Every
//! element is reduced at one place only. All but the fragments being reduced move straight between the user's buffers.

use smallvec::SmallVec;

use super::pattern::{Factors, Round, even_cuts};
use super::recursive_multiplying::with_idle_places;
use super::{Group, radix};
use crate::Collective::*;
use crate::hierarchy::{self, apart, vector};
use crate::{Call, Info, Order, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "recursive_splitting",
    summary: "Sets of up to `radix` nodes split the vector ever further to reduce it, then gather it again.",
    collectives: &[Allreduce],
    limits: |shape| hierarchy::limits(shape, Order::Ranks),
};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let across = async |group: &Group<R>, part: vector::Part| {
        allreduce(group, radix(parameters, 4), call.element, part.input, part.output).await
    };
    apart(|| vector::run(rank, call, parameters, rank.placement().nodes(), across)).await
}

/// Reduces every place's `input` into every place's `output`.
pub async fn allreduce(
    group: &Group<'_, impl Rank>,
    radix: usize,
    element: usize,
    input: Span,
    output: Span,
) -> Result {
    let factors = Factors::new(group.me, group.size, radix);
    let share = |range: Span, round: Round, position: usize| {
        let cuts = even_cuts(range.len(), element, round.size);
        range.part(cuts(position), cuts(position + 1) - cuts(position))
    };
    with_idle_places(group, factors, input, output, async |mut partial| {
        let (mut range, mut splits) = (output, SmallVec::<[(Round, Span); 4]>::new());
        for round in factors.rounds() {
            splits.push((round, range));
            range = share(range, round, round.position);
            let sends = round.others().map(|(position, place)| (place, share(partial, round, position)));
            group.combine(sends, round.places(), share(partial, round, round.position), range).await?;
            partial = range;
        }
        while let Some((round, whole)) = splits.pop() {
            let receives = round.others().map(|(position, place)| (place, share(whole, round, position)));
            group.exchange(round.others().map(|(_, place)| (place, range)), receives).await?;
            range = whole;
        }
        Ok(())
    })
    .await
}
