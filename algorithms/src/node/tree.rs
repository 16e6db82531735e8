//! Data climbs and descends the node's [`Tree`](crate::Tree), so that it enters each cache and NUMA node once.

use super::on_one_node;
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Relatives, Result, SLOT, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "tree",
    summary: "Data streams up and down a tree over the node's cache and NUMA groups.",
    collectives: &[Barrier, Bcast, Reduce, Allreduce, Gather, Allgather],
    limits: |shape| on_one_node(shape, Order::Any, SLOT).filter(|_| shape.ranks <= SLOT),
};

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let root = if call.collective.is_rooted() { call.root } else { board.tree().order()[0] };
    let relatives = board.tree().relatives(board.member(), root);
    let mut result = call.output();
    match call.collective {
        Bcast => {}
        Gather => return gather(board, &relatives, call).await,
        Allgather => {
            gather(board, &relatives, call).await?;
            result = call.recv.joined(board.members()).expect("an allgather's blocks are adjacent");
        }
        _ => reduce(board, &relatives, call).await?,
    }
    if call.collective != Reduce {
        bcast(board, &relatives, result).await?;
    }
    Ok(())
}

/// Reduces the members' inputs into the root's output. With no bytes, the root learns that all have arrived.
pub async fn reduce(board: &impl Board, relatives: &Relatives, call: &Call<'_>) -> Result {
    let (input, size) = (call.input(), call.whole(SLOT));
    let chunks = input.chunks(size);
    let first = board.reserve(chunks);
    for index in 0..chunks {
        let (step, mut partial) = (first + index, input.chunk(index, size));
        let to = match relatives.parent {
            Some(_) => board.claim(step, partial.len()).await?,
            None => call.output().chunk(index, size),
        };
        for &(child, _) in &relatives.children {
            board.reduce(to, partial, board.read(child, step, to.len(), input.len()).await?);
            partial = to;
        }
        board.copy(to, partial);
        if let Some(parent) = relatives.parent {
            board.publish(step, input.len(), parent..parent + 1);
        }
        board.release(step + 1);
    }
    Ok(())
}

/// Copies the root's `buffer` to every other member's.
pub async fn bcast(board: &impl Board, relatives: &Relatives, buffer: Span) -> Result {
    let chunks = buffer.chunks(SLOT);
    let first = board.reserve(chunks);
    for index in 0..chunks {
        let (step, chunk) = (first + index, buffer.chunk(index, SLOT));
        let from = match relatives.parent {
            Some(parent) => board.read(parent, step, chunk.len(), buffer.len()).await?,
            None => chunk,
        };
        if !relatives.children.is_empty() {
            board.post(step, from, buffer.len(), relatives.children.iter().map(|&(child, _)| child)).await?;
        }
        board.copy(chunk, from);
        board.release(step + 1);
    }
    Ok(())
}

/// Gathers the members' inputs into the root's blocks. A post holds a piece for each place that it covers.
async fn gather(board: &impl Board, relatives: &Relatives, call: &Call<'_>) -> Result {
    let (tree, me, covers) = (board.tree(), board.member(), &relatives.covers);
    let size = (SLOT / board.members()).min(call.bytes).max(1);
    let chunks = call.input().chunks(size);
    let first = board.reserve(chunks);
    for index in 0..chunks {
        let (step, own) = (first + index, call.input().chunk(index, size));
        let piece = own.len();
        let post = match relatives.parent {
            Some(_) => Some(board.claim(step, covers.len() * piece).await?),
            None => None,
        };
        let put = |place: usize, pieces: Span| match post {
            Some(post) => board.copy(post.part((place - covers.start) * piece, pieces.len()), pieces),
            None => {
                for (at, &member) in tree.order()[place..][..pieces.chunks(piece)].iter().enumerate() {
                    board.copy(call.recv.get(member).chunk(index, size), pieces.chunk(at, piece));
                }
            }
        };
        put(tree.place_of(me), own);
        for (child, places) in &relatives.children {
            put(places.start, board.read(*child, step, places.len() * piece, call.bytes).await?);
        }
        if let Some(parent) = relatives.parent {
            board.publish(step, call.bytes, parent..parent + 1);
        }
        board.release(step + 1);
    }
    Ok(())
}
