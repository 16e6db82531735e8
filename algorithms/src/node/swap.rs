//! Two members exchange through each other's posts: each reads the other's, and writes its answer over it.
//!
//! ```text
//! member 0   post piece 0   read piece 1, answer over it   read the answer to piece 0
//! member 1   post piece 1   read piece 0, answer over it   read the answer to piece 1
//! ```
//!
//! A line that carries data one way only crosses between the cores twice: once to be read, and once more when its
//! writer takes it back. Here each crossing carries data, which halves them. The price is a second trip, so small
//! calls are better off without. Every round uses the same two cells, which therefore stay in the cache.

use super::pair::Part;
use super::{flat, keep, on_one_node, stream_post};
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, SLOT, Span, WINDOW};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "swap",
    summary: "Two ranks each write their data over what they have just read from the other.",
    collectives: &[
        Allreduce,
        Gatherv,
        Scatterv,
        Allgather,
        Allgatherv,
        Alltoall,
        Alltoallv,
        Alltoallw,
        ReduceScatter,
        ReduceScatterBlock,
    ],
    limits: |shape| on_one_node(shape, Order::LeftFold, SLOT).filter(|_| shape.ranks == 2),
};

/// Where the ranks know only their own blocks, a block up to this long is simply posted. A long one with
/// none to meet it is streamed.
const THRESHOLD: usize = 6 << 10;

#[inline]
pub(super) fn longest_posted(parameters: &Parameters) -> usize {
    if parameters.threshold == 0 { THRESHOLD } else { parameters.threshold.min(SLOT) }
}

/// Runs one member's part.
#[inline]
pub async fn run(board: &impl Board, call: &Call<'_>, parameters: &Parameters) -> Result {
    let (me, other) = (board.member(), board.member() ^ 1);
    let Part { gives, from, takes, to, keeps, own_from, own_to, .. } = Part::new(call, me);
    let mut own = (own_to, own_from);
    if call.collective.compares_pairs() {
        // The lengths are compared first: the answer to a post of another size would not fit it.
        let threshold = longest_posted(parameters);
        let short = move |block: Span| if block.len() > threshold { Span::EMPTY } else { block };
        let (gives_long, takes_long) = (gives && from.len() > threshold, takes && to.len() > threshold);
        let step = board.reserve(1);
        if gives {
            board.post(step, short(from), from.len(), other..other + 1).await?;
        }
        if takes {
            board.copy(short(to), board.read(other, step, short(to).len(), to.len()).await?);
        }
        board.release(step + 1);

        if gives_long && !takes_long {
            flat::bcast(board, from, me, stream_post(from.len())).await?;
        }
        let goes_along = own_to.len() == own_from.len() && own_to.len() <= from.len().max(to.len());
        if keeps && !(gives_long && takes_long && goes_along) {
            keep(board, call, me, own_to, own_from)?;
            own = Default::default();
        }
        if takes_long && !gives_long {
            flat::bcast(board, to, other, stream_post(to.len())).await?;
        }
        if !(gives_long && takes_long) {
            return Ok(());
        }
    }
    swap(board, call, from, to, own).await
}

/// Sends `from` and receives `to`. `own` is where this member's own block goes and lies: it is copied along the
/// way, or is the other operand of a reduction. It is no longer than the longer of those two.
#[inline]
async fn swap(board: &impl Board, call: &Call<'_>, from: Span, to: Span, own: (Span, Span)) -> Result {
    let (me, other) = (board.member(), board.member() ^ 1);
    let longest = Span::new(0, from.len().max(to.len()));
    let piece = call.whole(SLOT).min(call.whole(longest.len().div_ceil(2) + call.element - 1));
    let rounds = longest.chunks(2 * piece);
    let steps = (rounds + 1) * WINDOW;
    let start = board.reserve(steps);
    let first = start + (start.0.wrapping_neg() as usize % WINDOW);
    board.release(first);

    let take = move |index: usize, theirs: Span| {
        let (to, own_to, own_from) =
            (to.chunk(index, piece), own.0.chunk(index, piece), own.1.chunk(index, piece));
        let theirs = theirs.part(0, to.len());
        match me {
            _ if !call.collective.reduces() => board.copy(to, theirs),
            0 => board.reduce(own_to, own_from, theirs),
            _ => board.reduce(own_to, theirs, own_from),
        }
    };
    let copy_own = move |index: usize| match call.collective.reduces() {
        true => Ok(()),
        false => keep(board, call, me, own.0.chunk(index, piece), own.1.chunk(index, piece)),
    };
    // In an allreduce the answer is the result, so each member does half of the arithmetic.
    let answers = if call.collective == Allreduce { to } else { from };
    // An all-to-all in place overwrites each answer with the piece that it answers.
    let aside = if call.is_exchange_in_place() { Some(board.scratch(piece)?) } else { None };
    for round in 0..rounds {
        let (step, posted, answered) = (first + round * WINDOW, 2 * round + me, 2 * round + other);
        let (given, mut answer) = (from.chunk(posted, piece), answers.chunk(answered, piece));
        let post = board.claim(step, piece).await?;
        board.stage(post.part(0, given.len()), given);
        board.publish(step, from.len(), other..other + 1);
        copy_own(posted)?;
        if let Some(aside) = aside.map(move |aside| aside.part(0, answer.len())) {
            board.copy(aside, answer);
            answer = aside;
        }

        let theirs = board.read(other, step, piece, to.len()).await?;
        take(answered, theirs);
        board.stage(theirs.part(0, answer.len()), answer);
        board.release(step + 1);
        board.post(step + 1, Span::EMPTY, from.len(), other..other + 1).await?;
        copy_own(answered)?;

        board.read(other, step + 1, 0, to.len()).await?;
        board.release(step + WINDOW);
        match call.collective {
            Allreduce => board.copy(to.chunk(posted, piece), post.part(0, given.len())),
            _ => take(posted, post),
        }
    }
    board.release(start + steps);
    Ok(())
}
