//! The traits that algorithms run on, over real memory and real transports, for the length of one call.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::Poll;

use tiercoll_algorithms::{Board, Error, Link, Memory, Placement, Rank, Result, Signature, Span, Step, Tree};

use crate::Reduction;
use crate::shm::{self, SharedBoard};
use crate::team::State;
use crate::transport::{Carried, Channel, Ticket};

/// How many polls a wait lasts before it says whom it waits for, and asks whether a member will ever come.
const SUSPICION: u32 = 256;
/// A result of this size would not stay in a core's share of the cache, so it is written past the cache.
const UNCACHED: u64 = 8 << 20;

/// One rank during one call.
///
/// Its methods are safe because it is shown only to algorithms, which cut every span from the call's own, from
/// scratch or from the board, and the call's own are valid by the contract of [`Team::run`](crate::Team::run).
pub struct Executor<'a> {
    pub team: &'a State,
    pub board: &'a SharedBoard,
    pub reduction: Reduction<'a>,
    pub signature: Signature,
    /// How often to look at a flag before returning `Pending`.
    pub spins: u32,
}

impl Executor<'_> {
    /// Waits until `missing` names no member.
    #[inline]
    async fn until(&self, missing: impl Fn() -> Option<usize>) -> Result {
        for _ in 0..=self.spins {
            if missing().is_none() {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        let (mut polls, mut pulse) = (0, None);
        poll_fn(move |_| {
            polls += 1;
            self.poll_members(&missing, polls, &mut pulse)
        })
        .await
    }

    #[inline(never)]
    fn poll_members(
        &self,
        missing: &dyn Fn() -> Option<usize>,
        polls: u64,
        pulse: &mut Option<std::time::Instant>,
    ) -> Poll<Result> {
        for _ in 0..self.spins / 4 {
            if missing().is_none() {
                break;
            }
            std::hint::spin_loop();
        }
        let Some(member) = missing() else {
            if polls > SUSPICION.into() {
                self.board.stop_awaiting();
            }
            return Poll::Ready(Ok(()));
        };
        if polls.is_multiple_of(SUSPICION.into()) {
            self.awaiting(self.board.rank_of(member));
            let error = self.board.diagnose(member, self.signature, pulse);
            if let Some(error) = error.filter(|_| missing() == Some(member)) {
                return Poll::Ready(Err(error));
            }
        }
        Poll::Pending
    }

    fn awaiting(&self, rank: usize) {
        self.board.awaiting(rank, |rank| self.team.roster.number(rank));
    }

    /// Tests a transfer with `peer`, for the time that `polls` counts.
    fn poll_transfer(&self, ticket: Ticket, peer: usize, polls: u64) -> Poll<Result<Carried>> {
        let poll = self.channel().borrow_mut().test(ticket);
        match poll {
            Poll::Ready(_) if polls > SUSPICION.into() => self.board.stop_awaiting(),
            Poll::Pending if polls.is_multiple_of(SUSPICION.into()) => self.awaiting(peer),
            _ => {}
        }
        poll
    }

    fn channel(&self) -> &RefCell<Box<dyn Channel>> {
        self.team.channel.as_ref().expect("only teams on several nodes use a link")
    }

    fn start_receive(&self, peer: usize, to: Span, exact: bool) -> Result<Transfer> {
        let expected = self.signature.for_pair(to.len());
        // SAFETY: the span is valid (see the type), and a call that fails abandons its transfers.
        let ticket = unsafe { self.channel().borrow_mut().receive(peer, expected, to) }?;
        Ok(Transfer { ticket, peer, room: Some(to.len()), exact })
    }
}

impl Memory for Executor<'_> {
    #[inline]
    fn copy(&self, to: Span, from: Span) {
        // SAFETY: the spans are valid (see the type), and the same or apart by the trait's contract.
        unsafe { if self.signature.bytes < UNCACHED { shm::copy(to, from) } else { shm::stream(to, from) } }
    }

    #[inline]
    fn reduce(&self, to: Span, left: Span, right: Span) {
        // SAFETY: as for `copy`.
        unsafe { self.reduction.apply(to, left, right) }
    }

    fn scratch(&self, len: usize) -> Result<Span> {
        self.team.arena.borrow_mut().take(len, &self.team.context.spares)
    }

    fn store(&self, to: Span, words: &[u64]) {
        let from = Span::new(words.as_ptr() as usize, size_of_val(words));
        self.copy(to.part(0, from.len()), from);
    }

    fn load(&self, from: Span, words: &mut [u64]) {
        let to = Span::new(words.as_mut_ptr() as usize, size_of_val(words));
        self.copy(to, from.part(0, to.len()));
    }
}

impl Board for Executor<'_> {
    #[inline]
    fn member(&self) -> usize {
        self.board.me
    }

    #[inline]
    fn members(&self) -> usize {
        self.board.members()
    }

    fn tree(&self) -> &Tree {
        &self.team.roster.tree
    }

    #[inline]
    fn reserve(&self, count: usize) -> Step {
        self.board.reserve(count)
    }

    #[inline]
    async fn claim(&self, step: Step, len: usize) -> Result<Span> {
        self.until(|| self.board.laggard(step)).await?;
        Ok(self.board.claim(step, len))
    }

    #[inline]
    fn stage(&self, to: Span, from: Span) {
        // SAFETY: as for `copy`.
        unsafe { self.board.stage(to, from) }
    }

    #[inline]
    fn publish(&self, step: Step, tally: usize, readers: impl Iterator<Item = usize>) {
        self.board.publish(step, self.signature.for_pair(tally), readers);
    }

    #[inline]
    async fn read(&self, member: usize, step: Step, len: usize, tally: usize) -> Result<Span> {
        let post = self.board.expect(member, step);
        self.until(move || (!post.has_arrived()).then_some(member)).await?;
        self.board.heard_from(member);
        post.open(len, self.signature.for_pair(tally))
    }

    #[inline]
    fn release(&self, step: Step) {
        self.board.release(step);
    }

    fn fetch(&self, to: Span, member: usize, address: usize) -> bool {
        // SAFETY: the span is valid (see the type).
        unsafe { self.board.fetch(to, member, address) }
    }
}

/// A send, or a receive with the room that it has.
pub struct Transfer {
    ticket: Ticket,
    peer: usize,
    room: Option<usize>,
    exact: bool,
}

impl Link for Executor<'_> {
    type Transfer = Transfer;

    fn send(&self, peer: usize, from: Span) -> Result<Transfer> {
        // SAFETY: the span is valid (see the type), and a call that fails abandons its transfers.
        let ticket =
            unsafe { self.channel().borrow_mut().send(peer, self.signature.for_pair(from.len()), from) }?;
        Ok(Transfer { ticket, peer, room: None, exact: false })
    }

    fn receive(&self, peer: usize, to: Span) -> Result<Transfer> {
        self.start_receive(peer, to, true)
    }

    fn receive_up_to(&self, peer: usize, to: Span) -> Result<Transfer> {
        self.start_receive(peer, to, false)
    }

    async fn finish(&self, transfer: Transfer) -> Result<usize> {
        let Transfer { ticket, peer, room, exact } = transfer;
        let mut polls = 0;
        let carried = poll_fn(move |_| {
            polls += 1;
            self.poll_transfer(ticket, peer, polls)
        })
        .await?;
        let Some(room) = room else { return Ok(carried.len) };
        let (mut ours, mut theirs) = (self.signature.for_pair(room), carried.signature);
        let fits = if exact { carried.len == room } else { carried.len <= room };
        if ours.call == theirs.call && ours.for_pair(0) == theirs.for_pair(0) {
            if fits {
                return Ok(carried.len);
            }
            (ours.bytes, theirs.bytes) = (room as u64, carried.len as u64);
        }
        Err(Error::Mismatch { peer, ours, theirs })
    }
}

impl Rank for Executor<'_> {
    #[inline]
    fn rank(&self) -> usize {
        self.team.roster.rank
    }

    #[inline]
    fn placement(&self) -> &Placement {
        &self.team.roster.placement
    }
}
