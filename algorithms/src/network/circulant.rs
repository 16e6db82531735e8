//! Träff's reduce-scatter and allgather on a circulant graph ("Optimal, non-pipelined reduce-scatter and allreduce
//! algorithms", 2024).
//!
//! Each place holds partial results for the places from itself on. In each round it hands the far half of them,
//! rounded down, to the first place that they are for. That takes ⌈log₂ n⌉ rounds and moves n - 1 slices for any n,
//! both the least possible. The allgather runs the same rounds backwards.

use std::iter::successors;

use super::Group;
use super::pattern::{Slices, even_cuts};
use crate::Collective::*;
use crate::hierarchy::{self, apart, staged, vector};
use crate::{Call, Info, Order, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "circulant",
    summary: "Nodes pass slices over halving or doubling distances, wasting nothing at any node count.",
    collectives: &[Allreduce, Allgather, Allgatherv, ReduceScatter, ReduceScatterBlock],
    limits: |shape| hierarchy::limits(shape, Order::Any),
};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let across = async |group: &Group<R>, part: vector::Part| {
        let cuts = even_cuts(part.input.len(), call.element, group.size);
        let [input, output] = [part.input, part.output].map(|vector| Slices::new(vector, group.size, cuts));
        reduce_scatter(group, &input, &output, output.get(group.me, 1)).await?;
        allgather(group, &output).await
    };
    apart(async || match call.collective {
        Allreduce => vector::run(rank, call, parameters, rank.placement().nodes(), across).await,
        Allgather | Allgatherv => staged::allgather(rank, call, parameters, staged::Across::Circulant).await,
        _ => staged::reduce_scatter(rank, call, parameters, staged::Across::Circulant).await,
    })
    .await
}

/// Reduces this place's slice of all `input`s into `result`. `work` holds the near half of the slices meanwhile,
/// unless there are only two. Either all slices start at place 0, or `work` starts at each place itself, and then
/// `input` does so too, or at place 0, alike everywhere.
pub async fn reduce_scatter<F: Fn(usize) -> usize>(
    group: &Group<'_, impl Rank>,
    input: &Slices<F>,
    work: &Slices<F>,
    result: Span,
) -> Result {
    if group.size % 2 == 1 {
        let middle = group.ahead(group.size / 2);
        group.rank.copy(work.get(middle, 1), input.get(middle, 1));
    }
    let (mut held, mut partials) = (group.size, input);
    while held > 1 {
        let (kept, given) = (held.div_ceil(2), held / 2);
        let (next, previous) = (group.ahead(kept), group.behind(kept));
        let (mut outgoing, mut incoming) = (partials.runs(next, given), partials.runs(group.me, given));
        while let runs @ ((Some(_), _) | (_, Some(_))) = (outgoing.next(), incoming.next()) {
            let send = runs.0.map(|(place, len)| (next, partials.get(place, len)));
            let operands = runs.1.into_iter().flat_map(|_| [group.me, previous]);
            let (place, len) = runs.1.unwrap_or((group.me, 0));
            let to = if kept == 1 { result } else { work.get(place, len) };
            group.combine(send.into_iter(), operands, partials.get(place, len), to).await?;
        }
        (held, partials) = (kept, work);
    }
    Ok(())
}

/// Fills in the other places' slices. These start at place 0 everywhere, or at each place itself.
pub async fn allgather(group: &Group<'_, impl Rank>, slices: &Slices<impl Fn(usize) -> usize>) -> Result {
    let rounds = group.size.next_power_of_two().ilog2();
    let halvings = successors(Some(1 << rounds), |parts| Some(parts / 2)).take(rounds as usize);
    for parts in halvings {
        let held = group.size.div_ceil(parts);
        let missing = group.size.div_ceil(parts / 2) - held;
        let messages =
            |peer, first| slices.runs(first, missing).map(move |(place, len)| (peer, slices.get(place, len)));
        group
            .exchange(messages(group.behind(held), group.me), messages(group.ahead(held), group.ahead(held)))
            .await?;
    }
    Ok(())
}
