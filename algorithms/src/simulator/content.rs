//! What simulated memory holds in place of bytes.

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

use super::mix;
use crate::Order;

/// A reduction of some ranks' vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Term {
    /// A digest of the expression, with its brackets and the order of its operands.
    pub tree: u64,
    /// The sum of the operands' marks, which tells the operands whatever their order.
    pub marks: u64,
    pub operands: u32,
    /// The leftmost operand's rank.
    pub first: u32,
    /// The strongest order that it keeps.
    pub order: Order,
}

impl Term {
    /// The input of `rank` to call number `call`.
    pub fn input(call: usize, rank: usize) -> Self {
        let mark = mix((call as u64) << 32 | rank as u64);
        Self { tree: mark, marks: mark, operands: 1, first: rank as u32, order: Order::LeftFold }
    }

    pub fn combine(self, right: Self) -> Self {
        let order = match right.operands {
            _ if self.first.wrapping_add(self.operands) != right.first => Order::Any,
            1 => Order::LeftFold,
            _ => Order::Ranks,
        };
        Self {
            tree: mix(mix(self.tree) ^ right.tree),
            marks: self.marks.wrapping_add(right.marks),
            operands: self.operands.saturating_add(right.operands),
            first: self.first,
            order: order.min(self.order).min(right.order),
        }
    }
}

/// A sequence of bytes, of which memory holds parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// Whatever was there before.
    Unwritten,
    /// The user's own bytes between the blocks of a buffer.
    Gap,
    /// All that the call of this number moves, block after block, so that gathered blocks join into one run.
    Data(usize),
    /// A reduction's operand or result.
    Vector(Term),
    /// The eight bytes of a stored word.
    Word(u64),
}

/// The bytes of `content` from `offset`, at `start..end` of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub start: usize,
    pub end: usize,
    pub content: Content,
    pub offset: usize,
}

impl Run {
    pub fn new(at: Range<usize>, content: Content, offset: usize) -> Self {
        Self { start: at.start, end: at.end, content, offset }
    }

    /// The part that lies within `range`, which it must overlap.
    pub fn within(self, range: &Range<usize>) -> Self {
        let start = self.start.max(range.start);
        Self { start, end: self.end.min(range.end), offset: self.offset + (start - self.start), ..self }
    }

    fn continues(&self, before: &Self) -> bool {
        self.content == before.content
            && (self.content == Content::Unwritten
                || self.offset == before.offset + before.end - before.start)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, end, offset, .. } = self;
        write!(out, "bytes {start}..{end} hold ")?;
        match self.content {
            Content::Unwritten => write!(out, "unwritten memory"),
            Content::Gap => write!(out, "a gap between blocks"),
            Content::Data(call) => write!(out, "the data of call {call} from offset {offset}"),
            Content::Word(word) => write!(out, "the word {word} from its byte {offset}"),
            Content::Vector(Term { operands, first, order, .. }) => write!(
                out,
                "{operands} operand(s) from offset {offset}, starting with rank {first}'s, in order {order:?}"
            ),
        }
    }
}

/// The contents of a span, counted from its start.
pub(super) type Runs = SmallVec<[Run; 2]>;

/// A buffer's contents: runs that cover it in order, each as long as it can be.
#[derive(Clone, Debug, Default)]
pub(super) struct Buffer(Vec<Run>);

impl Buffer {
    /// Makes it `len` bytes of `content`.
    pub fn reset(&mut self, len: usize, content: Content) {
        self.0.clear();
        self.0.extend((len > 0).then(|| Run::new(0..len, content, 0)));
    }

    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |run| run.end)
    }

    fn overlapping(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.0.partition_point(|run| run.end <= range.start);
        first..first + self.0[first..].iter().take_while(|run| run.start < range.end).count()
    }

    pub fn has_gap(&self, range: &Range<usize>) -> bool {
        self.0[self.overlapping(range)].iter().any(|run| run.content == Content::Gap)
    }

    /// The contents of `range`, which is not empty.
    pub fn read(&self, range: &Range<usize>) -> Runs {
        let shifted = |run: Run| Run { start: run.start - range.start, end: run.end - range.start, ..run };
        self.0[self.overlapping(range)].iter().map(|run| shifted(run.within(range))).collect()
    }

    /// Puts `runs` at `start`.
    pub fn write(&mut self, start: usize, runs: &[Run]) {
        let Some(last) = runs.last() else { return };
        let end = start + last.end;
        // One byte more on each side takes in the neighbours that may join.
        let replaced = self.overlapping(&(start.saturating_sub(1)..end + 1));
        let (head, tail) = (self.0[replaced.start], self.0[replaced.end - 1]);
        let head = (head.start < start).then(|| head.within(&(0..start)));
        let tail = (tail.end > end).then(|| tail.within(&(end..usize::MAX)));
        let middle = runs.iter().map(|run| Run { start: start + run.start, end: start + run.end, ..*run });

        let mut joined = SmallVec::<[Run; 4]>::new();
        for run in head.into_iter().chain(middle).chain(tail) {
            match joined.last_mut() {
                Some(before) if run.continues(before) => before.end = run.end,
                _ => joined.push(run),
            }
        }
        self.0.splice(replaced, joined.iter().copied());
    }
}

/// Reduces two spans' contents, or says why they are not the same whole elements of two vectors.
pub(super) fn reduce(left: &[Run], right: &[Run], element: usize) -> Result<Runs, String> {
    let (mut result, mut lefts, mut rights) = (Runs::new(), left, right);
    while let ([left, ..], [right, ..]) = (lefts, rights) {
        let range = left.start.max(right.start)..left.end.min(right.end);
        let (one, other) = (left.within(&range), right.within(&range));
        let whole = [range.start, range.end, one.offset].iter().all(|at| at.is_multiple_of(element));
        match (one.content, other.content) {
            (Content::Vector(first), Content::Vector(second)) if whole && one.offset == other.offset => {
                result.push(Run { content: Content::Vector(first.combine(second)), ..one });
            }
            _ => {
                return Err(format!(
                    "reduces what are not the same whole elements of {element} bytes: \
                     on the left {one}; on the right {other}"
                ));
            }
        }
        lefts = &lefts[usize::from(left.end == range.end)..];
        rights = &rights[usize::from(right.end == range.end)..];
    }
    Ok(result)
}
