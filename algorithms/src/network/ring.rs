//! The ring (Patarasuk and Yuan, 2009): slices move from each place to the next, once round.
//!
//! Every place sends and receives the least that it can, talks to two neighbours only, and the ring crosses each
//! switch's uplink once in each direction. It takes a step for each place, so it suits large vectors. A slice is
//! reduced along one path, so all places get the same bits.

use std::iter::once;

use super::Group;
use super::pattern::{Slices, even_cuts};
use crate::Collective::*;
use crate::hierarchy::{self, apart, blocks, vector};
use crate::{Call, Info, Order, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "ring",
    summary: "Slices or blocks move once round a ring of the nodes.",
    collectives: &[Allreduce, Allgather, Allgatherv, ReduceScatter, ReduceScatterBlock],
    limits: |shape| hierarchy::limits(shape, Order::Any),
};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let across = async |group: &Group<R>, part: vector::Part| {
        allreduce(group, call.element, part.input, part.output).await
    };
    apart(async || match call.collective {
        Allreduce => vector::run(rank, call, parameters, rank.placement().nodes(), across).await,
        Allgather | Allgatherv => blocks::allgather(rank, call, parameters).await,
        _ => blocks::reduce_scatter(rank, call, parameters).await,
    })
    .await
}

/// Reduces every place's `input` into every place's `output`.
pub async fn allreduce(group: &Group<'_, impl Rank>, element: usize, input: Span, output: Span) -> Result {
    let cuts = even_cuts(input.len(), element, group.size);
    let slice = |vector: Span, place: usize| Slices::new(vector, group.size, cuts).get(place, 1);
    for step in 1..group.size {
        let partial = slice(if step == 1 { input } else { output }, group.behind(step));
        let next = group.behind(step + 1);
        add(group, partial, slice(input, next), slice(output, next)).await?;
    }
    let result = |place| Some(slice(output, place));
    for step in 0..group.size - 1 {
        pass(group, step, result, result).await?;
    }
    Ok(())
}

/// One step of a reduce-scatter: sends `partial` on, and sets `to` to what arrives reduced with `own`.
/// In step `s`, from 1, `partial` is for the place `s` behind this one, and `own` for the one before that.
pub async fn add(group: &Group<'_, impl Rank>, partial: Span, own: Span, to: Span) -> Result {
    group.combine(once((group.ahead(1), partial)), [group.behind(1), group.me].into_iter(), own, to).await
}

/// One step of an allgather, from 0: sends on the pieces of the place `step` behind, and receives those of the one
/// before that.
pub async fn pass<Pieces: IntoIterator<Item = Span>, Others: IntoIterator<Item = Span>>(
    group: &Group<'_, impl Rank>,
    step: usize,
    outgoing: impl Fn(usize) -> Pieces,
    incoming: impl Fn(usize) -> Others,
) -> Result {
    let sends = outgoing(group.behind(step)).into_iter().map(|piece| (group.ahead(1), piece));
    let receives = incoming(group.behind(step + 1)).into_iter().map(|piece| (group.behind(1), piece));
    group.exchange(sends, receives).await
}
