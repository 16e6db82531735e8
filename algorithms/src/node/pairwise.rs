//! Every post has one reader, so only the two of them need to know its size.
//!
//! Step `round * (members - 1) + distance - 1` carries chunk `round` of each member's block for the member
//! `distance` after it. Members skip the steps at which they have nothing, but always post a block's first
//! chunk, even an empty one: that is what lets each pair compare its sizes.

use super::{AHEAD, keep, on_one_node};
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, SLOT, Span, UNCOUNTED};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "pairwise",
    summary: "Each block streams to its one reader, the members taking turns by distance.",
    collectives: &[Scatter, Scatterv, Alltoall, Alltoallv, Alltoallw],
    limits: |shape| on_one_node(shape, Order::LeftFold, 1),
};

/// Runs one member's part.
#[inline]
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, rooted) = (board.member(), call.collective.is_rooted());
    let outgoing = |to| (!rooted || me == call.root).then(|| call.send.get(to));
    let incoming =
        |from| if rooted { (from == call.root).then(|| call.output()) } else { Some(call.recv.get(from)) };
    exchange(board, call, outgoing, incoming).await
}

/// Sends `outgoing(member)` to each member and receives `incoming(member)` from each, itself included.
/// The two ends of a pair must agree on whether it has a block.
#[inline]
pub async fn exchange(
    board: &impl Board,
    call: &Call<'_>,
    outgoing: impl Fn(usize) -> Option<Span>,
    incoming: impl Fn(usize) -> Option<Span>,
) -> Result {
    let (me, members) = (board.member(), board.members());
    let wrap = |member: usize| if member >= members { member - members } else { member };
    let chunks = |block: Option<Span>| block.map_or(0, |block| block.chunks(SLOT));
    let rounds =
        (0..members).map(|peer| chunks(outgoing(peer)).max(chunks(incoming(peer)))).fold(0, usize::max);
    let turns =
        || (0..rounds).flat_map(|round| (1..members).map(move |distance| (round, distance))).enumerate();
    let steps = UNCOUNTED + members - 1;
    let first = board.reserve(steps);

    let mut posts = turns();
    let mut post = async |count| -> Result {
        for (turn, (round, distance)) in posts.by_ref().take(count) {
            let reader = wrap(me + distance);
            if let Some(block) = outgoing(reader).filter(|block| round < block.chunks(SLOT)) {
                board.post(first + turn, block.chunk(round, SLOT), block.len(), reader..reader + 1).await?;
            }
        }
        Ok(())
    };
    let own = incoming(me).zip(outgoing(me)).unwrap_or_default();
    if members == 1 {
        keep(board, call, me, own.0, own.1)?;
    }
    for (turn, (round, distance)) in turns() {
        post(if turn == 0 { AHEAD } else { 1 }).await?;
        if distance == 1 {
            keep(board, call, me, own.0.chunk(round, SLOT), own.1.chunk(round, SLOT))?;
        }
        let writer = wrap(me + members - distance);
        if let Some(block) = incoming(writer).filter(|block| round < block.chunks(SLOT)) {
            let to = block.chunk(round, SLOT);
            board.copy(to, board.read(writer, first + turn, to.len(), block.len()).await?);
        }
        board.release(first + turn + 1);
    }
    board.release(first + steps);
    Ok(())
}
