//! Tells a slow member from one that will never come: dead, failed, or in a different call.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use tiercoll_algorithms::{Error, Signature};

use super::SharedBoard;
use super::pool::Member;

/// How often a long wait asks the system whether its member is alive.
const PULSE: Duration = Duration::from_millis(500);
/// While a signature is being changed, its call seems to lie this many steps back, where nobody waits.
const LONG_AGO: u64 = 1 << 62;

impl SharedBoard {
    /// Starts a call, and says so for members that come to wonder.
    #[inline]
    pub fn enter(&self, signature: Signature) {
        let (status, start) = (&self.slot().status.0, self.count(self.start.get()));
        status.entered.raise(start.wrapping_sub(LONG_AGO));
        fence(Release);
        status.bytes.store(signature.bytes, Relaxed);
        status.call.store(signature.call, Relaxed);
        status.entered.raise(start);
        self.bulk.set(signature.bytes);
    }

    /// Gives up on the team, and tells the members why.
    pub fn fail(&self, why: &str) {
        self.stop_awaiting();
        let status = &self.slot().status.0;
        let written =
            status.failure.iter().zip(why.bytes()).map(|(cell, byte)| cell.store(byte, Relaxed)).count();
        status.failed.raise(written.max(1) as u64);
        self.recall();
    }

    /// Why `member` has given up on the team.
    pub fn failure_of(&self, member: usize) -> String {
        let status = &self.ledger.members[member].slot().status.0;
        let why = status.failure.iter().take(status.failed.value() as usize);
        String::from_utf8_lossy(&why.map(|byte| byte.load(Relaxed)).collect::<Vec<_>>()).into()
    }

    /// The team's rank of `member`.
    pub fn rank_of(&self, member: usize) -> usize {
        self.ledger.members[member].rank
    }

    /// Records that this rank has long been waiting for the team's `rank`. `number` gives a rank's number in the job.
    #[cold]
    pub fn awaiting(&self, rank: usize, number: impl Fn(usize) -> usize) {
        let is_absent =
            |member: &&Member| member.step(member.slot().status.0.entered.value()).precedes(self.start.get());
        let absent = self.ledger.members.iter().filter(is_absent).map(|member| number(member.rank));
        self.slot().notice.0.renew(number(rank), absent);
    }

    /// Records that a long wait is over.
    pub fn stop_awaiting(&self) {
        self.pulses.iter().for_each(|pulse| pulse.set(None));
        self.slot().notice.0.withdraw();
    }

    /// Why `member` will do no more in this call, if so. It counts only if what was awaited is still missing
    /// afterwards.
    pub fn diagnose(&self, member: usize, ours: Signature) -> Option<Error> {
        let (number, pulse, member) = (member, &self.pulses[member], &self.ledger.members[member]);
        let (status, peer) = (&member.slot().status.0, member.rank);

        let entered = status.entered.value();
        let theirs = Signature { call: status.call.load(Relaxed), bytes: status.bytes.load(Relaxed) };
        fence(Acquire);
        let steady = status.entered.value() == entered;
        if steady && member.step(entered) == self.start.get() && theirs != ours {
            return Some(Error::Mismatch { peer, ours, theirs });
        }
        if status.failed.value() != 0 {
            return Some(Error::Failed(self.failure_of(number)));
        }
        if self.start.get().precedes(member.step(entered)) {
            return Some(Error::Failed(format!(
                "rank {peer} left this call without its part: it made a different one, or left the team"
            )));
        }
        let alive = pulse.get().unwrap_or_else(Instant::now);
        pulse.set(Some(alive));
        if alive.elapsed() >= PULSE {
            pulse.set(None);
            if member.peer.has_ended() {
                return Some(Error::Failed(format!(
                    "rank {peer} (process {}) has ended",
                    member.peer.process()
                )));
            }
        }
        None
    }
}
