//! One group's tag of a network, as the link that the trees' protocol runs on.

use std::future::poll_fn;

use tiercoll_algorithms::{Error, Link, Memory, Result, Signature, Span};

use crate::transport::{Address, Failure, Network, Ticket};

/// Its methods are safe because only the protocol sees it, which cuts every span from the call's or from the group's
/// own memory, and its owner gives the tag up before either goes.
pub struct Tether<'a, M> {
    pub network: &'a Network,
    pub tag: u64,
    pub peers: &'a [Address],
    pub memory: &'a M,
    /// Whether a wait advances the network. A node does that once for all its groups.
    pub drives: bool,
}

/// A transfer, and the length that it must have.
pub struct Transfer(Ticket, Option<usize>);

/// The failure in words, with the name of the node among `peers` that was lost.
pub fn explain(failure: Failure, peers: &[Address]) -> Error {
    let Failure::Lost { peer, why } = &failure else { return Error::Failed(failure.to_string()) };
    let node =
        peers.iter().find(|address| address.identity() == *peer).and_then(|node| node.sockets().next());
    Error::Failed(node.map_or(format!("a host {why}"), |node| format!("the aggregation node {node} {why}")))
}

impl<M> Tether<'_, M> {
    fn start(&self, ticket: std::result::Result<Ticket, Failure>, len: Option<usize>) -> Result<Transfer> {
        ticket.map(|ticket| Transfer(ticket, len)).map_err(|failure| explain(failure, self.peers))
    }
}

impl<M: Memory> Memory for Tether<'_, M> {
    fn copy(&self, to: Span, from: Span) {
        self.memory.copy(to, from);
    }

    fn reduce(&self, to: Span, left: Span, right: Span) {
        self.memory.reduce(to, left, right);
    }

    fn scratch(&self, len: usize) -> Result<Span> {
        self.memory.scratch(len)
    }

    fn store(&self, to: Span, words: &[u64]) {
        self.memory.store(to, words);
    }

    fn load(&self, from: Span, words: &mut [u64]) {
        self.memory.load(from, words);
    }
}

impl<M: Memory> Link for Tether<'_, M> {
    type Transfer = Transfer;

    fn send(&self, peer: usize, from: Span) -> Result<Transfer> {
        // SAFETY: see the type.
        self.start(
            unsafe { self.network.send(&self.peers[peer], self.tag, Signature::default(), from) },
            None,
        )
    }

    fn receive(&self, peer: usize, to: Span) -> Result<Transfer> {
        self.receive_up_to(peer, to).map(|Transfer(ticket, _)| Transfer(ticket, Some(to.len())))
    }

    /// A longer message is cut short, and its length tells.
    fn receive_up_to(&self, peer: usize, to: Span) -> Result<Transfer> {
        // SAFETY: see the type.
        self.start(unsafe { self.network.receive(&self.peers[peer], self.tag, to) }, None)
    }

    async fn finish(&self, Transfer(ticket, expected): Transfer) -> Result<usize> {
        let poll = || if self.drives { self.network.test(ticket) } else { self.network.collect(ticket) };
        let len = poll_fn(|_| poll()).await.map_err(|failure| explain(failure, self.peers))?.len;
        match expected {
            Some(expected) if len != expected => Err(Error::Failed(format!(
                "a message in an aggregation tree had {len} bytes, not {expected}"
            ))),
            _ => Ok(len),
        }
    }
}
