//! Shared memory within a node.
//!
//! Each process owns one sparse, nameless segment, which its peers map. They write to it only to answer a post.
//! A team takes one slot of it for its cells, and borrows a lane while it moves large payloads.

mod access;
mod board;
mod copy;
mod layout;
mod notice;
mod peer;
mod pool;
mod segment;
mod signal;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak, atomic};

pub(crate) use board::SharedBoard;
pub(crate) use copy::{copy, stream};
pub use layout::TEAMS;
pub use notice::{Owner, Wait};
pub(crate) use peer::{Address, Peer};
pub(crate) use pool::{Pool, Seat};

use crate::Reason;

/// This process's segment, and its peers' that it has mapped.
pub(crate) struct SharedMemory {
    pub pool: Arc<Pool>,
    peers: Mutex<HashMap<u64, Weak<Peer>>>,
}

impl SharedMemory {
    pub fn new() -> Result<Self, Reason> {
        let segment = segment::Segment::create().map_err(|error| {
            tracing::info!(%error, "no shared memory");
            "a rank could not create its shared memory"
        })?;
        Ok(Self { pool: Arc::new(Pool::new(segment)), peers: Mutex::default() })
    }

    /// Maps the segment at `address`, or finds it mapped.
    pub fn attach(&self, address: &Address) -> std::io::Result<Arc<Peer>> {
        let mut peers = self.peers.lock().unwrap();
        if let Some(peer) = peers.get(&address.identity).and_then(Weak::upgrade) {
            return Ok(peer);
        }
        let peer = Arc::new(Peer::attach(address)?);
        peers.retain(|_, peer| peer.strong_count() > 0);
        peers.insert(address.identity, Arc::downgrade(&peer));
        Ok(peer)
    }
}

/// Tries shared memory on this process itself. The inner result is that of cross-memory attach.
pub fn probe() -> std::io::Result<std::io::Result<()>> {
    let segment = segment::Segment::create()?;
    Ok(Peer::attach(&segment.address())?.probe())
}
