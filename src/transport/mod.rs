//! Messages between nodes.
//!
//! A team sees a [`Channel`]. The host supplies one over its own messages, and tiercoll's own are each one tag
//! of a [`Network`], which belongs to the process and can also be used without teams.

mod address;
mod channel;
mod choice;
mod frame;
mod matching;
mod network;
mod obstacle;
mod parser;
mod registration;
mod route;
mod tcp;
#[cfg(test)]
pub(crate) mod tests;
#[cfg(feature = "verbs")]
mod verbs;
#[cfg(not(feature = "verbs"))]
#[path = "no_verbs.rs"]
mod verbs;
mod wires;

use std::task::Poll;

pub(crate) use address::random;
pub use address::{Address, Identity, RAILS, Secret};
pub(crate) use channel::relays;
pub use choice::{Bounded, Devices, Transport, Transports};
pub use matching::Failure;
pub use network::Network;
pub use obstacle::Refusal;
pub use registration::{DmaBuf, Flush, Registration, guard_rdma_against_fork, rdma_takes_dmabuf};
pub(crate) use route::{Networks, Route};
pub use tcp::{Interface, discover};
use tiercoll_algorithms::{Result, Signature, Span};

/// The RDMA ports that a process with `settings` would use, or why it would do without.
pub fn rdma_ports(settings: &crate::Settings) -> std::result::Result<Vec<String>, Refusal> {
    verbs::Verbs::open(settings).map(|verbs| verbs.ports())
}

/// Names a send or a receive within its [`Channel`], until `test` has found it done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub usize);

/// The tag under which a server hears from all its clients. No peer can abandon it.
pub const LOBBY: u64 = u64::MAX;

/// What a finished transfer carried.
#[derive(Clone, Copy, Debug)]
pub struct Carried {
    /// The message's length. If the receive was shorter, nothing was written past its end.
    pub len: usize,
    /// The sender's signature.
    pub signature: Signature,
}

/// What a rank says to a peer that it has long been waiting for.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// Which of the team's calls it is in.
    pub call: u64,
    /// That call's signature.
    pub signature: Signature,
}

/// One team's messages over one transport, with the order and matching of [`tiercoll_algorithms::Link`].
///
/// A send is done only when its receiver can get it with no further call by this process.
pub trait Channel: Send {
    /// The transport's name in the report.
    fn name(&self) -> &'static str;

    /// Whether its methods call the host.
    fn calls_host(&self) -> bool;

    /// Starts to send `from` to the team's rank `peer`.
    ///
    /// # Safety
    /// `from` stays readable and unchanged until the transfer is done or abandoned.
    unsafe fn send(&mut self, peer: usize, signature: Signature, from: Span) -> Result<Ticket>;

    /// Starts to receive the next message from `peer`, whose signature should be `expected`.
    ///
    /// # Safety
    /// `to` stays writable and otherwise untouched until the transfer is done or abandoned.
    unsafe fn receive(&mut self, peer: usize, expected: Signature, to: Span) -> Result<Ticket>;

    /// Advances all transfers, and says whether this one is done.
    fn test(&mut self, ticket: Ticket) -> Poll<Result<Carried>>;

    /// Tells `peer` of a stall, apart from the order of messages, if the channel has a way to.
    fn tell(&mut self, _peer: usize, _stall: Stall) {}

    /// The latest stall that each rank has told this one of, or an error if a rank is known to have given up.
    fn stalls(&mut self) -> Result<Vec<(usize, Stall)>> {
        Ok(Vec::new())
    }

    /// Gives up after an error: on return no span is touched again, and the channel is not used again.
    /// Where it can, it tells the peers `why`, so that they stop waiting.
    fn abandon(&mut self, why: &str);
}

/// What a [`Network`] has done, and what it holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Messages sent.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Bytes of messages that were copied to or from a buffer of ours, in either direction.
    pub staged: u64,
    /// Bytes held now for messages that came before their receives.
    pub held: u64,
    /// Bytes that this process put on each rail.
    pub rails: [u64; RAILS],
    /// The most sockets or queue pairs that have carried them to one peer.
    pub width: u64,
    /// System calls that wrote to a connection.
    pub writes: u64,
    /// System calls that read something from a connection.
    pub reads: u64,
    /// RDMA work requests that sent, wrote or read.
    pub work_requests: u64,
    /// The calls that posted them.
    pub doorbells: u64,
    /// Those of them that wrote a frame into a peer's ring.
    pub ring_writes: u64,
    /// Bytes that this process wrote from a send's buffer straight into a receive's.
    pub rdma_written: u64,
    /// Bytes that it read so.
    pub rdma_read: u64,
    /// Buffers that could not be registered, and went by socket.
    pub unregistered: u64,
    /// Connections open now.
    pub connections: u64,
    /// Callers sent away without having proved themselves.
    pub refused: u64,
    /// Peers dropped for a malformed frame.
    pub malformed: u64,
}

impl Counters {
    /// Counts bytes that were put on `rail`, through a peer's socket or queue pair number `index`.
    #[inline]
    fn carried(&mut self, rail: usize, index: usize, bytes: u64) {
        self.rails[rail] += bytes;
        self.width = self.width.max(index as u64 + 1);
    }
}
