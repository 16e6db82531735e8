//! Members work straight on each other's buffers, where those lie in memory that all of them map.
//!
//! It runs ahead of the call's plan, and takes the call only if every member's buffers are fit for it:
//!
//! 1. Each member posts the names of its buffers. One with private buffers posts that instead and goes on to the
//!    plan without waiting, so private calls pay one post.
//! 2. Unless all have named the same allocations, each says whether it maps those that it needs.
//! 3. Each does an equal share of the work, which never waits, and a barrier frees the buffers.
//!
//! A reduction is a left fold. One member alone reads and writes each slice of every vector, so it works in place.

use super::{flat, fold, keep, others};
use crate::Collective::{self, *};
use crate::{Board, Call, Result, Span, Step};

/// Its name in reports.
pub const NAME: &str = "mapped";

/// The collectives that it serves.
pub const COLLECTIVES: &[Collective] =
    &[Bcast, Reduce, Allreduce, Gather, Scatter, Allgather, Alltoall, ReduceScatter, ReduceScatterBlock];

/// A result is passed on in chunks of this size, while it is in the nearest cache.
const CHUNK: usize = 4 << 10;
/// Shares are multiples of this many elements, so that two members do not write one line of an aligned buffer.
const GRAIN: usize = 64;

/// A place in symmetric memory, in words that mean the same to every member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Name {
    /// The allocation, which is never 0.
    pub allocation: u64,
    /// The offset in one member's part of it.
    pub offset: u64,
}

/// Memory that the members of a [`Board`] map.
pub trait Mappings {
    /// The name of this member's `span`, unless it is private.
    fn name(&self, span: Span) -> Option<Name>;

    /// The `len` bytes that another `member` has called `name`, if they are mapped here. They are, if this member
    /// has named the same allocation in this call.
    fn view(&self, member: usize, name: Name, len: usize) -> Option<Span>;

    /// Comes before any use of a view. It fails if a member has given up the call and taken its buffers back.
    fn begin_access(&self) -> Result;

    /// Comes after the last use of a view, with no wait since [`begin_access`](Self::begin_access).
    fn end_access(&self);
}

/// A member's input and output, as far as others touch them.
type Buffers = [Span; 2];

/// The lengths of what `member` lets the others touch.
fn lent(call: &Call, members: usize, member: usize) -> [usize; 2] {
    let (bytes, at_root) = (call.bytes, |len: usize| if member == call.root { len } else { 0 });
    match call.collective {
        Bcast => [0, bytes],
        Allreduce => [bytes, bytes],
        Reduce => [bytes, at_root(bytes)],
        Gather => [0, at_root(members * bytes)],
        Scatter => [at_root(members * bytes), 0],
        Allgather => [bytes, 0],
        _ => [call.send.joined(members).map_or(0, Span::len), 0],
    }
}

/// This member's buffers. One that lends nothing shows its own block instead, so that it need not wait for the root
/// to learn that a call on private buffers is one.
fn own(call: &Call, members: usize, me: usize) -> Buffers {
    let all = |side: crate::Blocks| side.joined(members).unwrap_or_default();
    match call.collective {
        Bcast => [Span::EMPTY, call.output()],
        Reduce if me != call.root => [call.input(), Span::EMPTY],
        Reduce | Allreduce => [call.input(), call.output()],
        Gather => [Span::EMPTY, if me == call.root { all(call.recv) } else { call.input() }],
        Scatter if me != call.root => [call.output(), Span::EMPTY],
        Allgather => [call.input(), Span::EMPTY],
        _ => [all(call.send), Span::EMPTY],
    }
}

/// Runs one member's part. False, on all members, if the call is left to its plan; no buffer has changed then.
#[inline]
pub async fn run(board: &impl Board, mappings: &impl Mappings, call: &Call<'_>) -> Result<bool> {
    let (own, step) = (own(call, board.members(), board.member()), board.reserve(1));
    let name = |span: Span| if span.is_empty() { Some(Name::default()) } else { mappings.name(span) };
    // In an all-to-all in place, each member would overwrite what the others have yet to read.
    let names =
        name(own[0]).filter(|_| !call.is_exchange_in_place()).and_then(|input| Some([input, name(own[1])?]));
    let [input, output] = names.unwrap_or_default();
    say(board, step, &[input.allocation, input.offset, output.allocation, output.offset]).await?;
    let all = match names {
        Some(names) => agree(board, mappings, call, step, own, names).await?,
        None => None,
    };
    let Some(all) = all else {
        board.release(board.reserve(0));
        return Ok(false);
    };

    let spare = if call.collective.reduces() && all.len() > 2 { call.whole(CHUNK) } else { 0 };
    let spare = if spare > 0 { board.scratch(spare)? } else { Span::EMPTY };
    mappings.begin_access()?;
    let outcome = if call.collective.reduces() {
        reduce(board, call, &all, spare).await
    } else {
        copy(board, call, &all)
    };
    mappings.end_access();
    outcome?;
    flat::barrier(board).await.map(|()| true)
}

async fn say(board: &impl Board, step: Step, words: &[u64]) -> Result {
    board.store(board.claim(step, size_of_val(words)).await?, words);
    board.publish(step, 0, 0..board.members());
    Ok(())
}

async fn hear<const WORDS: usize>(board: &impl Board, member: usize, step: Step) -> Result<[u64; WORDS]> {
    let mut words = [0; WORDS];
    board.load(board.read(member, step, 8 * WORDS, 0).await?, &mut words);
    Ok(words)
}

/// Every member's buffers, if each can reach all of them.
async fn agree(
    board: &impl Board,
    mappings: &impl Mappings,
    call: &Call<'_>,
    step: Step,
    own: Buffers,
    names: [Name; 2],
) -> Result<Option<Vec<Buffers>>> {
    let (mut all, mut alike, mut reached) = (vec![own; board.members()], true, true);
    for member in others(board) {
        let words: [u64; 4] = hear(board, member, step).await?;
        if words == [0; 4] {
            return Ok(None);
        }
        for (side, len) in lent(call, board.members(), member).into_iter().enumerate() {
            let name = Name { allocation: words[2 * side], offset: words[2 * side + 1] };
            let view = if len == 0 { Some(Span::EMPTY) } else { mappings.view(member, name, len) };
            alike &= name.allocation == names[side].allocation;
            reached &= view.is_some();
            all[member][side] = view.unwrap_or_default();
        }
    }
    if alike && !reached {
        return Err(crate::Error::Failed("a rank's buffer is not within its symmetric allocation".into()));
    } else if !alike {
        let step = board.reserve(1);
        say(board, step, &[reached.into()]).await?;
        for member in others(board) {
            reached &= hear(board, member, step).await? == [1];
        }
    }
    Ok(reached.then_some(all))
}

/// The bytes in each member's share of a vector.
fn share(call: &Call, members: usize) -> usize {
    (call.bytes / call.element).div_ceil(members).next_multiple_of(GRAIN) * call.element
}

fn copy(board: &impl Board, call: &Call, all: &[Buffers]) -> Result {
    let (me, root, bytes) = (board.member(), call.root, call.bytes);
    match call.collective {
        // The root would stand idle, so it writes the last share of each copy.
        Bcast => {
            let cut = bytes.saturating_sub(share(call, all.len())).next_multiple_of(GRAIN);
            let pass = |to: usize, at: usize, len: usize| {
                board.copy(all[to][1].part(at, len), all[root][1].part(at, len));
            };
            if me == root { others(board).for_each(|to| pass(to, cut, bytes)) } else { pass(me, 0, cut) }
        }
        Gather => keep(board, call, me, all[root][1].chunk(me, bytes), call.input())?,
        Scatter => keep(board, call, me, call.output(), all[root][0].chunk(me, bytes))?,
        _ => {
            let block = if call.collective == Alltoall { me } else { 0 };
            for from in [me].into_iter().chain(others(board)) {
                keep(board, call, me, call.recv.get(from), all[from][0].chunk(block, bytes))?;
            }
        }
    }
    Ok(())
}

/// Partial results go to `spare`, since the output may be an operand. Two members have none.
async fn reduce(board: &impl Board, call: &Call<'_>, all: &[Buffers], spare: Span) -> Result {
    let (me, size, share) = (board.member(), call.whole(CHUNK), share(call, all.len()));
    let (start, result) = match call.collective {
        Allreduce => (me * share, all[me][1].chunk(me, share)),
        Reduce => (me * share, all[call.root][1].chunk(me, share)),
        _ => ((0..me).map(|member| call.send.get(member).len()).sum(), call.output()),
    };
    for index in 0..result.len().div_ceil(size) {
        let to = result.chunk(index, size);
        let part = move |member: usize, side: usize| all[member][side].part(start + index * size, to.len());
        fold(board, to, spare, part(me, 0), move |member| std::future::ready(Ok(part(member, 0)))).await?;
        if call.collective == Allreduce {
            others(board).for_each(|member| board.copy(part(member, 1), to));
        }
    }
    Ok(())
}
