//! The network stage is left to aggregation trees (Graham and others, 2016): SHARP switches, or our own nodes.
//!
//! A host sends its data once and receives the result once, and a small call takes one trip up and down.

use super::Group;
use crate::Collective::*;
use crate::hierarchy::staged::{self, Across};
use crate::hierarchy::{self, Leaders, apart, vector};
use crate::{Aggregation, Call, Info, Order, Parameters, Piece, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "sharp",
    summary: "Each node sends its data once up the aggregation trees of TIERCOLL_SHARP, and the result comes down.",
    collectives: &[Barrier, Bcast, Reduce, Allreduce, Allgather, ReduceScatter, ReduceScatterBlock],
    limits: |shape| hierarchy::limits(shape, Order::Any),
};

/// A tree drains between two batches of the hierarchy's pipeline, so they are long.
const FRAGMENTS: usize = 8;
/// Unless a rule says otherwise, a call has a second leader from this size. Each takes a group from the quota.
const SHARED: usize = 1 << 20;

/// How many lanes the call can use.
pub fn lanes(rank: &impl Rank, call: &Call, parameters: &Parameters) -> usize {
    let wanted = match parameters.leaders {
        _ if !matches!(call.collective, Bcast | Reduce | Allreduce) => 1,
        0 => 1 + usize::from(call.bytes >= SHARED),
        leaders => leaders as usize,
    };
    Leaders::fixed(rank, call, wanted).count
}

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let across = async |group: &Group<R>, vector::Part { root, input, output }| {
        let (give, take) = match call.collective {
            Bcast if group.me == root => (input, Span::EMPTY),
            Bcast => (Span::EMPTY, output),
            Reduce if group.me != root => (input, Span::EMPTY),
            _ => (input, output),
        };
        let (give, take) = (Piece::whole(give), Piece::whole(take));
        rank.aggregate(Aggregation { len: input.len(), root, give, take }).await
    };
    apart(async || match call.collective {
        Allgather => staged::allgather(rank, call, parameters, Across::Trees).await,
        ReduceScatter | ReduceScatterBlock => {
            staged::reduce_scatter(rank, call, parameters, Across::Trees).await
        }
        _ => {
            let leaders = Leaders::fixed(rank, call, lanes(rank, call, parameters).min(rank.lanes()));
            vector::run_with(rank, call, parameters, leaders, FRAGMENTS, across).await
        }
    })
    .await
}
