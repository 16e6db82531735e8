//! Deals out a segment's slots and lanes, and takes them back once no peer can still be reading them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use tiercoll_algorithms::Step;

use super::layout::{Slot, TEAMS};
use super::peer::{Address, Peer};
use super::segment::Segment;

/// The lanes that keep their memory: 3 MiB. Further ones hold memory only while their data is on its way.
const RESIDENT: usize = 6;
/// Counters start just short of wrapping, so that every job tests the wrap.
pub const FIRST_STEP: Step = Step(u64::MAX - 1000);
/// In [`Ledger::lane`]: the team has no lane, or is using it.
const NO_LANE: usize = usize::MAX;

/// A slot, as its owner announces it to a new team.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Seat {
    pub slot: u64,
    /// Where the slot's counters stand. They go on rising from team to team, so old values never recur.
    pub count: u64,
}

/// One member's slot, as mapped here.
pub struct Member {
    slot: *const Slot,
    /// Where its segment is mapped.
    pub base: usize,
    /// What its counters add to the team's steps.
    shift: u64,
    pub rank: usize,
    pub peer: Arc<Peer>,
}

// SAFETY: the pointer is into a mapping that `peer` keeps, and a slot is made to be shared.
unsafe impl Send for Member {}
// SAFETY: as for `Send`.
unsafe impl Sync for Member {}

impl Member {
    pub fn new(rank: usize, peer: Arc<Peer>, seat: Seat) -> Self {
        let (slot, base) = (&raw const *peer.mapping.slot(seat.slot as usize), peer.mapping.base);
        Self { slot, base, shift: seat.count.wrapping_sub(FIRST_STEP.0), rank, peer }
    }

    #[inline]
    pub fn slot(&self) -> &Slot {
        // SAFETY: it came from a reference into the mapping that `peer` keeps.
        unsafe { &*self.slot }
    }

    /// The value that stands for `step` in this member's counters.
    #[inline]
    pub fn count(&self, step: Step) -> u64 {
        step.0.wrapping_add(self.shift)
    }

    /// The step that a value in this member's counters stands for.
    #[inline]
    pub fn step(&self, count: u64) -> Step {
        Step(count.wrapping_sub(self.shift))
    }

    #[inline]
    pub fn released(&self) -> Step {
        self.step(self.slot().released.0.value())
    }
}

/// What the pool needs to know of a team, even after it is freed.
pub struct Ledger {
    pub members: Box<[Member]>,
    /// The lane that the team used last, while it is idle and not yet taken by another.
    lane: AtomicUsize,
    /// The end of the last call that used it.
    lane_end: AtomicU64,
}

impl Ledger {
    pub fn new(members: Box<[Member]>) -> Arc<Self> {
        Arc::new(Self { members, lane: NO_LANE.into(), lane_end: FIRST_STEP.0.into() })
    }

    fn drained(&self, end: Step) -> bool {
        self.members.iter().all(|member| !member.released().precedes(end))
    }

    /// Leaves `lane` idle at the `end` of a call.
    #[inline]
    pub fn park(&self, lane: usize, end: Step) {
        self.lane_end.store(end.0, Relaxed);
        self.lane.store(lane, Release);
    }

    /// Takes `lane` from this team if it is idle and all its posts are read. Only under the lanes' lock.
    fn surrender(&self, lane: usize) -> bool {
        if self.lane.compare_exchange(lane, NO_LANE, Acquire, Relaxed).is_err() {
            return false;
        }
        let drained = self.drained(Step(self.lane_end.load(Relaxed)));
        if !drained {
            self.lane.store(lane, Release);
        }
        drained
    }
}

/// A slot that was given back.
struct Returned {
    slot: usize,
    /// The team that may still be reading it, and the step at which it will be done.
    team: Option<(Arc<Ledger>, Step)>,
}

#[derive(Default)]
struct Slots {
    /// How many have ever been dealt.
    dealt: usize,
    returned: Vec<Returned>,
}

/// This process's segment, and who has which part of it.
pub struct Pool {
    pub segment: Segment,
    slots: Mutex<Slots>,
    lanes: Mutex<Vec<Option<Arc<Ledger>>>>,
    /// Whether more than the resident lanes hold memory.
    overflowing: AtomicBool,
}

impl Pool {
    pub(super) fn new(segment: Segment) -> Self {
        Self { segment, slots: Mutex::default(), lanes: Mutex::default(), overflowing: false.into() }
    }

    /// How peers find the segment.
    pub fn address(&self) -> Address {
        self.segment.address()
    }

    /// The random number that names this process.
    pub fn identity(&self) -> u64 {
        self.segment.identity()
    }

    /// A slot for a new team, unless all are taken.
    pub fn take_slot(&self) -> Option<Seat> {
        let mut slots = self.slots.lock().unwrap();
        let quiet = |slot: &Returned| slot.team.as_ref().is_none_or(|(team, end)| team.drained(*end));
        let index = match slots.returned.iter().rposition(quiet) {
            Some(position) => slots.returned.remove(position).slot,
            None if slots.dealt == TEAMS => return None,
            None => {
                let slot = self.segment.mapping.slot(slots.dealt);
                let counters = slot.cells.iter().map(|cell| &cell.stamp).chain([&slot.released.0]);
                counters.for_each(|counter| counter.raise(FIRST_STEP.0));
                slot.status.0.entered.raise(FIRST_STEP.0 - 1);
                slots.dealt += 1;
                self.segment.mapping.header().slots.store(slots.dealt as u32, Relaxed);
                slots.dealt - 1
            }
        };
        Some(Seat { slot: index as u64, count: self.segment.mapping.slot(index).released.0.value() })
    }

    /// Takes back a slot that no team came to use.
    pub fn return_unused(&self, seat: Seat) {
        self.slots.lock().unwrap().returned.push(Returned { slot: seat.slot as usize, team: None });
    }

    /// Takes back the slot of a team whose last call ended at `end`.
    pub(super) fn retire(&self, slot: usize, team: &Arc<Ledger>, end: Step) {
        self.slots.lock().unwrap().returned.push(Returned { slot, team: Some((team.clone(), end)) });
        if self.overflowing.load(Relaxed) {
            self.trim(&mut self.lanes.lock().unwrap());
        }
    }

    /// A lane for one call of `team`. It never waits, and takes no lock if the team still has its last lane.
    #[inline]
    pub(super) fn borrow_lane(&self, team: &Arc<Ledger>) -> usize {
        if !self.overflowing.load(Relaxed) {
            let lane = team.lane.swap(NO_LANE, Acquire);
            if lane != NO_LANE {
                return lane;
            }
        }
        self.find_lane(team)
    }

    #[cold]
    fn find_lane(&self, team: &Arc<Ledger>) -> usize {
        let mut lanes = self.lanes.lock().unwrap();
        self.trim(&mut lanes);
        let last = team.lane.swap(NO_LANE, Acquire);
        if last != NO_LANE {
            return last;
        }
        // Best a lane whose team is gone, then a new resident one, then one that another team left idle.
        let idle =
            |holder: &Option<Arc<Ledger>>, lane| holder.as_ref().is_none_or(|holder| holder.surrender(lane));
        let orphan = |holder: &Option<Arc<Ledger>>| {
            holder.as_ref().is_none_or(|holder| Arc::strong_count(holder) == 1)
        };
        let found = (0..lanes.len())
            .find(|&lane| lane < RESIDENT && orphan(&lanes[lane]) && idle(&lanes[lane], lane));
        let steal = || (0..lanes.len()).find(|&lane| lanes.len() >= RESIDENT && idle(&lanes[lane], lane));
        let lane = found.or_else(steal).unwrap_or(lanes.len());
        assert!(lane < TEAMS, "a lane is held only by a team that holds a slot");
        if lane == lanes.len() {
            lanes.push(None);
        }
        lanes[lane] = Some(team.clone());
        self.overflowing.store(lanes.len() > RESIDENT, Relaxed);
        lane
    }

    /// Frees the memory of the idle lanes past the resident ones.
    fn trim(&self, lanes: &mut Vec<Option<Arc<Ledger>>>) {
        for (lane, holder) in lanes.iter_mut().enumerate().skip(RESIDENT) {
            if holder.take_if(|holder| holder.surrender(lane)).is_some() {
                self.segment.vacate(lane);
            }
        }
        while lanes.len() > RESIDENT && lanes.pop_if(|holder| holder.is_none()).is_some() {}
        self.overflowing.store(lanes.len() > RESIDENT, Relaxed);
    }
}
