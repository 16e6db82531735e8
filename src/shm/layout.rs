//! What a segment holds. Every flag and counter has one writer: the segment's owner.
//!
//! ```text
//! | header | slot 0 | slot 1 | … | lane 0 | lane 1 | … |
//! ```
//!
//! Pages take memory only once touched. Tiny calls touch one page of a slot.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use tiercoll_algorithms::{SLOT, WINDOW};

use super::notice::Notice;
use super::signal::Signal;

/// The most teams that a process can be in at once. Each persistent request counts as one.
pub const TEAMS: usize = 1280;
/// The largest payload that lies right behind its flag.
pub const INLINE: usize = 104;
/// The largest payload that needs no lane.
pub const MEDIUM: usize = 1024;
/// A lane has room for one payload of each cell.
pub const LANE: usize = WINDOW * SLOT + PAGE;
/// Payloads start this far into their lane. Large buffers start early in a page, and a copy stalls when its target
/// is a little ahead of its source within the page, since the processor takes the two for the same address.
pub const SKEW: usize = 2048;

/// The largest page size of the supported systems, to which lanes are aligned so that they can be given back.
const PAGE: usize = 64 << 10;
const LANES_START: usize = (PAGE + TEAMS * size_of::<Slot>()).next_multiple_of(PAGE);
/// There is a lane for every team, so that no call ever waits for another team's.
pub const SEGMENT: usize = LANES_START + TEAMS * LANE;

/// The offset of a slot in its segment.
pub const fn slot_offset(slot: usize) -> usize {
    PAGE + slot * size_of::<Slot>()
}

/// The offset of a lane in its segment.
pub const fn lane_offset(lane: usize) -> usize {
    LANES_START + lane * LANE
}

/// The start of a segment.
#[repr(C)]
pub struct Header {
    /// A random number that proves that the right segment was mapped.
    pub identity: AtomicU64,
    /// One more than the owner's number in its job, or 0.
    pub rank: AtomicU32,
    /// How many slots have ever been dealt.
    pub slots: AtomicU32,
    /// Whether the owner has a watchdog.
    pub watched: AtomicBool,
    /// 1 once the owner has shut down on purpose.
    pub departed: Signal,
}

/// One post. It fills two cache lines, since processors fetch lines in pairs; 40 bytes of payload share the first.
#[repr(C, align(128))]
pub struct Cell {
    /// One more than the step that the cell holds.
    pub stamp: Signal,
    pub bytes: AtomicU64,
    pub call: AtomicU32,
    /// The payload's offset in the segment.
    pub place: AtomicU32,
    pub inline: UnsafeCell<[u8; INLINE]>,
}

/// Keeps what it holds off its neighbours' cache lines.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// What the owner is doing. Peers read it only when they have waited long.
#[repr(C)]
pub struct Status {
    /// The first step of the latest call, but a far earlier one while the signature is being changed.
    pub entered: Signal,
    pub bytes: AtomicU64,
    pub call: AtomicU32,
    /// The length of `failure` once the owner has given up on the team, and 0 until then.
    pub failed: Signal,
    pub failure: [AtomicU8; 512],
}

/// One team's part of a segment.
#[repr(C, align(4096))]
pub struct Slot {
    /// The owner is done with its peers' posts before this step.
    pub released: Apart<Signal>,
    pub status: Apart<Status>,
    pub notice: Apart<Notice>,
    /// 1 while the owner touches its peers' buffers, and 1 once they must leave its own alone.
    pub accessing: Apart<Signal>,
    pub recalled: Apart<Signal>,
    /// After the lines above, so that a peer's prefetcher, which runs ahead of its reads, leaves them alone.
    pub cells: [Cell; WINDOW],
    pub medium: Apart<UnsafeCell<[[u8; MEDIUM]; WINDOW]>>,
}

const _: () = assert!(size_of::<Cell>() == 128 && size_of::<Slot>() == 20 << 10 && SEGMENT < 1 << 32);
