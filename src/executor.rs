//! The traits that algorithms run on, over real memory and real transports, for the length of one call.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use tiercoll_algorithms::{
    Board, Collective, Error, Link, Memory, Placement, Rank, Result, Signature, Span, Step, Tree,
};

use crate::Reduction;
use crate::shm::{self, SharedBoard};
use crate::team::State;
use crate::transport::{Carried, Channel, Ticket};

/// How many polls a wait lasts before it says whom it waits for, and asks whether a member will ever come.
const SUSPICION: u32 = 256;
/// A result of this size would not stay in a core's share of the cache, so it is written past the cache.
const UNCACHED: u64 = 4 << 20;
/// No call with shorter blocks is written that way: reading a block's first lines from memory would dominate.
const SHORTEST_UNCACHED: u64 = 256 << 10;

/// One rank during one call.
///
/// Its methods are safe because it is shown only to algorithms, which cut every span from the call's own, from
/// scratch or from the board, and the call's own are valid by the contract of [`Team::run`](crate::Team::run).
///
/// With `BLOCKS`, a wait runs the wait loop itself and so is ready at once. An algorithm that never
/// suspends compiles to straight code with its state in registers, which makes a small call three times shorter.
pub struct Executor<'a, const BLOCKS: bool = false> {
    pub team: &'a State,
    pub board: &'a SharedBoard,
    pub reduction: &'a Reduction<'a>,
    pub signature: Signature,
    /// How often to look at a flag before returning `Pending`. Unused with `BLOCKS`.
    pub spins: u32,
}

/// A wait, as a future that costs no more than its closure.
struct Wait<F>(F);

impl<T, F: FnMut() -> Poll<T> + Unpin> Future for Wait<F> {
    type Output = T;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut task::Context) -> Poll<T> {
        (self.0)()
    }
}

/// Names the member that a wait about a member and a step still lacks.
trait Missing: Fn(&SharedBoard, usize, Step) -> Option<usize> + Copy + Unpin {}

impl<F: Fn(&SharedBoard, usize, Step) -> Option<usize> + Copy + Unpin> Missing for F {}

#[inline(always)]
fn reader_of_cell(board: &SharedBoard, _: usize, step: Step) -> Option<usize> {
    board.laggard(step)
}

#[inline(always)]
fn writer_of_post(board: &SharedBoard, member: usize, step: Step) -> Option<usize> {
    (!board.expect(member, step).has_arrived()).then_some(member)
}

#[inline(never)]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl<const BLOCKS: bool> Executor<'_, BLOCKS> {
    /// Waits until `missing(board, member, step)` names no member, and then does `next`.
    ///
    /// Nothing here may take the address of the future's own fields, or the compiler keeps them all in memory.
    #[inline(always)]
    fn after<T>(
        &self,
        missing: impl Missing,
        (member, step): (usize, Step),
        next: impl FnOnce() -> Result<T> + Unpin,
    ) -> impl Future<Output = Result<T>> {
        let mut next = Some(next);
        let Wait(mut poll) = Wait(
            #[inline(always)]
            move || {
                if !BLOCKS {
                    ready!(self.poll_members(missing, member, step, self.spins))?;
                } else if missing(self.board, member, step).is_some() {
                    self.block_on_members(missing, member, step).map_err(|error| *error)?;
                }
                Poll::Ready(next.take().expect("polled after its end")())
            },
        );
        // Suspending algorithms have hundreds of waits, and inlining gains them nothing.
        Wait(
            #[inline(always)]
            move || if BLOCKS { poll() } else { out_of_line(&mut poll) },
        )
    }

    #[inline(never)]
    fn block_on_members(
        &self,
        missing: impl Missing,
        member: usize,
        step: Step,
    ) -> std::result::Result<(), Box<Error>> {
        self.board.warm();
        self.team
            .context
            .wait_until(|| self.poll_members(missing, member, step, self.spins()))
            .map_err(Box::new)
    }

    #[inline(always)]
    fn poll_members(&self, missing: impl Missing, member: usize, step: Step, mut spins: u32) -> Poll<Result> {
        let polls = &self.board.polls;
        while let Some(late) = missing(self.board, member, step) {
            if spins == 0 && !BLOCKS {
                spins = self.board.extra_spins.take();
            }
            if spins == 0 {
                polls.set(polls.get() + 1);
                if polls.get().is_multiple_of(SUSPICION.into())
                    && let Some(error) = self.suspect(late)
                    && missing(self.board, member, step) == Some(late)
                {
                    return Poll::Ready(Err(error));
                }
                return Poll::Pending;
            }
            spins -= 1;
            std::hint::spin_loop();
        }
        if polls.replace(0) >= SUSPICION.into() {
            self.board.stop_awaiting();
        }
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn suspect(&self, member: usize) -> Option<Error> {
        self.awaiting(self.board.rank_of(member));
        self.board.diagnose(member, self.signature).or_else(|| self.examine(None).err())
    }

    fn examine(&self, awaited: Option<usize>) -> Result {
        let Some(channel) = &self.team.channel else { return Ok(()) };
        self.team.stalls.examine(&mut **channel.borrow_mut(), awaited)
    }

    fn awaiting(&self, rank: usize) {
        self.board.awaiting(rank, |rank| self.team.roster.number(rank));
    }

    fn spins(&self) -> u32 {
        if BLOCKS { self.team.context.crowding.spins() } else { self.spins }
    }

    /// Tests a transfer with `peer`, for the time that `polls` counts.
    fn poll_transfer(&self, ticket: Ticket, peer: usize, polls: u64) -> Poll<Result<Carried>> {
        let test = || self.channel().borrow_mut().test(ticket);
        // A rank alone on its node has no other stage to turn to, and the way back down to this wait is long.
        let mut retries = if self.board.members() == 1 { self.spins() / 8 } else { 0 };
        let mut poll = test();
        while poll.is_pending() && retries > 0 {
            (poll, retries) = (test(), retries - 1);
        }
        match poll {
            Poll::Ready(_) if polls > SUSPICION.into() => self.board.stop_awaiting(),
            Poll::Pending if polls.is_multiple_of(SUSPICION.into()) => {
                self.awaiting(peer);
                self.examine(Some(peer))?;
            }
            _ => {}
        }
        poll
    }

    /// Whether the call's result is too large to keep in the cache.
    #[inline(always)]
    fn is_uncached(&self) -> bool {
        let block = self.board.bulk.get();
        block >= SHORTEST_UNCACHED && {
            // Across nodes, a leader reads again what it has written.
            let collects = self.signature.collective().is_some_and(Collective::collects);
            let blocks = if collects && self.team.channel.is_none() { self.board.members() } else { 1 };
            // A broadcast has no input to share the cache with.
            let room = UNCACHED << u32::from(self.signature.collective() == Some(Collective::Bcast));
            block.saturating_mul(blocks as u64) >= room
        }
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

impl<const BLOCKS: bool> Memory for Executor<'_, BLOCKS> {
    #[inline]
    fn copy(&self, to: Span, from: Span) {
        // SAFETY: the spans are valid (see the type), and the same or apart by the trait's contract.
        unsafe { if self.is_uncached() { shm::stream(to, from) } else { shm::copy(to, from) } }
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

impl<const BLOCKS: bool> Board for Executor<'_, BLOCKS> {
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

    #[inline(always)]
    fn claim(&self, step: Step, len: usize) -> impl Future<Output = Result<Span>> {
        self.after(reader_of_cell, (0, step), move || Ok(self.board.claim(step, len)))
    }

    #[inline(always)]
    fn post(
        &self,
        step: Step,
        from: Span,
        tally: usize,
        readers: impl Iterator<Item = usize> + Unpin,
    ) -> impl Future<Output = Result> {
        self.after(
            reader_of_cell,
            (0, step),
            #[inline(always)]
            move || {
                self.stage(self.board.claim(step, from.len()), from);
                self.publish(step, tally, readers);
                Ok(())
            },
        )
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

    #[inline(always)]
    fn read(
        &self,
        member: usize,
        step: Step,
        len: usize,
        tally: usize,
    ) -> impl Future<Output = Result<Span>> {
        self.after(
            writer_of_post,
            (member, step),
            #[inline(always)]
            move || {
                self.board.heard_from(member);
                self.board.read_ahead(member, step, len);
                self.board.bulk.set(self.signature.for_pair(tally).bytes);
                self.board.expect(member, step).open(len, self.signature.for_pair(tally))
            },
        )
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

impl<const BLOCKS: bool> Link for Executor<'_, BLOCKS> {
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
        let poll = move || {
            polls += 1;
            self.poll_transfer(ticket, peer, polls)
        };
        let carried = if BLOCKS { self.team.context.wait_until(poll) } else { Wait(poll).await }?;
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

impl<const BLOCKS: bool> Rank for Executor<'_, BLOCKS> {
    #[inline]
    fn rank(&self) -> usize {
        self.team.roster.rank
    }

    #[inline]
    fn placement(&self) -> &Placement {
        &self.team.roster.placement
    }
}
