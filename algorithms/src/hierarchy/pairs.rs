//! A gather, scatter or all-to-all, seen as blocks between pairs of ranks.

use std::ops::Range;

use crate::Collective::*;
use crate::node::pairwise;
use crate::{Call, Error, Rank, Result, Signature, Span};

/// One rank's blocks, by peer.
pub struct Pairs<'a, R> {
    rank: &'a R,
    call: &'a Call<'a>,
    node: usize,
    targets: Range<usize>,
    sources: Range<usize>,
}

impl<'a, R: Rank> Pairs<'a, R> {
    pub fn new(rank: &'a R, call: &'a Call<'a>) -> Self {
        let (all, root) = (0..rank.placement().ranks(), call.root..call.root + 1);
        let all_at_root = if rank.rank() == call.root { all.clone() } else { 0..0 };
        let (targets, sources) = match call.collective {
            Gather | Gatherv => (root, all_at_root),
            Scatter | Scatterv => (all_at_root, root),
            _ => (all.clone(), all),
        };
        Self { rank, call, node: rank.placement().node_of(rank.rank()), targets, sources }
    }

    /// The block for `target`, if the collective has one.
    pub fn outgoing(&self, target: usize) -> Option<Span> {
        self.targets.contains(&target).then(|| self.call.send.get(target - self.targets.start))
    }

    /// The room for the block from `source`, if the collective has one.
    pub fn incoming(&self, source: usize) -> Option<Span> {
        self.sources.contains(&source).then(|| self.call.recv.get(source - self.sources.start))
    }

    /// Whether `peer` is on another node.
    pub fn is_remote(&self, peer: usize) -> bool {
        self.rank.placement().node_of(peer) != self.node
    }

    /// The blocks for other nodes, with their targets.
    pub fn remote_outgoing(&self) -> impl Iterator<Item = (usize, Span)> + Clone {
        self.targets
            .clone()
            .filter(|&peer| self.is_remote(peer))
            .filter_map(|peer| Some((peer, self.outgoing(peer)?)))
    }

    /// The room for blocks from other nodes, with their sources.
    pub fn remote_incoming(&self) -> impl Iterator<Item = (usize, Span)> {
        self.sources
            .clone()
            .filter(|&peer| self.is_remote(peer))
            .filter_map(|peer| Some((peer, self.incoming(peer)?)))
    }

    /// How far ahead, round the team, a target may be, or a source behind.
    pub fn distances(&self) -> Range<usize> {
        let (me, root, ranks) = (self.rank.rank(), self.call.root, self.rank.placement().ranks());
        let distance = match self.call.collective {
            Gather | Gatherv if me != root => (root + ranks - me) % ranks,
            Scatter | Scatterv if me != root => (me + ranks - root) % ranks,
            _ => return 1..ranks,
        };
        distance..distance + 1
    }

    /// Moves the blocks between members of this rank's node.
    pub async fn within_node(&self) -> Result {
        if self.call.collective.is_rooted() && self.is_remote(self.call.root) {
            return Ok(());
        }
        let ranks = self.rank.placement().ranks_on(self.node);
        let outgoing = |member: usize| self.outgoing(ranks[member] as usize);
        let exchange = pairwise::exchange(self.rank, self.call, outgoing, |member| {
            self.incoming(ranks[member] as usize)
        });
        exchange.await
    }

    /// The error for a `source` that sent `len` bytes.
    pub fn mismatch(&self, source: usize, len: usize) -> Error {
        let signed = |len: usize| Signature { bytes: len as u64, ..Signature::new(self.call, 0) };
        let ours = signed(self.incoming(source).unwrap_or_default().len());
        Error::Mismatch { peer: source, ours, theirs: signed(len) }
    }
}
