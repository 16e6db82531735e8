//! Each member posts its data once, and whoever needs it reads it there.
//!
//! One cache line's trip is all the latency there is, and no member waits for another to pass anything on,
//! so this wins in small groups. Its traffic grows with the square of the group.

use std::ops::Range;

use super::{AHEAD, fold, keep, on_one_node, others, stream_post};
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, SLOT, Span, UNCOUNTED};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "flat",
    summary: "Each rank posts its data once, and all that need it read it there.",
    collectives: &[Barrier, Bcast, Reduce, Allreduce, Gather, Gatherv, Allgather, Allgatherv],
    limits: |shape| on_one_node(shape, Order::LeftFold, SLOT),
};

/// Runs one member's part.
#[inline]
pub async fn run(board: &impl Board, call: &Call<'_>, parameters: &Parameters) -> Result {
    let size = call.whole(match parameters.segment {
        0 if matches!(call.collective, Bcast | Reduce | Gather) => stream_post(call.bytes),
        segment @ 1..SLOT => segment,
        _ => SLOT,
    });
    let readers = if call.collective.is_rooted() { call.root..call.root + 1 } else { 0..board.members() };
    match call.collective {
        Barrier => barrier(board).await,
        Bcast => bcast(board, call.output(), call.root, size).await,
        Reduce | Allreduce => reduce(board, call, readers, size).await,
        _ => gather(board, call, readers, size).await,
    }
}

/// Returns once every member has arrived.
#[inline]
pub async fn barrier(board: &impl Board) -> Result {
    let step = board.reserve(1);
    board.post(step, Span::EMPTY, 0, 0..board.members()).await?;
    for member in others(board) {
        board.read(member, step, 0, 0).await?;
    }
    board.release(step + 1);
    Ok(())
}

/// Copies the root's `buffer` to every other member's, `size` bytes at a time.
#[inline]
pub async fn bcast(board: &impl Board, buffer: Span, root: usize, size: usize) -> Result {
    let chunks = buffer.chunks(size);
    let first = board.reserve(chunks);
    for index in 0..chunks {
        let (step, chunk) = (first + index, buffer.chunk(index, size));
        if board.member() == root {
            board.post(step, chunk, buffer.len(), 0..board.members()).await?;
        } else {
            board.copy(chunk, board.read(root, step, chunk.len(), buffer.len()).await?);
        }
        board.release(step + 1);
    }
    Ok(())
}

#[inline]
async fn reduce(board: &impl Board, call: &Call<'_>, readers: Range<usize>, size: usize) -> Result {
    let (me, input, output) = (board.member(), call.input(), call.output());
    let (reads, chunks) = (readers.contains(&me), input.chunks(size));
    let first = board.reserve(chunks);
    // In place, a partial result would overwrite this member's operand before its turn.
    let spare = if input == output && me > 1 { Some(board.scratch(size.min(input.len()))?) } else { None };

    let mut posted = if readers == (me..me + 1) { chunks } else { 0 };
    for index in 0..chunks {
        while posted < chunks.min(index + AHEAD) {
            board.post(first + posted, input.chunk(posted, size), input.len(), readers.clone()).await?;
            posted += 1;
        }
        let step = first + index;
        if reads {
            let (to, own) = (output.chunk(index, size), input.chunk(index, size));
            let theirs = move |member| board.read(member, step, own.len(), input.len());
            fold(board, to, spare.unwrap_or(to), own, theirs).await?;
        }
        board.release(step + 1);
    }
    Ok(())
}

#[inline]
async fn gather(board: &impl Board, call: &Call<'_>, readers: Range<usize>, size: usize) -> Result {
    let (me, input) = (board.member(), call.input());
    let (reads, own_chunks) = (readers.contains(&me), input.chunks(size));
    let mut chunks = own_chunks;
    if reads && call.collective.compares_pairs() {
        for member in 0..board.members() {
            chunks = chunks.max(call.recv.get(member).chunks(size));
        }
    }
    let steps = if call.collective.has_size() { chunks } else { UNCOUNTED + 1 };
    let first = board.reserve(steps);

    let (reads_alone, mut posted) = (readers == (me..me + 1), 0);
    if reads_alone {
        // While the others post.
        keep(board, call, me, call.recv.get(me), input)?;
        posted = own_chunks;
    }
    for index in 0..chunks {
        while posted < own_chunks.min(index + AHEAD) {
            board.post(first + posted, input.chunk(posted, size), input.len(), readers.clone()).await?;
            posted += 1;
        }
        if reads {
            if !reads_alone {
                // Chunk by chunk, while the post has left it in the cache.
                keep(board, call, me, call.recv.get(me).chunk(index, size), input.chunk(index, size))?;
            }
            for member in others(board) {
                let block = call.recv.get(member);
                let to = block.chunk(index, size);
                if index == 0 || !to.is_empty() {
                    board.copy(to, board.read(member, first + index, to.len(), block.len()).await?);
                }
            }
        }
        board.release(first + index + 1);
    }
    board.release(first + steps);
    Ok(())
}
