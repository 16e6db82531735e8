//! Timed calls, which tell a slow collective from a late rank.
//!
//! The ranks meet before the call. The one that waits least came last, which takes no common clock to see.

use std::time::{Duration, Instant};

use tiercoll_algorithms::{Call, Collective, Plan, Result, Span};
use tiercoll_kernels::{Element, Op};

use super::Team;
use crate::{Reduction, Settings};

/// The low bits of a word that hold a rank; the rest hold a wait in nanoseconds, up to 18 minutes.
const RANK_BITS: u32 = 24;

/// Whether a team's blocking calls are timed, and which part of a timed call is under way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timing {
    Off,
    Wanted,
    /// A call of our own, which the report does not count.
    Meeting,
    Running,
}

impl Timing {
    pub fn of(settings: &Settings) -> Self {
        if settings.report_times { Self::Wanted } else { Self::Off }
    }
}

impl Team {
    /// Runs a blocking call, and adds its time and its last rank to the report.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[cold]
    pub(super) unsafe fn run_timed(&self, plan: &Plan, call: &Call, reduction: Reduction) -> Result {
        if super::call::is_void(call) {
            return Ok(());
        }
        let arrival = Instant::now();
        self.least(&mut [0; 2])?;
        let wait = arrival.elapsed().as_nanos().min(u128::from(u64::MAX >> RANK_BITS)) as u64;
        let rank = self.0.roster.number(self.rank()) as u64 % (1 << RANK_BITS);
        let mut waits = [wait << RANK_BITS | rank, !wait];
        self.least(&mut waits)?;
        let (last, delay) = (waits[0] % (1 << RANK_BITS), !waits[1] - (waits[0] >> RANK_BITS));

        let start = Instant::now();
        // SAFETY: the caller's promise.
        unsafe { self.run_as(Timing::Running, plan, call, reduction) }?;
        let time = start.elapsed();
        let kind = self.0.kind(plan, call);
        self.context().report.timed(kind, time, last as usize, Duration::from_nanos(delay));
        Ok(())
    }

    /// Replaces each word by its least value on any rank, in a call that the report does not count.
    fn least(&self, words: &mut [u64; 2]) -> Result {
        let span = Span::new(words.as_mut_ptr() as usize, size_of_val(words));
        let call = Call::new(Collective::Allreduce, 0, size_of::<u64>(), span, span);
        let reduction = Reduction::predefined(Element::U64, Op::Min).expect("integers have a minimum");
        let plan = self.0.without_trees(&call, &reduction);
        // SAFETY: the words outlive the call, and only `run_timed` gets here, with its promise.
        unsafe { self.run_as(Timing::Meeting, plan, &call, reduction) }
    }

    /// Runs one part of a timed call.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(never)]
    unsafe fn run_as(&self, part: Timing, plan: &Plan, call: &Call, reduction: Reduction) -> Result {
        self.0.timing.set(part);
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.run(plan, call, reduction) };
        self.0.timing.set(Timing::Wanted);
        outcome
    }
}
