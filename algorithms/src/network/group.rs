//! A list of a team's ranks, and the two steps from which network algorithms are made.

use std::cell::Cell;
use std::ops::Range;

use smallvec::SmallVec;

use super::pattern::Branch;
use crate::{Call, Memory, Parameters, Rank, Result, Span};

/// The bytes in one message of a stream, unless a rule says otherwise.
const FRAGMENT: usize = 256 << 10;

/// Transfers that have been started, oldest first.
pub(super) type Transfers<R> = SmallVec<[<R as crate::Link>::Transfer; 6]>;

/// Scratch memory that each request takes back from the one before, so that a long call needs no more than a short one.
#[derive(Clone, Default)]
pub(crate) struct Spare(Cell<Span>);

impl Spare {
    pub fn get(&self, memory: &impl Memory, len: usize) -> Result<Span> {
        if self.0.get().len() < len {
            self.0.set(memory.scratch(len)?);
        }
        Ok(self.0.get().part(0, len))
    }
}

/// What each place in a group stands for.
#[derive(Clone, Copy)]
enum Level {
    Ranks,
    /// The nodes from this one on.
    Nodes(usize),
    Switches,
}

/// Some ranks of a team, in places numbered from 0, as one of them sees it. Peers are named by their places.
pub struct Group<'a, R> {
    /// The rank that looks on.
    pub rank: &'a R,
    /// Its place.
    pub me: usize,
    /// The number of places.
    pub size: usize,
    /// The most bytes in one message of a stream: a whole number of elements.
    pub fragment: usize,
    level: Level,
    /// The member that speaks for each node, unless `root` is on it.
    lane: usize,
    root: Option<usize>,
    spare: Spare,
}

impl<'a, R: Rank> Group<'a, R> {
    /// The whole team, in rank order.
    pub fn of_ranks(rank: &'a R, call: &Call, parameters: &Parameters) -> Self {
        let (me, size, fragment) = (rank.rank(), rank.placement().ranks(), Self::fragment(call, parameters));
        Self { rank, me, size, fragment, level: Level::Ranks, lane: 0, root: None, spare: Spare::default() }
    }

    /// Member `lane` of every node, but `root` on its own node. `rank` must be one of these.
    pub fn of_nodes(rank: &'a R, lane: usize, root: Option<usize>, fragment: usize) -> Self {
        let (me, size) = (rank.placement().node_of(rank.rank()), rank.placement().nodes());
        Self { rank, me, size, fragment, level: Level::Nodes(0), lane, root, spare: Spare::default() }
    }

    /// The [`fragment`](field@Self::fragment) that a rule asks for.
    pub fn fragment(call: &Call, parameters: &Parameters) -> usize {
        call.whole(if parameters.segment == 0 { FRAGMENT } else { parameters.segment.min(1 << 30) })
    }

    /// Whether the group is all nodes, and switches part them in more than a trivial way.
    fn has_switches(&self) -> bool {
        let placement = self.rank.placement();
        matches!(self.level, Level::Nodes(_))
            && self.size == placement.nodes()
            && (2..self.size).contains(&placement.switches())
    }

    /// The part of the group on this rank's switch, and the group of the first places of all switches.
    pub fn by_switch(&self) -> Option<(Self, Self)> {
        self.has_switches().then(|| {
            let placement = self.rank.placement();
            let switch = placement.switch_of(self.me);
            let nodes = placement.nodes_on(switch);
            let part = |level, me, size| Self { me, size, level, spare: self.spare.clone(), ..*self };
            (
                part(Level::Nodes(nodes.start), self.me - nodes.start, nodes.len()),
                part(Level::Switches, switch, placement.switches()),
            )
        })
    }

    /// The branch at `place` of a k-nomial tree that enters each switch once.
    pub fn knomial(&self, place: usize, root: usize, radix: usize) -> Branch {
        let mut branch = Branch::alone(place);
        if self.has_switches() {
            let placement = self.rank.placement();
            let switch = placement.switch_of(place);
            let nodes = placement.nodes_on(switch);
            let cover = |part: Range<usize>| nodes.start + part.start..nodes.start + part.end;
            branch.climb(place, root, radix, (place - nodes.start, nodes.len()), cover);
            let cover = |part: Range<usize>| {
                placement.nodes_on(part.start).start..placement.nodes_on(part.end - 1).end
            };
            branch.climb(place, root, radix, (switch, placement.switches()), cover);
        } else {
            branch.climb(place, root, radix, (place, self.size), |part| part);
        }
        branch
    }

    /// The team rank at `place`.
    pub fn rank_at(&self, place: usize) -> usize {
        let placement = self.rank.placement();
        let node = match self.level {
            Level::Ranks => return place,
            Level::Nodes(first) => first + place,
            Level::Switches => placement.nodes_on(place).start,
        };
        match self.root {
            Some(root) if placement.node_of(root) == node => root,
            _ => placement.ranks_on(node)[self.lane] as usize,
        }
    }

    /// The place `distance` after this one, round the group.
    pub fn ahead(&self, distance: usize) -> usize {
        (self.me + distance) % self.size
    }

    /// The place `distance` before this one, round the group. `distance` is at most the size.
    pub fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size - distance)
    }

    pub(super) fn spare(&self, len: usize) -> Result<Span> {
        self.spare.get(self.rank, len)
    }

    pub(super) fn send(&self, transfers: &mut Transfers<R>, place: usize, from: Span) -> Result {
        transfers.push(self.rank.send(self.rank_at(place), from)?);
        Ok(())
    }

    pub(super) fn receive(&self, transfers: &mut Transfers<R>, place: usize, to: Span) -> Result {
        transfers.push(self.rank.receive(self.rank_at(place), to)?);
        Ok(())
    }

    /// Waits for all but the `kept` newest transfers.
    pub(super) async fn finish(&self, transfers: &mut Transfers<R>, kept: usize) -> Result {
        for transfer in transfers.drain(..transfers.len() - kept) {
            self.rank.finish(transfer).await?;
        }
        Ok(())
    }

    /// Sends and receives one message for each place and span, all at once.
    pub async fn exchange(
        &self,
        sends: impl IntoIterator<Item = (usize, Span)>,
        receives: impl IntoIterator<Item = (usize, Span)>,
    ) -> Result {
        let mut transfers = Transfers::<R>::new();
        receives.into_iter().try_for_each(|(place, to)| self.receive(&mut transfers, place, to))?;
        sends.into_iter().try_for_each(|(place, from)| self.send(&mut transfers, place, from))?;
        self.finish(&mut transfers, 0).await
    }

    /// Streams out `sends`, and sets `to` to the left fold of what the places in `operands` stream in, where this
    /// place stands for `own`. One fragment is reduced while the next travels. `to` may be `own`, even if that is
    /// being sent. With no operands it only sends.
    pub async fn combine(
        &self,
        sends: impl Iterator<Item = (usize, Span)> + Clone,
        operands: impl Iterator<Item = usize> + Clone,
        own: Span,
        to: Span,
    ) -> Result {
        let (size, sources) = (self.fragment, operands.clone().filter(|&place| place != self.me));
        let (count, incoming, room) = (sources.clone().count(), own.chunks(size), size.min(own.len()));
        let spare = self.spare(incoming.min(2) * count * room)?;
        let slot = |index: usize, source: usize| {
            spare.part((index % 2 * count + source) * room, own.chunk(index, size).len())
        };

        let mut transfers = Transfers::<R>::new();
        for index in 0..=sends.clone().map(|(_, from)| from.chunks(size)).fold(incoming, usize::max) {
            let older = transfers.len();
            for (source, place) in sources.clone().enumerate().filter(|_| index < incoming) {
                self.receive(&mut transfers, place, slot(index, source))?;
            }
            for (place, from) in sends.clone().filter(|(_, from)| index < from.chunks(size)) {
                self.send(&mut transfers, place, from.chunk(index, size))?;
            }
            let newer = transfers.len() - older;
            self.finish(&mut transfers, newer).await?;

            let Some(index) = index.checked_sub(1).filter(|&index| index < incoming) else { continue };
            let (mut partial, mut arrived) = (Span::EMPTY, (0..count).map(|source| slot(index, source)));
            for (position, place) in operands.clone().enumerate() {
                let theirs = if place == self.me { None } else { arrived.next() };
                let operand = theirs.unwrap_or(own.chunk(index, size));
                if position == 0 {
                    partial = operand;
                } else {
                    let result = if position == count { to.chunk(index, size) } else { slot(index, 0) };
                    self.rank.reduce(result, partial, operand);
                    partial = result;
                }
            }
        }
        Ok(())
    }
}
