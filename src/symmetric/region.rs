//! An allocation as one process maps it.

use std::sync::Arc;

use super::Kind;
use super::mapping::Mapping;
use crate::Span;
use crate::shm::Peer;
use crate::transport::Registration;

/// Whoever touches an allocation's memory holds its region.
pub struct Region {
    /// The same on all ranks, random, and never 0.
    pub id: u64,
    pub kind: Kind,
    /// Before the mappings, so that it ends first.
    pub registration: Option<Registration>,
    /// The part of each of the team's members on this node, and their processes. A rank alone has no process here.
    pub parts: Vec<Mapping>,
    pub peers: Vec<Arc<Peer>>,
    pub me: usize,
}

impl Region {
    /// This rank's part.
    pub fn span(&self) -> Span {
        self.parts[self.me].span
    }

    /// Where `span` starts in this rank's part, if all of it is there.
    pub fn offset_of(&self, span: Span) -> Option<usize> {
        let offset = span.address().checked_sub(self.span().address())?;
        super::within(self.span(), offset, span.len()).map(|_| offset)
    }

    /// The part of `peer`, if it has one. In the allocation's own team, it is the member `likely`.
    pub fn part_of(&self, peer: &Arc<Peer>, likely: usize) -> Option<Span> {
        let is_it = |&member: &usize| self.peers.get(member).is_some_and(|other| Arc::ptr_eq(other, peer));
        [likely].into_iter().chain(0..self.peers.len()).find(is_it).map(|member| self.parts[member].span)
    }
}
