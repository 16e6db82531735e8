//! The stages within a node.

use std::ops::Range;

use super::Leaders;
use crate::Collective::*;
use crate::network::parcel::word;
use crate::node::packed::{Packing, largest_piece};
use crate::node::{AHEAD, flat, fold, pairwise, tree};
use crate::{Board, Call, Parameters, Rank, Result, SLOT, Span, Within};

/// The most members that all talk to one leader. Larger nodes use their [`Tree`](crate::Tree).
pub const FLAT: usize = 8;

/// Whether `members` all talk to their one leader.
pub fn is_flat(within: Within, members: usize) -> bool {
    within == Within::Flat || within == Within::BySize && members <= FLAT
}

/// Reduces all members' `input` into the `output` of `root`, in rank order.
pub async fn reduce_in_order(
    board: &impl Board,
    element: usize,
    root: usize,
    input: Span,
    output: Span,
) -> Result {
    flat::run(board, &Call::new(Reduce, root, element, input, output), &Parameters::default()).await
}

/// Reduces all members' `operand(lane)` into the `output` of that lane's leader.
pub async fn reduce<R: Rank>(
    rank: &R,
    call: &Call<'_>,
    leaders: &Leaders<'_, R>,
    operand: impl Fn(usize) -> Span,
    output: Span,
) -> Result {
    if leaders.count == 1 && is_flat(leaders.within, rank.members()) {
        let mut input = operand(0);
        if input == output && rank.member() > 1 {
            // Or else the stage would take new scratch memory for its partial results in every batch.
            input = leaders.spare(output.len())?;
            rank.copy(input, output);
        }
        return reduce_in_order(rank, call.element, leaders.first, input, output).await;
    } else if leaders.count == 1 {
        let relatives = rank.tree().relatives(rank.member(), leaders.first);
        return tree::reduce(rank, &relatives, &Call::new(Reduce, 0, call.element, operand(0), output)).await;
    }

    let longest = (0..leaders.count).map(|lane| operand(lane).len()).fold(0, usize::max);
    let piece = call.whole(largest_piece(rank.members().min(leaders.count + 1)).min(longest));
    let (packing, chunks) =
        (Packing { piece, readers: leaders.count, tally: call.bytes }, longest.div_ceil(piece));
    let (first, mut posted) = (rank.reserve(chunks), 0);
    for index in 0..chunks {
        while posted < chunks.min(index + AHEAD) {
            packing.post(rank, first + posted, |lane| operand(lane).chunk(posted, piece)).await?;
            posted += 1;
        }
        if let Some(lane) = leaders.lane {
            let (own, to) = (operand(lane).chunk(index, piece), output.chunk(index, piece));
            let spare = if own == to { leaders.spare(piece)? } else { to };
            let theirs = async |member| packing.read(rank, member, first + index, own.len()).await;
            fold(rank, to, spare, own, theirs).await?;
        }
        rank.release(first + index + 1);
    }
    Ok(())
}

/// Copies the `buffer` of `root` to every other member's.
pub async fn bcast(board: &impl Board, within: Within, root: usize, buffer: Span) -> Result {
    match board.members() {
        1 => Ok(()),
        members if is_flat(within, members) => flat::bcast(board, buffer, root, SLOT).await,
        _ => tree::bcast(board, &board.tree().relatives(board.member(), root), buffer).await,
    }
}

/// Copies each writer's `piece(writer)` to the same piece of each reader. All members know which writers have one,
/// and its length.
pub async fn spread(
    board: &impl Board,
    writers: Range<usize>,
    readers: Range<usize>,
    piece: impl Fn(usize) -> Option<Span>,
) -> Result {
    let me = board.member();
    if writers.len() == 1 && readers.len() == board.members() {
        let Some(buffer) = piece(writers.start) else { return Ok(()) };
        return bcast(board, Within::BySize, writers.start, buffer).await;
    }
    let chunks = writers.clone().filter_map(&piece).map(|piece| piece.chunks(SLOT)).fold(0, usize::max);
    let due = |writer: usize, index: usize| piece(writer).filter(|piece| index < piece.chunks(SLOT));
    let first = board.reserve(chunks);
    let mut posted = if writers.contains(&me) && readers != (me..me + 1) { 0 } else { chunks };
    for index in 0..chunks {
        while posted < chunks.min(index + AHEAD) {
            if let Some(own) = due(me, posted) {
                board.post(first + posted, own.chunk(posted, SLOT), own.len(), readers.clone()).await?;
            }
            posted += 1;
        }
        for writer in (me + 1..writers.end)
            .chain(0..me)
            .filter(|writer| writers.contains(writer) && readers.contains(&me))
        {
            if let Some(piece) = due(writer, index) {
                let to = piece.chunk(index, SLOT);
                board.copy(to, board.read(writer, first + index, to.len(), piece.len()).await?);
            }
        }
        board.release(first + index + 1);
    }
    Ok(())
}

/// Sends `outgoing(member)` to each member, and gives all that those `expected` send, one after the other.
/// Only the senders need to know the lengths.
pub async fn swap(
    board: &impl Board,
    call: &Call<'_>,
    outgoing: impl Fn(usize) -> Option<Span>,
    expected: impl Fn(usize) -> bool,
) -> Result<Span> {
    let members = board.members();
    let table = board.scratch(3 * 8 * members)?;
    let [said, heard, offsets] = [0, 1, 2].map(|row| table.chunk(row, 8 * members));
    for member in 0..members {
        outgoing(member).inspect(|parcel| board.store(said.chunk(member, 8), &[parcel.len() as u64]));
    }
    let lengths = |member| outgoing(member).map(|_| said.chunk(member, 8));
    pairwise::exchange(board, call, lengths, |member| expected(member).then(|| heard.chunk(member, 8)))
        .await?;

    let mut total = 0;
    for member in (0..members).filter(|&member| expected(member)) {
        board.store(offsets.chunk(member, 8), &[total as u64]);
        total += word(board, heard, member);
    }
    let all = board.scratch(total)?;
    let incoming =
        |member| expected(member).then(|| all.part(word(board, offsets, member), word(board, heard, member)));
    pairwise::exchange(board, call, &outgoing, incoming).await?;
    Ok(all)
}
