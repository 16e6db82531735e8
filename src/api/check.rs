//! The one check of a call's arguments, for every mode and language.
//!
//! It is inlined into each blocking call, where the collective is a constant and little is left.

use std::fmt;
use std::ops::Range;

use super::arguments::{Arguments, Length, Side};
use super::operator::Operator;
use crate::Collective::{self, *};
use crate::{Blocks, Call, Error, Reduction, Result, Span};

const SEND: usize = 0;
const RECEIVE: usize = 1;
const NAMES: [&str; 2] = ["send", "receive"];

/// The blocks of each side that lists them.
pub(super) type Lists = [Vec<Span>; 2];

/// A call whose listed blocks are in [`Lists`].
#[derive(Clone, Copy)]
pub(super) struct Checked {
    collective: Collective,
    root: usize,
    bytes: usize,
    element: usize,
    /// Each side's first block, or `None` if the blocks are listed.
    pub sides: [Option<Span>; 2],
}

impl Checked {
    #[inline(always)]
    pub fn call<'a>(&self, lists: &'a Lists) -> Call<'a> {
        let Self { collective, root, bytes, element, sides } = *self;
        let (send, recv) = (blocks(sides[SEND], &lists[SEND]), blocks(sides[RECEIVE], &lists[RECEIVE]));
        Call { collective, root, bytes, element, send, recv }
    }
}

#[inline(always)]
fn blocks(first: Option<Span>, list: &[Span]) -> Blocks<'_> {
    match first {
        Some(first) => Blocks::Even(first),
        None => Blocks::Listed(list),
    }
}

/// Returns with the cause. A call that is right pays nothing for it: the values that it names are moved, so they
/// stay in registers, and the error is built in line, or the compiler could not tell it from a success.
macro_rules! refuse {
    ($collective:expr, $($words:tt)*) => {
        return Err(Error::Invalid(refusal($collective, move |out| write!(out, $($words)*))))
    };
}

#[cold]
#[inline(never)]
fn refusal(collective: Collective, why: impl Fn(&mut fmt::Formatter) -> fmt::Result) -> String {
    format!("{collective}: {}", fmt::from_fn(why))
}

impl<'a> Arguments<'a> {
    /// The call's operation, if it is one for the call's elements.
    #[inline(always)]
    pub(super) fn reduction(&self) -> Result<Reduction<'a>> {
        let Self { collective, size, .. } = *self;
        let (reduction, expected) = match self.operator {
            _ if !collective.reduces() => return Ok(Reduction::None),
            None => refuse!(collective, "there is no operation"),
            Some(Operator::User(combine, size)) => (Reduction::Custom(&**combine), size),
            Some(Operator::Predefined(element, op)) => match Reduction::predefined(element, op) {
                Some(reduction) => (reduction, element.size()),
                None => refuse!(collective, "{op} is not defined on {element}"),
            },
        };
        if size != expected {
            refuse!(collective, "the operation is for elements of {expected} bytes, but these have {size}");
        }
        Ok(reduction)
    }

    /// The call as `rank` of `ranks` makes it. No block leaves its slice, and none that is written meets another.
    #[inline(always)]
    pub(super) fn check(&self, rank: usize, ranks: usize, lists: &mut Lists) -> Result<Checked> {
        let Self { collective, root, size, in_place, .. } = *self;
        if root >= ranks {
            refuse!(collective, "the root is {root}, but the ranks are 0 to {}", ranks - 1);
        }
        const NONE: Option<Span> = Some(Span::EMPTY);
        let [sent, received] = &mut *lists;
        // Each side, and how many blocks it has.
        let (sides, widths) = match collective {
            Barrier => ([NONE; 2], [0, 0]),
            Bcast => ([Some(self.one(RECEIVE)?); 2], [0, 1]),
            Reduce | Gather | Gatherv if rank != root => ([Some(self.one(SEND)?), NONE], [1, 0]),
            Exscan if rank == 0 => ([Some(self.one(SEND)?), NONE], [1, 0]),
            Scatter | Scatterv if rank != root => ([NONE, Some(self.one(RECEIVE)?)], [0, 1]),
            Reduce | Allreduce | Scan | Exscan => {
                let input = self.one(SEND)?;
                ([Some(input), Some(self.own(RECEIVE, input)?)], [1, 1])
            }
            Gather | Gatherv | Allgather | Allgatherv => {
                let all = self.all(RECEIVE, ranks, received)?;
                ([Some(self.own(SEND, blocks(all, received).get(rank))?), all], [1, ranks])
            }
            Scatter | Scatterv => {
                let all = self.all(SEND, ranks, sent)?;
                ([all, Some(self.own(RECEIVE, blocks(all, sent).get(rank))?)], [ranks, 1])
            }
            ReduceScatter | ReduceScatterBlock => {
                let all = self.all(SEND, ranks, sent)?;
                let at_start = Span::new(self.sides[SEND].address, blocks(all, sent).get(rank).len());
                ([all, Some(self.own(RECEIVE, at_start)?)], [ranks, 1])
            }
            Alltoall | Alltoallv | Alltoallw => {
                let to = self.all(RECEIVE, ranks, received)?;
                let from = self.all(if in_place { RECEIVE } else { SEND }, ranks, sent)?;
                self.compare(blocks(from, sent).get(rank), blocks(to, received).get(rank))?;
                ([from, to], [ranks, ranks])
            }
        };
        let bytes = match collective.has_size() {
            true => largest(sides[SEND], sent).max(largest(sides[RECEIVE], received)),
            false => 0,
        };
        let element = if collective.reduces() { size.max(1) } else { 1 };
        let checked = Checked { collective, root, bytes, element, sides };
        let Call { send, recv, .. } = checked.call(lists);
        let is_tangled = matches!(recv, Blocks::Listed(list) if !ascend(list));
        if is_tangled || !in_place && meet(hull(send, widths[SEND]), hull(recv, widths[RECEIVE])) {
            check_overlaps(collective, &[send, recv], widths, rank)?;
        }
        Ok(checked)
    }

    /// The `count` elements from `offset` in a side's buffer.
    #[inline(always)]
    fn span(&self, side: usize, offset: usize, count: usize) -> Result<Span> {
        let (Side { address, .. }, name, size) = (self.sides[side], NAMES[side], self.size);
        let end = offset.checked_add(count).and_then(|end| end.checked_mul(size));
        match end.filter(|&end| end <= isize::MAX as usize && address.checked_add(end).is_some()) {
            None if offset == 0 => {
                refuse!(
                    self.collective,
                    "{count} elements of {size} bytes overflow the {name} buffer's addresses"
                )
            }
            None => refuse!(
                self.collective,
                "{count} elements of {size} bytes at offset {offset} overflow the {name} buffer's addresses"
            ),
            Some(1..) if address == 0 => refuse!(self.collective, "the {name} buffer is null"),
            Some(_) => Ok(Span::new(address + offset * size, count * size)),
        }
    }

    /// A side that is one block.
    #[inline(always)]
    fn one(&self, side: usize) -> Result<Span> {
        let (Length::Whole(count) | Length::Block(count)) = self.sides[side].length;
        self.span(side, 0, count)
    }

    /// A side that is this rank's own block, which is `other` in the other side's buffer.
    #[inline(always)]
    fn own(&self, side: usize, other: Span) -> Result<Span> {
        if self.in_place {
            return Ok(other);
        }
        let own = self.one(side)?;
        if side == SEND { self.compare(own, other) } else { self.compare(other, own) }.map(|()| own)
    }

    #[inline(always)]
    fn compare(&self, sent: Span, received: Span) -> Result {
        let size = self.size;
        if sent.len() != received.len() {
            refuse!(
                self.collective,
                "this rank's block has a length of {} in the send buffer, but of {} in the receive buffer",
                sent.len() / size,
                received.len() / size
            );
        }
        Ok(())
    }

    /// A side that has a block for each rank: its first block, or `None` if they are now in `list`.
    #[inline(always)]
    fn all(&self, side: usize, ranks: usize, list: &mut Vec<Span>) -> Result<Option<Span>> {
        let (collective, name) = (self.collective, NAMES[side]);
        if collective.compares_pairs() || collective == ReduceScatter {
            return self.list(side, ranks, list).map(|()| None);
        }
        let count = match self.sides[side].length {
            Length::Block(count) => count,
            Length::Whole(length) if length.is_multiple_of(ranks) => length / ranks,
            Length::Whole(length) => {
                refuse!(
                    collective,
                    "the {name} buffer's length is {length}, which is not {ranks} equal blocks"
                )
            }
        };
        let Some(total) = count.checked_mul(ranks) else {
            refuse!(collective, "{ranks} blocks of {count} elements overflow the {name} buffer's addresses")
        };
        Ok(Some(Span::new(self.span(side, 0, total)?.address(), count * self.size)))
    }

    fn list(&self, side: usize, ranks: usize, list: &mut Vec<Span>) -> Result {
        let (collective, name, Side { address, length, layout }) =
            (self.collective, NAMES[side], self.sides[side]);
        for (what, given) in
            [("counts", layout.counts.len()), ("offsets", layout.offsets.map_or(ranks, <[_]>::len))]
        {
            if given != ranks {
                refuse!(
                    collective,
                    "the {name} {what} have a length of {given}, but there are {ranks} ranks"
                );
            }
        }
        if collective == ReduceScatter && layout.offsets.is_some() {
            refuse!(collective, "its blocks follow each other, and take no offsets");
        }
        list.clear();
        let mut end = 0;
        for (rank, &count) in layout.counts.iter().enumerate() {
            let offset = match layout.offsets {
                // The offset of an empty block may be anything.
                Some(_) if count == 0 => {
                    list.push(Span::new(address, 0));
                    continue;
                }
                Some(offsets) => offsets[rank],
                None => end,
            };
            list.push(self.span(side, offset, count)?);
            end = offset + count;
            if let Length::Whole(length) = length
                && end > length
            {
                refuse!(
                    collective,
                    "rank {rank}'s block ends at {end}, but the {name} buffer's length is {length}"
                );
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn largest(first: Option<Span>, list: &[Span]) -> usize {
    first.map(Span::len).or_else(|| list.iter().map(|block| block.len()).max()).unwrap_or(0)
}

#[inline(always)]
fn range(span: &Span) -> Range<usize> {
    span.address()..span.address() + span.len()
}

#[inline(always)]
fn meet(one: Range<usize>, other: Range<usize>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// The least range that holds a side's `width` blocks.
#[inline(always)]
fn hull(side: Blocks, width: usize) -> Range<usize> {
    match side {
        Blocks::Even(first) => first.address()..first.address() + width * first.len(),
        Blocks::Listed(list) => {
            let both =
                |one: Range<usize>, other: Range<usize>| one.start.min(other.start)..one.end.max(other.end);
            list.iter().map(range).reduce(both).unwrap_or_default()
        }
    }
}

/// Whether each block starts after the one before has ended.
fn ascend(list: &[Span]) -> bool {
    let filled = list.iter().filter(|block| !block.is_empty());
    filled.map(range).is_sorted_by(|one, next| one.end <= next.start)
}

/// Refuses blocks that meet, unless the sides are one buffer in just the way that a call in place has it.
#[cold]
fn check_overlaps(collective: Collective, sides: &[Blocks; 2], widths: [usize; 2], rank: usize) -> Result {
    let [send, receive] = sides;
    let each = |side: usize| (0..widths[side]).map(move |index| sides[side].get(index));
    let mut written: Vec<Span> = each(RECEIVE).filter(|block| !block.is_empty()).collect();
    written.sort_unstable_by_key(|block| block.address());
    if !ascend(&written) {
        refuse!(collective, "two blocks of the receive buffer overlap");
    }
    let is_in_place = match collective {
        Gather | Gatherv | Allgather | Allgatherv => send.get(0) == receive.get(rank),
        Scatter | Scatterv => send.get(rank) == receive.get(0),
        ReduceScatter | ReduceScatterBlock => send.get(0).address() == receive.get(0).address(),
        _ => each(SEND).eq(each(RECEIVE)),
    };
    let is_written = |read: Span| {
        let next = written.partition_point(|block| range(block).end <= read.address());
        written.get(next).is_some_and(|block| meet(range(block), range(&read)))
    };
    if !is_in_place && each(SEND).any(is_written) {
        refuse!(collective, "the send and the receive buffer overlap, but not as those of a call in place");
    }
    Ok(())
}
