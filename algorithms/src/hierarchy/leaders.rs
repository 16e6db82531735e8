//! Which members of a node do the network's work.

use std::ops::Range;

use crate::network::{Group, Spare};
use crate::node::packed::largest_piece;
use crate::{Call, Collective, Rank, Result, Span, Within};

/// The most leaders on a node; each of them reads every member.
const MOST: usize = 16;
/// Unless a rule says otherwise, a call has a leader for each of this many bytes, up to half of the most.
const SHARE: usize = 256 << 10;

/// How many leaders each node has, where the smallest has `fewest` members.
pub(super) fn count(
    collective: Collective,
    bytes: usize,
    element: usize,
    wanted: usize,
    fewest: usize,
) -> usize {
    let wanted = if wanted == 0 { (bytes / SHARE).clamp(1, MOST / 2) } else { wanted.min(MOST) };
    let divisible = collective != Collective::Barrier && element <= largest_piece(wanted + 1);
    if divisible { wanted.min(fewest) } else { 1 }
}

/// The leaders of one rank's node. Every node has equally many: its first members, or the root if that leads alone.
pub struct Leaders<'a, R> {
    rank: &'a R,
    /// How many there are.
    pub count: usize,
    /// Which of them this rank is.
    pub lane: Option<usize>,
    /// The member that leads lane 0.
    pub first: usize,
    /// How the members reach a single leader.
    pub within: Within,
    root: Option<usize>,
    spare: Spare,
}

impl<'a, R: Rank> Leaders<'a, R> {
    /// As many leaders as the smallest node and the call's elements allow, up to `wanted`. With 0, the call's size decides.
    pub fn new(rank: &'a R, call: &Call, wanted: usize) -> Self {
        let placement = rank.placement();
        let count = count(call.collective, call.bytes, call.element, wanted, placement.fewest());
        let root = (count == 1 && call.collective.is_rooted()).then_some(call.root);
        let here = root.filter(|&root| placement.node_of(root) == placement.node_of(rank.rank()));
        let first = here.map_or(0, |root| placement.member_of(root));
        let leaders =
            Self { rank, count, lane: None, first, within: Within::BySize, root, spare: Spare::default() };
        Self { lane: leaders.lane_of(rank.member()), ..leaders }
    }

    /// Like [`new`](Self::new), but the first members lead whoever the root is.
    pub fn fixed(rank: &'a R, call: &Call, wanted: usize) -> Self {
        let leaders = Self { first: 0, root: None, ..Self::new(rank, call, wanted) };
        Self { lane: leaders.lane_of(rank.member()), ..leaders }
    }

    /// The members that lead.
    pub fn members(&self) -> Range<usize> {
        self.first..self.first + self.count
    }

    /// The lane that `member` leads.
    pub fn lane_of(&self, member: usize) -> Option<usize> {
        self.members().contains(&member).then(|| member - self.first)
    }

    /// The lane that this rank leads, with streams cut into `fragment`s.
    pub fn group(&self, fragment: usize) -> Option<Group<'a, R>> {
        self.lane.map(|lane| Group::of_nodes(self.rank, lane, self.root, fragment))
    }

    /// Scratch memory for a node stage, which the next request takes back.
    pub(super) fn spare(&self, len: usize) -> Result<Span> {
        self.spare.get(self.rank, len)
    }
}
