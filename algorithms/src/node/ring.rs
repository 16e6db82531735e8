//! Large reductions on large nodes: each slice goes once round a ring that follows the node's topology.
//!
//! A member reads its predecessor's post and writes the sum with its own operand straight into its next post,
//! so only one slice in every `members` is copied at all, and each member reads a single neighbour.

use super::{on_one_node, others};
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, SLOT, Span, Step};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "node_ring",
    summary: "Each slice is reduced on its way round a ring of the node's ranks.",
    collectives: &[Reduce, Allreduce, ReduceScatter, ReduceScatterBlock],
    limits: |shape| on_one_node(shape, Order::Any, SLOT),
};

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, members, input, output) = (board.member(), board.members(), call.input(), call.output());
    if matches!(call.collective, ReduceScatter | ReduceScatterBlock) {
        let size = call.whole(SLOT);
        for round in 0..call.bytes.div_ceil(size) {
            let first = board.reserve(members - 1);
            let operand = |owner| call.send.get(owner).chunk(round, size);
            let partial = circulate(board, first, call.bytes, operand).await?;
            board.reduce(output.chunk(round, size), partial, operand(me));
            board.release(first + (members - 1));
        }
        return Ok(());
    }

    let size = call.whole(SLOT.min(call.bytes.div_ceil(members).next_multiple_of(64)));
    let collectors = if call.collective == Reduce { call.root..call.root + 1 } else { 0..members };
    for round in 0..input.chunks(members * size) {
        let slice = |vector: Span, owner: usize| vector.chunk(round * members + owner, size);
        let first = board.reserve(members);
        let last = first + (members - 1);
        let partial = circulate(board, first, call.bytes, |owner| slice(input, owner)).await?;
        let result = board.claim(last, partial.len()).await?;
        board.reduce(result, partial, slice(input, me));
        board.publish(last, call.bytes, collectors.clone());
        board.release(last);
        if collectors.contains(&me) {
            board.copy(slice(output, me), result);
            for owner in others(board) {
                let to = slice(output, owner);
                board.copy(to, board.read(owner, last, to.len(), call.bytes).await?);
            }
        }
        board.release(last + 1);
    }
    Ok(())
}

/// Passes every member's slice round the ring in `members - 1` steps, adding `operand(owner)` to each.
/// Gives the sum of all other members' operands for this member's slice, whose step is not yet released.
async fn circulate(
    board: &impl Board,
    first: Step,
    tally: usize,
    operand: impl Fn(usize) -> Span,
) -> Result<Span> {
    let (order, members) = (board.tree().order(), board.members());
    let place = board.tree().place_of(board.member());
    let behind = |distance: usize| order[(place + members - distance) % members];
    let successor = behind(members - 1);

    let mut partial = Span::EMPTY;
    for hop in 0..members - 1 {
        let (step, own) = (first + hop, operand(behind(hop + 1)));
        let post = board.claim(step, own.len()).await?;
        if hop == 0 {
            board.stage(post, own);
        } else {
            board.reduce(post, partial, own);
        }
        board.publish(step, tally, successor..successor + 1);
        board.release(step);
        partial = board.read(behind(1), step, operand(behind(hop + 2)).len(), tally).await?;
    }
    Ok(partial)
}
