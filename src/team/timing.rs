//! Timed calls, which tell a slow collective from a late rank.
//!
//! The ranks meet before the call. The one that waits least came last, which takes no common clock to see.

use std::time::{Duration, Instant};

use tiercoll_algorithms::{Call, Plan, Result};
use tiercoll_kernels::Op;

use super::Team;
use crate::Reduction;

/// The low bits of a word that hold a rank; the rest hold a wait in nanoseconds, up to 18 minutes.
const RANK_BITS: u32 = 24;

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
        let (team, arrival) = (self.state(), Instant::now());
        team.wait(team.combine(&mut [0; 2], Op::Min))?;
        let wait = arrival.elapsed().as_nanos().min(u128::from(u64::MAX >> RANK_BITS)) as u64;
        let rank = team.roster.number(self.rank()) as u64 % (1 << RANK_BITS);
        let mut waits = [wait << RANK_BITS | rank, !wait];
        team.wait(team.combine(&mut waits, Op::Min))?;
        let (last, delay) = (waits[0] % (1 << RANK_BITS), !waits[1] - (waits[0] >> RANK_BITS));

        let start = Instant::now();
        team.wait(team.execute(plan, call, reduction, team.context.crowding.spins()))?;
        let time = start.elapsed();
        let kind = team.kind(plan, call);
        self.context().report.timed(kind, time, last as usize, Duration::from_nanos(delay));
        Ok(())
    }
}
