//! One suite for each of [`Board`](crate::Board) and [`Link`](crate::Link), which all their implementations pass.
//!
//! Every rank of a team of at least two runs a suite as one call, all with the same signature. A broken promise
//! comes back as an [`Error::Failed`] that names it, or as a hang. Data is written with [`Memory::store`], at
//! any alignment, so the suites run on symbolic memory as they do on real.

mod board;
mod link;

pub use board::{board, fetch};
pub use link::link;

use crate::{Error, Memory, Result, Span};

/// Fails with `promise` unless it is `kept`.
fn expect(kept: bool, promise: impl FnOnce() -> String) -> Result {
    if kept { Ok(()) } else { Err(Error::Failed(format!("broken promise: {}", promise()))) }
}

/// The contents of a span that tell who wrote it, and when. Only whole words are written: all of them in up to
/// 32 KiB, and an even sample, with the last, in more.
#[derive(Clone, Copy, Debug)]
struct Pattern {
    writer: usize,
    serial: usize,
}

impl Pattern {
    /// What is in a buffer before the data arrives, and after it is gone.
    const STALE: Self = Self { writer: usize::MAX, serial: 0 };

    fn words(self, span: Span) -> impl Iterator<Item = (Span, u64)> {
        let count = span.len() / 8;
        let seed = (self.writer as u64) << 48 ^ (self.serial as u64) << 24;
        let places = (0..count).step_by(count.div_ceil(4096).max(1)).chain(count.checked_sub(1));
        places.map(move |index| {
            (span.chunk(index, 8), (!seed ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
        })
    }

    fn write(self, memory: &impl Memory, span: Span) {
        self.words(span).for_each(|(place, word)| memory.store(place, &[word]));
    }

    /// A new buffer of at least `len` bytes, in whole words, that holds it.
    fn buffer(self, memory: &impl Memory, len: usize) -> Result<Span> {
        let buffer = memory.scratch(len.next_multiple_of(8))?;
        self.write(memory, buffer);
        Ok(buffer)
    }

    fn check(self, memory: &impl Memory, span: Span, promise: &str) -> Result {
        self.words(span).try_for_each(|(place, word)| {
            let (mut found, at) = ([0], place.address() - span.address());
            memory.load(place, &mut found);
            expect(found == [word], || format!("{promise}: byte {at} of {} is not from {self:?}", span.len()))
        })
    }
}

/// `buffer` cut at `len`. Moving both parts lets a length that is no whole number of words be checked.
fn cut(buffer: Span, len: usize) -> [Span; 2] {
    [buffer.part(0, len), buffer.part(len, usize::MAX)]
}

/// Every small size, and the sizes at and either side of each power of two up to `largest`.
fn sizes(largest: usize) -> impl Iterator<Item = usize> {
    let edges = (8..=largest.ilog2()).flat_map(|bits| (1 << bits) - 1..=(1 << bits) + 1);
    (0..=136).chain(edges).filter(move |&size| size <= largest)
}
