//! Every post has one reader, so only the two of them need to know its size.
//!
//! Step `round * (members - 1) + distance - 1` carries chunk `round` of each member's block for the member
//! `distance` after it. Members skip the steps at which they have nothing, but always post a block's first
//! chunk, even an empty one: that is what lets each pair compare its sizes.

use std::ops::Range;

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
    let outgoing = move |to| (!rooted || me == call.root).then(|| call.send.get(to));
    let incoming = move |from| {
        if rooted { (from == call.root).then(|| call.output()) } else { Some(call.recv.get(from)) }
    };
    exchange(board, call, outgoing, incoming).await
}

/// Sends `outgoing(member)` to each member and receives `incoming(member)` from each, itself included.
/// The two ends of a pair must agree on whether it has a block.
#[inline]
pub fn exchange(
    board: &impl Board,
    call: &Call<'_>,
    outgoing: impl Fn(usize) -> Option<Span>,
    incoming: impl Fn(usize) -> Option<Span>,
) -> impl Future<Output = Result> {
    exchange_but(board, call, 0..0, outgoing, incoming)
}

/// Like [`exchange`], but of blocks between two members with a length in `skipped`, only that is compared.
#[inline]
pub(super) async fn exchange_but(
    board: &impl Board,
    call: &Call<'_>,
    Range { start, end }: Range<usize>,
    outgoing: impl Fn(usize) -> Option<Span>,
    incoming: impl Fn(usize) -> Option<Span>,
) -> Result {
    let (me, members) = (board.member(), board.members());
    let wrap = move |member: usize| if member >= members { member - members } else { member };
    let moved =
        move |block: Span| block.part(0, if (start..end).contains(&block.len()) { 0 } else { block.len() });
    let mut rounds = 0;
    for member in 0..members {
        let chunks = move |block: Span| if member == me { block } else { moved(block) }.chunks(SLOT);
        rounds = rounds.max(outgoing(member).map_or(0, chunks)).max(incoming(member).map_or(0, chunks));
    }
    let (turns, steps) = (rounds * (members - 1), UNCOUNTED + members - 1);
    let first = board.reserve(steps);
    let after =
        move |(round, distance)| if distance + 1 < members { (round, distance + 1) } else { (round + 1, 1) };

    let (own_to, own_from) = incoming(me).zip(outgoing(me)).unwrap_or_default();
    if members == 1 {
        keep(board, call, me, own_to, own_from)?;
    }
    let (mut posted, mut posting, mut reading) = (0, (0, 1), (0, 1));
    for turn in 0..turns {
        while posted < turns.min(turn + AHEAD) {
            let (round, reader) = (posting.0, wrap(me + posting.1));
            if let Some(block) = outgoing(reader).filter(move |block| round < moved(*block).chunks(SLOT)) {
                board
                    .post(first + posted, moved(block).chunk(round, SLOT), block.len(), reader..reader + 1)
                    .await?;
            }
            (posted, posting) = (posted + 1, after(posting));
        }
        let (round, writer) = (reading.0, wrap(me + members - reading.1));
        if reading.1 == 1 {
            keep(board, call, me, own_to.chunk(round, SLOT), own_from.chunk(round, SLOT))?;
        }
        if let Some(block) = incoming(writer).filter(move |block| round < moved(*block).chunks(SLOT)) {
            let to = moved(block).chunk(round, SLOT);
            board.copy(to, board.read(writer, first + turn, to.len(), block.len()).await?);
        }
        board.release(first + turn + 1);
        reading = after(reading);
    }
    board.release(first + steps);
    Ok(())
}
