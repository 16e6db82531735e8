//! What a network needs to serve many jobs for a long time: it never waits for one peer, and it forgets the dead.

use std::task::Poll;

use super::Network;
use crate::transport::{Address, Carried, Failure, Identity, Ticket};

impl Network {
    /// Like [`test`](Self::test), but it advances nothing.
    pub fn collect(&self, ticket: Ticket) -> Poll<Result<Carried, Failure>> {
        self.shared.lock().matching.collect(ticket)
    }

    /// Connects to `peer` if need be, so as to learn of its end, and says whether it is known to be lost.
    pub fn watch(&self, peer: &Address) -> Result<(), Failure> {
        let mut wires = self.shared.lock();
        wires.reach(peer);
        wires.settle();
        wires.matching.check(peer.identity)
    }

    /// How many transfers have been collected or closed so far.
    pub fn collected(&self) -> usize {
        self.shared.lock().matching.collected()
    }

    /// Like [`abandon`](Self::abandon), but the buffers are free only once [`try_close`](Self::try_close) succeeds.
    pub fn abort(&self, tag: u64, why: &str) {
        let mut wires = self.shared.lock();
        wires.matching.abort(tag, why);
        wires.settle();
    }

    /// Closes `tag`, unless a transfer is still under way.
    pub fn try_close(&self, tag: u64) -> bool {
        let is_idle = !self.shared.lock().matching.is_in_use(tag);
        if is_idle {
            self.close(tag);
        }
        is_idle
    }

    /// Drops all records of the lost peers that are not `needed`, and gives those peers. They may call again.
    pub fn forget_lost(&self, needed: impl Fn(Identity) -> bool) -> Vec<Identity> {
        self.shared.lock().matching.forget_lost(needed)
    }
}
