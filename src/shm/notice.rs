//! What a process says about its long waits, for `tiercoll status` and the watchdog. Short waits write nothing.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::mm::ProtFlags;
use tiercoll_algorithms::Signature;

use super::Pool;
use super::layout::{Slot, TEAMS};
use super::segment::Mapping;
use super::signal::Signal;

/// How many absent ranks a notice names.
const NAMED: usize = 64;
/// How often a long wait looks at who is absent.
const REFRESH: Duration = Duration::from_millis(100);
/// A wait that has not been polled for this long is over, as far as the program cares.
const STALE: Duration = Duration::from_secs(3);
/// In [`Notice::polled`]: the team is being set up, inside the host, where nothing is polled.
const SETTING_UP: u64 = u64::MAX;

/// The nanoseconds on a clock that all processes of a host share.
fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// One team's long wait. Ranks go by their numbers in the job.
#[repr(C)]
pub struct Notice {
    /// When it began, or 0.
    since: Signal,
    polled: AtomicU64,
    ranks: AtomicU32,
    awaited: AtomicU32,
    absentees: AtomicU32,
    absent: [AtomicU32; NAMED],
}

impl Notice {
    /// Says that the team of `ranks` is being set up.
    pub fn set_up(&self, ranks: usize) {
        self.ranks.store(ranks as u32, Relaxed);
        self.polled.store(SETTING_UP, Relaxed);
        self.since.raise(now());
    }

    /// Says that the wait goes on, for the rank `awaited`. `absent` are the ranks that have not entered the call.
    pub fn renew(&self, awaited: usize, absent: impl Iterator<Item = usize>) {
        let now = now();
        self.awaited.store(awaited as u32, Relaxed);
        if self.since.value() == 0 {
            self.absentees.store(0, Relaxed);
            self.polled.store(now, Relaxed);
            self.since.raise(now);
        } else if now.saturating_sub(self.polled.load(Relaxed)) >= REFRESH.as_nanos() as u64 {
            let named = self.absent.iter().zip(absent).map(|(cell, rank)| cell.store(rank as u32, Relaxed));
            self.absentees.store(named.count() as u32, Relaxed);
            self.polled.store(now, Relaxed);
        }
    }

    /// Says that the wait is over.
    pub fn withdraw(&self) {
        self.since.raise(0);
    }
}

/// A long wait, as others see it.
#[derive(Clone, Debug)]
pub struct Wait {
    /// When it began, which also tells it from the process's other waits.
    pub since: u64,
    /// How long it has lasted.
    pub lasted: Duration,
    /// The team's size.
    pub ranks: usize,
    /// The call and the rank that it waits for, unless the team is still being set up.
    pub call: Option<(Signature, usize)>,
    /// The team's ranks on this node that have not entered the call.
    pub absent: Vec<usize>,
}

fn wait_in(slot: &Slot) -> Option<Wait> {
    let (notice, status) = (&slot.notice.0, &slot.status.0);
    let (since, polled) = (notice.since.value(), notice.polled.load(Relaxed));
    let ago = |time: u64| Duration::from_nanos(now().saturating_sub(time));
    let signature = Signature { call: status.call.load(Relaxed), bytes: status.bytes.load(Relaxed) };
    let call = (polled != SETTING_UP).then(|| (signature, notice.awaited.load(Relaxed) as usize));
    let absent = notice.absent.iter().take(call.map_or(0, |_| notice.absentees.load(Relaxed) as usize));
    let absent = absent.map(|rank| rank.load(Relaxed) as usize).collect();
    let wait = Wait { since, lasted: ago(since), ranks: notice.ranks.load(Relaxed) as usize, call, absent };
    (since != 0 && notice.since.value() == since && ago(polled) < STALE).then_some(wait)
}

/// What a segment says about its owner.
#[derive(Clone, Debug, Default)]
pub struct Owner {
    /// Its number in the job, if it knows one.
    pub rank: Option<usize>,
    /// Whether it has a watchdog.
    pub watched: bool,
    /// Its long waits, the longest first.
    pub waits: Vec<Wait>,
}

impl Owner {
    /// Reads the segment that `descriptor`, an entry of `/proc/PID/fd`, stands for.
    pub(crate) fn at(descriptor: &Path) -> io::Result<Self> {
        Ok(Self::of(&Mapping::new(File::open(descriptor)?, ProtFlags::READ)?))
    }

    fn of(mapping: &Mapping) -> Self {
        let header = mapping.header();
        let slots = 0..(header.slots.load(Relaxed) as usize).min(TEAMS);
        let mut waits: Vec<Wait> = slots.filter_map(|slot| wait_in(mapping.slot(slot))).collect();
        waits.sort_by_key(|wait| wait.since);
        let rank = (header.rank.load(Relaxed) as usize).checked_sub(1);
        Self { rank, watched: header.watched.load(Relaxed), waits }
    }
}

impl Pool {
    /// Tells those who look at the segment who owns it.
    pub fn introduce(&self, rank: Option<usize>, watched: bool) {
        let header = self.segment.mapping.header();
        header.rank.store(rank.map_or(0, |rank| rank.wrapping_add(1) as u32), Relaxed);
        header.watched.store(watched, Relaxed);
    }

    /// Tells them that the owner ends on purpose.
    pub fn take_leave(&self) {
        self.segment.mapping.header().departed.raise(1);
    }

    /// What others would read in this process's segment.
    pub fn owner(&self) -> Owner {
        Owner::of(&self.segment.mapping)
    }

    /// The notice of the team that has `slot`.
    pub fn notice(&self, slot: u64) -> &Notice {
        &self.segment.mapping.slot(slot as usize).notice.0
    }
}
