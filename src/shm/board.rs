//! One team's board: the operations of [`tiercoll_algorithms::Board`] on real shared memory.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::time::Instant;

use tiercoll_algorithms::{Error, Result, SLOT, Signature, Span, Step, WINDOW};
use tiercoll_kernels::prefetch;

use super::copy::Stager;
use super::layout::{self, INLINE, MEDIUM, SEGMENT, SKEW, Slot, lane_offset};
use super::peer::Peer;
use super::pool::{FIRST_STEP, Ledger, Member, Pool, Seat};

/// Up to this many members, it pays to keep track of the slowest.
const FEW: usize = 16;

/// More steps than any member lags by: 2²⁸ calls of uncounted size.
const ERA: u64 = 1 << 60;

/// The longest post whose successor is warmed. Warming a longer one would outlast the wait.
const WARMED: usize = 8 << 10;

/// What this rank knows of its team's board. One call uses it at a time.
pub struct SharedBoard {
    pub me: usize,
    pub(super) ledger: Arc<Ledger>,
    pool: Arc<Pool>,
    /// This rank's slot, by number and through the writable mapping.
    index: usize,
    slot: *const Slot,
    /// Where that mapping starts, and what the slot's counters add to the team's steps.
    base: usize,
    shift: u64,
    /// The first step of the current call, and the first that is not reserved.
    pub(super) start: Cell<Step>,
    next: Cell<Step>,
    /// For each member, a step that it is known to have released: its own line is read only when this falls short.
    known: Box<[Cell<Step>]>,
    /// A step that all other members are known to have released. It spares most posts the look at their readers.
    floor: Cell<Step>,
    /// For each cell, the step that it holds and where its payload lies.
    cells: [Cell<(Step, u32)>; WINDOW],
    /// For each 64 members and each cell, those that may still be reading it.
    readers: Box<[[Cell<u64>; WINDOW]]>,
    /// The lane that the current call has borrowed.
    lane: Cell<Option<usize>>,
    stager: Stager,
    /// The size of the current call, or of the block that was read last where a call has none.
    pub bulk: Cell<u64>,
    /// Where cell 0 would have held the last payload, how far apart the cells' are, and its length.
    to_warm: Cell<Option<(usize, usize, usize)>>,
    /// How often the current wait has been polled in vain, and when it last found each member alive.
    pub polls: Cell<u64>,
    pub(super) pulses: Box<[Cell<Option<Instant>>]>,
    /// How often the next poll in vain looks again. A program that waits for a call as soon as it has started it
    /// then sees the post at once, not after another turn of its host's progress engine.
    pub extra_spins: Cell<u32>,
}

/// The cells take turns in an order with no stride. A reader's prefetcher would otherwise take the next post's lines
/// from their writer.
#[inline]
fn cell_of(step: Step) -> usize {
    const { assert!(WINDOW == 16) };
    0x7d4a_18e5_b2f6_c390_u64.wrapping_shr(4 * (step.0 as u32 % 16)) as usize % WINDOW
}

impl SharedBoard {
    /// A board over the `members`' slots, of which number `me` came from `pool`.
    pub fn new(pool: Arc<Pool>, me: usize, members: impl Iterator<Item = (usize, Arc<Peer>, Seat)>) -> Self {
        let mut index = 0;
        let seated = members.enumerate().map(|(member, (rank, peer, seat))| {
            if member == me {
                index = seat.slot as usize;
            }
            Member::new(rank, peer, seat)
        });
        let ledger = Ledger::new(seated.collect());
        Self {
            me,
            index,
            slot: pool.segment.mapping.slot(index),
            start: FIRST_STEP.into(),
            next: FIRST_STEP.into(),
            known: vec![FIRST_STEP.into(); ledger.members.len()].into(),
            floor: FIRST_STEP.into(),
            cells: std::array::from_fn(|_| (Step(FIRST_STEP.0 - 1), 0).into()),
            readers: vec![Default::default(); ledger.members.len().div_ceil(64)].into(),
            lane: None.into(),
            stager: Stager::default(),
            to_warm: None.into(),
            bulk: 0.into(),
            polls: 0.into(),
            extra_spins: 0.into(),
            pulses: vec![None.into(); ledger.members.len()].into(),
            shift: ledger.members[me].count(Step(0)),
            base: pool.segment.mapping.base,
            ledger,
            pool,
        }
    }

    #[inline]
    pub fn members(&self) -> usize {
        self.known.len()
    }

    #[inline]
    pub(super) fn slot(&self) -> &Slot {
        // SAFETY: it came from a reference into the mapping that `pool` keeps.
        unsafe { &*self.slot }
    }

    /// The value that stands for `step` in this rank's counters.
    #[inline]
    pub(super) fn count(&self, step: Step) -> u64 {
        step.0.wrapping_add(self.shift)
    }

    /// Ends a call that went well, and releases all its steps.
    #[inline]
    pub fn leave(&self) {
        // Every call takes a step, so that its first step names it.
        let end = self.next.get() + usize::from(self.next == self.start);
        self.next.set(end);
        if (self.start.replace(end).0 ^ end.0) >= ERA {
            self.forget_the_past();
        }
        self.release(end);
        if self.cells[cell_of(end)].get().0.precedes(self.floor.get()) {
            // The next post then needs only its reader's trip, if it comes before the reader looks.
            let next = self.slot().cells[cell_of(end)].inline.get() as usize;
            prefetch::for_writing(next);
            prefetch::for_writing(next + (self.bulk.get() as usize).clamp(1, INLINE) - 1);
        }
        if let Some(lane) = self.lane.take() {
            self.ledger.park(lane, end);
        }
    }

    /// Steps compare rightly only within half their range, so what has not changed for an era is brought forward.
    #[cold]
    fn forget_the_past(&self) {
        let horizon = Step(self.start.get().0.wrapping_sub(ERA));
        self.floor.set(horizon);
        self.known.iter().for_each(|known| known.set(horizon));
        for cell in self.cells.iter().filter(|cell| cell.get().0.precedes(horizon)) {
            cell.set((Step(horizon.0.wrapping_sub(1)), 0));
        }
    }

    /// The first step of the current call, or of the next if none is under way.
    pub fn position(&self) -> Step {
        self.start.get()
    }

    #[inline]
    pub fn reserve(&self, count: usize) -> Step {
        self.next.replace(self.next.get() + count)
    }

    /// A member that may still be reading the cell that `step` needs.
    #[inline]
    pub fn laggard(&self, step: Step) -> Option<usize> {
        let cell = cell_of(step);
        let held = self.cells[cell].get().0;
        if held.precedes(self.floor.get()) { None } else { self.find_laggard(cell, held) }
    }

    #[inline(never)]
    fn find_laggard(&self, cell: usize, held: Step) -> Option<usize> {
        for (word, readers) in self.readers.iter().enumerate() {
            let mut rest = readers[cell].get();
            while rest != 0 {
                let member = word * 64 + rest.trailing_zeros() as usize;
                let known = &self.known[member];
                if !held.precedes(known.get()) {
                    known.set(self.ledger.members[member].released());
                    if !held.precedes(known.get()) {
                        readers[cell].set(rest);
                        return Some(member);
                    }
                }
                rest &= rest - 1;
            }
            readers[cell].set(0);
        }
        if self.members() <= FEW {
            let others = self.known.iter().enumerate().filter(|&(member, _)| member != self.me);
            let earlier = |one: Step, other: Step| if one.precedes(other) { one } else { other };
            self.floor.set(others.map(|(_, known)| known.get()).fold(self.start.get(), earlier));
        }
        None
    }

    /// Room for the payload of `step`, which must have no [`laggard`](Self::laggard).
    #[inline]
    pub fn claim(&self, step: Step, len: usize) -> Span {
        let (cell, base) = (cell_of(step), self.base);
        let address = if len <= INLINE {
            self.slot().cells[cell].inline.get() as usize
        } else {
            let (first, stride) = if len <= MEDIUM {
                (self.slot().medium.0.get() as usize, MEDIUM)
            } else {
                assert!(len <= SLOT, "a post longer than a slot");
                let lane = self.lane.get().unwrap_or_else(|| self.pool.borrow_lane(&self.ledger));
                self.lane.set(Some(lane));
                (base + lane_offset(lane) + SKEW, SLOT)
            };
            self.to_warm.set((len <= WARMED && !self.stager.streams()).then_some((first, stride, len)));
            first + cell * stride
        };
        self.cells[cell].set((step, (address - base) as u32));
        Span::new(address, len)
    }

    /// Takes the lines of the likely next post back from their readers, for a rank that has nothing else to do.
    /// That post is guessed to be like the last, and to open the next call.
    #[inline]
    pub fn warm(&self) {
        let cell = cell_of(self.next.get());
        if let Some((first, stride, len)) = self.to_warm.take()
            && self.cells[cell].get().0.precedes(self.start.get())
        {
            let start = first + cell * stride;
            (start..start + len).step_by(prefetch::LINE).for_each(prefetch::for_writing);
        }
    }

    /// Copies into a claimed span that only other members will read.
    ///
    /// # Safety
    /// The spans are valid memory of one length, and apart.
    #[inline]
    pub unsafe fn stage(&self, to: Span, from: Span) {
        // SAFETY: the caller's promise.
        unsafe { self.stager.stage(to, from) }
    }

    #[inline]
    pub fn publish(&self, step: Step, signature: Signature, readers: impl Iterator<Item = usize>) {
        let index = cell_of(step);
        let cell = &self.slot().cells[index];
        cell.bytes.store(signature.bytes, Relaxed);
        cell.call.store(signature.call, Relaxed);
        cell.place.store(self.cells[index].get().1, Relaxed);
        cell.stamp.raise(self.count(step + 1));
        if let [words] = &*self.readers {
            words[index].set(readers.fold(0, |set, reader| set | 1 << reader) & !(1 << self.me));
        } else {
            self.readers.iter().for_each(|words| words[index].set(0));
            for reader in readers.filter(|&reader| reader != self.me) {
                let word = &self.readers[reader / 64][index];
                word.set(word.get() | 1 << (reader % 64));
            }
        }
    }

    /// The post of `member` at `step`, which need not be there yet.
    #[inline]
    pub fn expect(&self, member: usize, step: Step) -> Expected<'_> {
        let writer = &self.ledger.members[member];
        Expected { writer, cell: &writer.slot().cells[cell_of(step)], stamp: writer.count(step + 1) }
    }

    /// Notes that `member` has posted in the current call, and so has released all earlier ones.
    #[inline]
    pub fn heard_from(&self, member: usize) {
        if self.known[member].get().precedes(self.start.get()) {
            self.known[member].set(self.start.get());
        }
    }

    /// Asks for the flag after `step` of a `member` that did not wait for this rank, and may be calls ahead of it.
    #[inline]
    pub fn read_ahead(&self, member: usize, step: Step, len: usize) {
        if self.cells[cell_of(step)].get().0 != step {
            let next = self.expect(member, step + 1).cell.inline.get() as usize;
            prefetch::for_reading(next);
            prefetch::for_reading(next + len.clamp(1, INLINE) - 1);
        }
    }

    #[inline]
    pub fn release(&self, step: Step) {
        self.slot().released.0.raise(self.count(step));
    }

    /// Copies from `address` in the private memory of `member`.
    ///
    /// # Safety
    /// `to` is writable.
    pub unsafe fn fetch(&self, to: Span, member: usize, address: usize) -> bool {
        let owner = &self.ledger.members[member];
        // SAFETY: the caller's promise.
        let is_copied = unsafe { owner.peer.fetch(to, address) }.is_ok();
        // A member that has failed has given its buffer back to the program, perhaps in mid-copy.
        fence(Acquire);
        is_copied && owner.slot().status.0.failed.value() == 0
    }
}

impl Drop for SharedBoard {
    fn drop(&mut self) {
        // The members of a team that failed count their steps differently, so its slot is never safe again.
        if self.slot().status.0.failed.value() == 0 {
            self.pool.retire(self.index, &self.ledger, self.next.get());
        }
    }
}

/// A post that a member is waiting for.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    writer: &'a Member,
    cell: &'a layout::Cell,
    stamp: u64,
}

impl Expected<'_> {
    #[inline]
    pub fn has_arrived(self) -> bool {
        self.cell.stamp.value() == self.stamp
    }

    /// The first `len` bytes of a post that has arrived, if it has the signature `ours`.
    #[inline]
    pub fn open(self, len: usize, ours: Signature) -> Result<Span> {
        let theirs = Signature { call: self.cell.call.load(Relaxed), bytes: self.cell.bytes.load(Relaxed) };
        let place = self.cell.place.load(Relaxed) as usize;
        if theirs != ours || place + len > SEGMENT {
            return Err(Error::Mismatch { peer: self.writer.rank, ours, theirs });
        }
        Ok(Span::new(self.writer.base + place, len))
    }
}
