//! A collective call as all ranks make it: each rank's buffers, and what they must hold afterwards.

use std::ops::Range;

use fastrand::Rng;

use super::content::{Buffer, Content, Run, Term};
use super::memory::PRIVATE_BITS;
use super::mix;
use super::world::World;
use crate::Collective::{self, *};
use crate::{Blocks, Call, Order, Span};

/// One collective call of a whole team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    /// Which collective.
    pub collective: Collective,
    /// The elements in the vector, or in the largest block. With none, a call whose size all ranks know does
    /// not reach its algorithm, as in the engine.
    pub count: usize,
    /// The bytes of one element.
    pub element: usize,
    /// The root, if the collective has one.
    pub root: usize,
    /// Whether the call is in place, if the collective can be.
    pub in_place: bool,
    /// A seed for blocks of unequal sizes, some empty, in any order and with gaps, if the collective allows
    /// them. Without one, blocks are equal and adjacent.
    pub skew: Option<u64>,
}

impl Case {
    /// A call on `count` bytes, rooted at rank 0, and not in place.
    pub fn new(collective: Collective, count: usize) -> Self {
        Self { collective, count, element: 1, root: 0, in_place: false, skew: None }
    }

    /// The element as algorithms see it.
    pub(super) fn unit(&self) -> usize {
        if self.collective.reduces() { self.element } else { 1 }
    }

    /// Whether a rank sends a block a rank, and whether it receives one.
    fn has_blocks(&self) -> (bool, bool) {
        (self.collective.distributes(), self.collective.collects())
    }

    /// Whether every buffer, with its gaps, fits the simulator's addresses on a team of `ranks`.
    pub(super) fn fits(&self, ranks: usize) -> bool {
        let blocks = if self.has_blocks() == (false, false) { 1 } else { ranks };
        self.count.saturating_add(2).saturating_mul(self.element).saturating_mul(blocks) >> PRIVATE_BITS == 0
    }

    fn is_listed(&self) -> bool {
        self.collective.compares_pairs() || self.collective == ReduceScatter
    }
}

/// One side of a rank's call.
#[derive(Clone)]
enum Side {
    Even(Span),
    Listed(Vec<Span>),
}

impl Side {
    const NONE: Self = Self::Even(Span::EMPTY);

    fn blocks(&self) -> Blocks<'_> {
        match self {
            Self::Even(first) => Blocks::Even(*first),
            Self::Listed(blocks) => Blocks::Listed(blocks),
        }
    }
}

/// One rank's send and receive sides.
pub(super) struct Arguments(Side, Side);

/// A case on a team of some size.
pub(super) struct Script {
    pub case: Case,
    /// Its place among the calls of the simulation.
    number: usize,
    ranks: usize,
    /// The bytes of the vector or of the largest block.
    bytes: usize,
    /// Where each rank's block starts in the call's data, and where the last ends.
    starts: Vec<usize>,
    /// For each number of operands, the sum of the marks of so many first ranks.
    marks: Vec<u64>,
}

impl Script {
    pub fn new(mut case: Case, number: usize, ranks: usize) -> Self {
        case.skew = case.skew.filter(|_| case.is_listed());
        case.root = if case.collective.is_rooted() { case.root } else { 0 };
        let bytes = if case.collective == Barrier { 0 } else { case.count * case.element };
        let mut script = Self { case, number, ranks, bytes, starts: vec![0], marks: vec![0] };
        for rank in 0..ranks {
            script.starts.push(script.starts[rank] + script.size(rank));
            script.marks.push(script.marks[rank].wrapping_add(Term::input(number, rank).marks));
        }
        script
    }

    /// Whether the engine would run an algorithm for it.
    pub fn runs(&self) -> bool {
        self.bytes > 0 || self.case.collective == Barrier || !self.case.collective.has_size()
    }

    /// The bytes of the call's block of this number.
    fn size(&self, block: usize) -> usize {
        let Some(seed) = self.case.skew.map(mix) else { return self.bytes };
        let (mut random, count) = (Rng::with_seed(seed ^ block as u64), self.case.count);
        // Under a third of the seeds, most blocks are empty.
        let count = match random.u8(..if seed.is_multiple_of(3) { 16 } else { 5 }) {
            _ if block == (seed >> 8) as usize % self.ranks => count,
            0 => count,
            1 => count.min(random.usize(1..4)),
            2 | 3 => random.usize(..=count),
            _ => 0,
        };
        count * self.case.element
    }

    /// Where in the call's data the block from one rank to another lies.
    fn block(&self, from: usize, to: usize) -> Range<usize> {
        let owner = match self.case.collective {
            Alltoall | Alltoallv | Alltoallw => {
                let block = from * self.ranks + to;
                // In place, a pair's two blocks are equally long.
                let sized = if self.case.in_place { from.min(to) * self.ranks + from.max(to) } else { block };
                return block * self.bytes..block * self.bytes + self.size(sized);
            }
            Gather | Gatherv | Allgather | Allgatherv => from,
            Scatter | Scatterv | ReduceScatter | ReduceScatterBlock => to,
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => 0,
        };
        self.starts[owner]..self.starts[owner + 1]
    }

    /// What `rank` gives to the call.
    fn given(&self, rank: usize) -> Content {
        let reduces = self.case.collective.reduces();
        if reduces { Content::Vector(Term::input(self.number, rank)) } else { Content::Data(self.number) }
    }

    fn sends(&self, rank: usize) -> bool {
        rank == self.case.root || !matches!(self.case.collective, Bcast | Scatter | Scatterv)
    }

    fn receives(&self, rank: usize) -> bool {
        match self.case.collective {
            Reduce | Gather | Gatherv => rank == self.case.root,
            Bcast => rank != self.case.root,
            Exscan => rank > 0,
            _ => true,
        }
    }

    /// Makes the buffer of one side: filled and read-only if it is `sent`, or else unwritten.
    fn side(&self, world: &mut World, rank: usize, sent: bool) -> Side {
        let block = |peer| if sent { self.block(rank, peer) } else { self.block(peer, rank) };
        let content = if sent { self.given(rank) } else { Content::Unwritten };
        let many = if sent { self.case.has_blocks().0 } else { self.case.has_blocks().1 };
        let mut buffer = Buffer::default();
        if !many || !self.case.is_listed() {
            let (first, len) = (block(0), block(0).len() * if many { self.ranks } else { 1 });
            buffer.reset(len, Content::Unwritten);
            buffer.write(0, (len > 0).then(|| Run::new(0..len, content, first.start)).as_slice());
            return Side::Even(world.allocate(rank, buffer, !sent).part(0, first.len()));
        }

        // Each rank arranges its blocks in its own way, and some keep them adjacent.
        let seed = self.case.skew.filter(|_| self.case.collective != ReduceScatter);
        let random = seed.map(|seed| Rng::with_seed(seed ^ mix(2 * rank as u64 + u64::from(sent))));
        let mut random = random.and_then(|mut random| (random.u8(..4) > 0).then_some(random));
        let mut peers: Vec<usize> = (0..self.ranks).collect();
        random.iter_mut().for_each(|random| random.shuffle(&mut peers));
        let (mut places, mut end) = (vec![0..0; self.ranks], 0);
        for &peer in &peers {
            let start = end + random.as_mut().map_or(0, |random| random.usize(..3) * self.case.element);
            end = start + block(peer).len();
            places[peer] = start..end;
        }
        buffer.reset(end, Content::Gap);
        for &peer in peers.iter().filter(|&&peer| !places[peer].is_empty()) {
            buffer.write(places[peer].start, &[Run::new(0..places[peer].len(), content, block(peer).start)]);
        }
        let whole = world.allocate(rank, buffer, !sent);
        Side::Listed(places.into_iter().map(|place| whole.part(place.start, place.len())).collect())
    }

    /// Makes the buffers of `rank`.
    pub fn arguments(&self, world: &mut World, rank: usize) -> Arguments {
        if rank >= self.ranks {
            // A server has none, but it signs its messages as the team does.
            let blocks = (0..self.ranks).map(|block| Span::new(0, self.size(block)));
            return Arguments(Side::Listed(blocks.collect()), Side::NONE);
        }
        let (sends, receives, in_place) = (self.sends(rank), self.receives(rank), self.case.in_place);
        let mut side = |sent, used| if used { self.side(world, rank, sent) } else { Side::NONE };
        let (send, recv) = (side(true, sends), side(false, receives));
        let own = |side: &Side, many| Side::Even(side.blocks().get(if many { rank } else { 0 }));
        let mut copy = |to, from| {
            world
                .read(rank, from)
                .and_then(|runs| world.write(rank, to, &runs))
                .expect("both buffers are new");
        };
        match self.case.collective {
            Barrier => Arguments(Side::NONE, Side::NONE),
            Bcast if sends => Arguments(send.clone(), send),
            Bcast => Arguments(recv.clone(), recv),
            Exscan if in_place && !receives => Arguments(send.clone(), send),
            Scatter | Scatterv if in_place && sends => Arguments(send.clone(), own(&send, true)),
            Alltoall | Alltoallv | Alltoallw if in_place => {
                (0..self.ranks).for_each(|peer| copy(recv.blocks().get(peer), send.blocks().get(peer)));
                Arguments(recv.clone(), recv)
            }
            _ if in_place && sends && receives && !self.case.has_blocks().0 => {
                let to = own(&recv, self.case.has_blocks().1);
                copy(to.blocks().get(0), send.blocks().get(0));
                Arguments(to, recv)
            }
            _ => Arguments(send, recv),
        }
    }

    pub fn call<'a>(&self, Arguments(send, recv): &'a Arguments) -> Call<'a> {
        let Case { collective, root, .. } = self.case;
        let bytes = if collective.has_size() { self.bytes } else { 0 };
        Call { collective, root, bytes, element: self.case.unit(), send: send.blocks(), recv: recv.blocks() }
    }

    /// Checks that a refused call has left the input of `rank` as it was. Only one in place could change it.
    pub fn verify_input(&self, world: &mut World, rank: usize, call: &Call) -> Result<(), String> {
        let (blocks, many) = if self.case.has_blocks().0 { (0..self.ranks, true) } else { (0..1, false) };
        blocks.filter(|_| self.sends(rank)).try_for_each(|index| {
            let offset = self.block(rank, if many { index } else { rank }).start;
            holds(world, rank, call.send.get(index), self.given(rank), offset)
        })
    }

    /// Checks the result of `rank`, and gives a digest of the order of its operands.
    pub fn verify(&self, world: &mut World, rank: usize, call: &Call, order: Order) -> Result<u64, String> {
        if !self.receives(rank) {
            return Ok(0);
        }
        if self.case.collective.reduces() {
            return self.verify_reduction(&world.read(rank, call.output())?, rank, order);
        }
        let data = Content::Data(self.number);
        if matches!(call.collective, Gather | Allgather) {
            return holds(world, rank, call.recv.joined(self.ranks).unwrap_or_default(), data, 0).map(|()| 0);
        }
        for peer in 0..if self.case.has_blocks().1 { self.ranks } else { 1 } {
            holds(world, rank, call.recv.get(peer), data, self.block(peer, rank).start)
                .map_err(|what| format!("in block {peer}, {what}"))?;
        }
        Ok(0)
    }

    fn verify_reduction(&self, runs: &[Run], rank: usize, order: Order) -> Result<u64, String> {
        let operands = match self.case.collective {
            Scan => rank + 1,
            Exscan => rank,
            _ => self.ranks,
        };
        runs.iter().try_fold(0, |digest, run| {
            let offset = self.block(rank, rank).start + run.start;
            match run.content {
                Content::Vector(term)
                    if term.marks == self.marks[operands] && term.order >= order && run.offset == offset =>
                {
                    Ok(mix(digest ^ term.tree) ^ run.end as u64)
                }
                _ => Err(format!("{run}, not ranks 0..{operands} from offset {offset} in order {order:?}")),
            }
        })
    }
}

/// Checks that `span` holds `content` from `offset`.
fn holds(world: &mut World, rank: usize, span: Span, content: Content, offset: usize) -> Result<(), String> {
    let expected = Run::new(0..span.len(), content, offset);
    for run in world.read(rank, span)? {
        let expected = expected.within(&(run.start..run.end));
        if run != expected {
            return Err(format!("{run}, where {expected} by rights"));
        }
    }
    Ok(())
}
