//! The traits that algorithms run on.

use crate::{Offload, Placement, Result, Span, Tree};

/// Local work on spans. Two spans of one operation are equally long, and either the same or apart.
pub trait Memory {
    /// Copies `from` to `to`; nothing if they are the same span.
    fn copy(&self, to: Span, from: Span);

    /// Sets each element of `to` to `left ∘ right`, with the call's operation.
    fn reduce(&self, to: Span, left: Span, right: Span);

    /// Private memory with unspecified contents, which lasts until the call ends.
    fn scratch(&self, len: usize) -> Result<Span>;

    /// Writes an algorithm's own data, such as lengths, to the start of `to`.
    fn store(&self, to: Span, words: &[u64]);

    /// Reads what [`store`](Self::store) wrote, here or on another rank, from the start of `from`.
    fn load(&self, from: Span, words: &mut [u64]);
}

/// The most bytes in one post.
pub const SLOT: usize = 32 << 10;

/// The posts that a member can have outstanding. Steps that differ by a multiple of it share a cell.
pub const WINDOW: usize = 16;

/// More steps than any call takes, for calls whose size not every member knows.
pub const UNCOUNTED: usize = 1 << 32;

/// A number that names at most one post of each member. It wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Step(pub u64);

impl Step {
    /// Whether it comes before `other`.
    #[inline]
    pub fn precedes(self, other: Self) -> bool {
        (self.0.wrapping_sub(other.0) as i64) < 0
    }
}

impl std::ops::Add<usize> for Step {
    type Output = Self;

    #[inline]
    fn add(self, steps: usize) -> Self {
        Self(self.0.wrapping_add(steps as u64))
    }
}

/// Memory that a team's ranks on one node share. They are its members, numbered in rank order.
///
/// Each member writes a ring of [`WINDOW`] cells, and all of them count [`Step`]s alike. A member posts at
/// rising steps, each time to the readers that it names, and a cell is free again once those readers have
/// released its step. So a member must never need a post that is `WINDOW` steps past what it has released.
pub trait Board: Memory {
    /// This rank's number among the members.
    fn member(&self) -> usize;

    /// How many members there are.
    fn members(&self) -> usize;

    /// The members, grouped by the caches and memory that they share.
    fn tree(&self) -> &Tree;

    /// Takes the next `count` steps and gives the first. Every member takes the same counts in the same order.
    fn reserve(&self, count: usize) -> Step;

    /// Waits until the cell of `step` is free, and gives `len` bytes of it, at most [`SLOT`], to fill.
    /// This member may read them until it claims that cell again.
    async fn claim(&self, step: Step, len: usize) -> Result<Span>;

    /// Copies into a claimed span that only other members will read.
    fn stage(&self, to: Span, from: Span) {
        self.copy(to, from);
    }

    /// Shows the claimed cell to `readers`; this member is skipped if among them. `tally` is the number of
    /// bytes that the whole call moves to each reader: see [`Signature::for_pair`](crate::Signature::for_pair).
    fn publish(&self, step: Step, tally: usize, readers: impl Iterator<Item = usize>);

    /// Waits for the post of `member` at `step`, checks its signature, and gives its first `len` bytes.
    /// The only reader of a post may write an answer over it, and then say so in a post of its own.
    async fn read(&self, member: usize, step: Step, len: usize, tally: usize) -> Result<Span>;

    /// Says that this member is done with every post before `step`. The end of a call releases all its steps.
    fn release(&self, step: Step);

    /// Copies from `address` in the private memory of `member`. False if the system refuses.
    fn fetch(&self, to: Span, member: usize, address: usize) -> bool;

    /// Claims a cell, copies `from` into it and publishes it.
    #[inline]
    async fn post(
        &self,
        step: Step,
        from: Span,
        tally: usize,
        readers: impl Iterator<Item = usize> + Unpin,
    ) -> Result {
        self.stage(self.claim(step, from.len()).await?, from);
        self.publish(step, tally, readers);
        Ok(())
    }
}

/// Messages between any two ranks of a team.
///
/// There are no tags: messages from one rank to another match receives in the order that both were started.
/// A send may not finish until its receive has started. Every transfer must be finished before the call ends,
/// and its span left alone until then. Waiting for one transfer advances all of them.
pub trait Link: Memory {
    /// A send or receive under way.
    type Transfer;

    /// Starts to send `from`, which may be empty, to another rank.
    fn send(&self, peer: usize, from: Span) -> Result<Self::Transfer>;

    /// Starts to receive a message that must fill `to` exactly.
    fn receive(&self, peer: usize, to: Span) -> Result<Self::Transfer>;

    /// Starts to receive a message that may be shorter than `to`.
    fn receive_up_to(&self, peer: usize, to: Span) -> Result<Self::Transfer>;

    /// Waits for a transfer, checks a receive's signature, and gives the message's length.
    async fn finish(&self, transfer: Self::Transfer) -> Result<usize>;
}

/// One rank of a team, during one call.
pub trait Rank: Board + Link + Offload {
    /// Its rank in the team.
    fn rank(&self) -> usize;

    /// Where the team's ranks are.
    fn placement(&self) -> &Placement;
}
