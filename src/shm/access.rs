//! Keeps members off the buffers of a rank whose call has failed, and which the program therefore has back.
//!
//! A member says that it is at work and then looks for a recall. A failing rank recalls and then looks for members
//! at work. With a full fence in the middle of each, at least one of the two sees the other.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

use super::{Peer, SharedBoard};

impl SharedBoard {
    /// The process of `member`.
    pub fn peer(&self, member: usize) -> &std::sync::Arc<Peer> {
        &self.ledger.members[member].peer
    }

    /// Starts to touch the members' buffers, or names a member that has recalled its own.
    pub fn begin_access(&self) -> Result<(), usize> {
        self.slot().accessing.0.raise(1);
        fence(SeqCst);
        let recalled = self.ledger.members.iter().position(|member| member.slot().recalled.0.value() != 0);
        recalled.map_or(Ok(()), Err).inspect_err(|_| self.end_access())
    }

    pub fn end_access(&self) {
        self.slot().accessing.0.raise(0);
    }

    /// On return no member touches this rank's buffers again. An access waits for nothing, so neither does this.
    pub(super) fn recall(&self) {
        self.slot().recalled.0.raise(1);
        fence(SeqCst);
        for (_, member) in self.ledger.members.iter().enumerate().filter(|&(number, _)| number != self.me) {
            while member.slot().accessing.0.value() != 0 && !member.peer.has_ended() {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
    }
}
