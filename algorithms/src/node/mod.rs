//! Algorithms among the members of one [`Board`].
//!
//! Each serves whole teams that live on one node, and can be one stage of a larger team's hierarchy:
//! it then takes a call whose root and blocks are numbered by member.
//!
//! Closures here capture by `move`: a future that points into itself has its whole state kept in memory, which
//! doubles the instructions of a small call.

pub mod alone;
pub mod chain;
pub mod doubling;
pub mod fetching;
pub mod flat;
pub mod funnel;
pub mod grid;
pub mod mapped;
mod one_way;
pub mod packed;
pub mod pair;
pub mod pairwise;
pub mod ring;
pub mod serial;
pub mod single_copy;
pub mod slices;
pub mod swap;
pub mod tree;

pub use one_way::OneWay;

use crate::{Board, Call, Error, Limits, Memory, Order, Result, SLOT, Shape, Signature, Span, WINDOW};

/// How many steps a member posts before it reads the first, so that neither side of a stream stalls.
pub(crate) const AHEAD: usize = WINDOW / 2;

/// The size of the posts that carry `bytes` one way. Its reader has nothing to do until the first one, so a short
/// stream is cut in four, down to the least that is worth a flag.
#[inline]
fn stream_post(bytes: usize) -> usize {
    (bytes / 4).clamp(4 << 10, SLOT).next_power_of_two()
}

/// The limits of an algorithm that needs the whole team on one board.
fn on_one_node(shape: &Shape, order: Order, element: usize) -> Option<Limits> {
    (shape.nodes == 1 && shape.ranks > 1).then_some(Limits { order, element })
}

/// The other members, starting after this one so that not all members turn to the same one at once.
#[inline]
fn others(board: &impl Board) -> impl Iterator<Item = usize> + Clone {
    let (me, members) = (board.member(), board.members());
    (me + 1..me + members).map(move |member| if member < members { member } else { member - members })
}

/// Sets `to` to the left fold of all members' operands: `own` for this one and `theirs(member)` for the rest.
/// Partial results go to `spare`, which is at least as long, and may be `to` unless that is `own`.
#[inline]
pub(crate) async fn fold<Theirs: Future<Output = Result<Span>>>(
    board: &impl Board,
    to: Span,
    spare: Span,
    own: Span,
    theirs: impl Fn(usize) -> Theirs,
) -> Result {
    let (me, members) = (board.member(), board.members());
    let (mut partial, detour) = (own, spare.address().wrapping_sub(to.address()));
    for member in 0..members {
        let operand = if member == me { own } else { theirs(member).await? };
        if member == 0 {
            partial = operand;
        } else {
            // Arithmetic, because a choice between two of the future's fields would keep them all in memory.
            let result =
                Span::new(to.address().wrapping_add(detour * usize::from(member + 1 < members)), to.len());
            board.reduce(result, partial, operand);
            partial = result;
        }
    }
    if members == 1 {
        board.copy(to, own);
    }
    Ok(())
}

/// Copies the block that `rank` addresses to itself, whose two lengths may disagree like any other pair's.
#[inline(always)]
pub fn keep(memory: &impl Memory, call: &Call, rank: usize, to: Span, from: Span) -> Result {
    same_length(call, rank, to, from)?;
    memory.copy(to, from);
    Ok(())
}

#[inline]
fn same_length(call: &Call, rank: usize, to: Span, from: Span) -> Result {
    if to.len() == from.len() {
        return Ok(());
    }
    let signed = |block: Span| Signature { bytes: block.len() as u64, ..Signature::new(call, 0) };
    Err(Error::Mismatch { peer: rank, ours: signed(to), theirs: signed(from) })
}
