//! The members share the arithmetic: each owner reduces one slice of every round and posts the result.
//!
//! Three stages overlap, each `lag` turns behind the one before. A turn is two steps.
//!
//! ```text
//! turn t:   post the operands of round t            (first step)
//!           fold and post own slice of t - lag      (second step)
//!           collect all slices of round t - 2 lag
//! ```

use super::packed::{Packing, largest_piece};
use super::{AHEAD, fold, on_one_node};
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "slices",
    summary: "Up to 16 ranks each reduce a slice of the vector, and the slices are collected.",
    collectives: &[Reduce, Allreduce],
    limits: |shape| on_one_node(shape, Order::LeftFold, largest_piece(shape.ranks.min(OWNERS) + 1)),
};

/// The most members that reduce; each of them reads every member.
const OWNERS: usize = 16;
/// A slice shorter than this is not worth another owner.
const SHORTEST: usize = 1024;

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, members, input, output) = (board.member(), board.members(), call.input(), call.output());
    let owners = (call.bytes / SHORTEST).clamp(1, members.min(OWNERS));
    let share = call.bytes.div_ceil(owners).next_multiple_of(call.element);
    let piece = call.whole(largest_piece(members.min(owners + 1)).min(share));
    let packing = Packing { piece, readers: owners, tally: call.bytes };
    let slice = move |vector: Span, round: usize, owner: usize| vector.chunk(round * owners + owner, piece);
    let collectors = if call.collective == Reduce { call.root..call.root + 1 } else { 0..members };

    let rounds = input.chunks(owners * piece);
    let lag = rounds.min(AHEAD / 2);
    let turns = rounds + 2 * lag;
    let first = board.reserve(2 * turns);
    let round_at = |turn: usize, behind: usize| turn.checked_sub(behind).filter(|&round| round < rounds);
    for turn in 0..turns {
        let step = first + 2 * turn;
        if turn < rounds {
            packing.post(board, step, move |owner| slice(input, turn, owner)).await?;
        }
        if let Some(round) = round_at(turn, lag).filter(|_| me < owners) {
            let own = slice(input, round, me);
            let result = board.claim(step + 1, own.len()).await?;
            let theirs = move |member| packing.read(board, member, first + 2 * round, own.len());
            fold(board, result, result, own, theirs).await?;
            board.publish(step + 1, call.bytes, collectors.clone());
            if collectors.contains(&me) {
                board.copy(slice(output, round, me), result);
            }
        }
        if let Some(round) = round_at(turn, 2 * lag).filter(|_| collectors.contains(&me)) {
            for owner in (0..owners).filter(|&owner| owner != me) {
                let to = slice(output, round, owner);
                board.copy(to, board.read(owner, first + 2 * (round + lag) + 1, to.len(), call.bytes).await?);
            }
        }
        board.release(first + 2 * (turn + 1).saturating_sub(lag));
    }
    board.release(first + 2 * turns);
    Ok(())
}
