//! Messages between nodes.

use std::task::Poll;

use tiercoll_algorithms::{Result, Signature, Span};

/// Names a send or a receive within its [`Channel`], until `test` has found it done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub usize);

/// What a finished transfer carried.
#[derive(Clone, Copy, Debug)]
pub struct Carried {
    /// The message's length. If the receive was shorter, nothing was written past its end.
    pub len: usize,
    /// The sender's signature.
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

    /// Gives up after an error: on return no span is touched again, and the channel is not used again.
    /// Where it can, it tells the peers `why`, so that they stop waiting.
    fn abandon(&mut self, why: &str);
}
