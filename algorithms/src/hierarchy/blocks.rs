//! The hierarchy for large allgathers and reduce-scatters: blocks move round a [`ring`] of the nodes as they lie in the
//! user's buffers, whatever the layout.
//!
//! Each lane carries the blocks of a run of each node's members. A *lap* takes one fragment of every block round, and
//! each of its steps is a batch of the pipeline.

use super::pipeline::{DEPTH, pipeline};
use super::{Leaders, stages};
use crate::Collective::*;
use crate::network::{Group, ring};
use crate::node::{keep, pairwise};
use crate::{Blocks, Call, Parameters, Placement, Rank, Result, Span};

/// Which pieces of the blocks each lane carries in each lap.
#[derive(Clone, Copy)]
struct Cargo<'a> {
    placement: &'a Placement,
    blocks: Blocks<'a>,
    lanes: usize,
    size: usize,
    laps: usize,
    /// Whether a block always ends with a short piece, if need be an empty one, so that pairs compare their counts.
    compares: bool,
    /// Whether the pieces of a run of members are adjacent on every rank, and go as one.
    merges: bool,
}

impl<'a> Cargo<'a> {
    fn new(placement: &'a Placement, call: &Call, blocks: Blocks<'a>, lanes: usize, fragment: usize) -> Self {
        let compares = call.collective == Allgatherv;
        let laps = if compares { call.bytes / fragment + 1 } else { call.bytes.div_ceil(fragment) };
        let merges =
            laps == 1 && placement.is_blocked() && matches!(call.collective, Allgather | ReduceScatterBlock);
        Self { placement, blocks, lanes, size: fragment, laps, compares, merges }
    }

    /// The piece of one rank's block.
    fn of_rank(self, rank: u32, lap: usize) -> Option<Span> {
        let block = self.blocks.get(rank as usize);
        (lap * self.size < block.len() + usize::from(self.compares)).then(|| block.chunk(lap, self.size))
    }

    /// The first member of `node` whose block `lane` carries.
    fn first(self, node: usize, lane: usize) -> usize {
        lane * self.placement.ranks_on(node).len() / self.lanes
    }

    /// The most pieces that one lane carries for `node`.
    fn count(self, node: usize) -> usize {
        if self.merges { 1 } else { self.placement.ranks_on(node).len().div_ceil(self.lanes) }
    }

    /// Piece `index` of those that `lane` carries for `node`.
    fn piece(self, node: usize, lane: usize, lap: usize, index: usize) -> Option<Span> {
        let ranks = &self.placement.ranks_on(node)[self.first(node, lane)..self.first(node, lane + 1)];
        let piece = self.of_rank(*ranks.get(index)?, lap)?;
        if self.merges { Blocks::Even(piece).joined(ranks.len()) } else { Some(piece) }
    }

    fn pieces(self, node: usize, lane: usize, lap: usize) -> impl Iterator<Item = Span> {
        (0..self.count(node)).filter_map(move |index| self.piece(node, lane, lap, index))
    }
}

/// Runs one rank's part of an allgather or allgatherv.
pub async fn allgather<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let (placement, fragment) = (rank.placement(), Group::<R>::fragment(call, parameters));
    let (node, nodes, everyone) = (placement.node_of(rank.rank()), placement.nodes(), 0..rank.members());
    let leaders = Leaders::new(rank, call, parameters.leaders as usize);
    let (group, cargo) =
        (leaders.group(fragment), Cargo::new(placement, call, call.recv, leaders.count, fragment));
    let lap_and_step = |batch: usize| (batch / (nodes - 1), batch % (nodes - 1));

    let up = async |batch: usize| {
        let (lap, 0) = lap_and_step(batch) else { return Ok(()) };
        let own = call.recv.get(rank.rank()).chunk(lap, fragment);
        keep(rank, call, rank.rank(), own, call.input().chunk(lap, fragment))?;
        let piece = |member: usize| cargo.of_rank(placement.ranks_on(node)[member], lap);
        stages::spread(rank, everyone.clone(), everyone.clone(), piece).await
    };
    let across = async |batch: usize| {
        let (Some((group, lane)), (lap, step)) = (group.as_ref().zip(leaders.lane), lap_and_step(batch))
        else {
            return Ok(());
        };
        let pieces = |node| cargo.pieces(node, lane, lap);
        ring::pass(group, step, pieces, pieces).await
    };
    let down = async |batch: usize| {
        let (lap, step) = lap_and_step(batch);
        let from = (node + nodes - step - 1) % nodes;
        for index in 0..cargo.count(from) {
            stages::spread(rank, leaders.members(), everyone.clone(), |lane| {
                cargo.piece(from, lane, lap, index)
            })
            .await?;
        }
        Ok(())
    };
    pipeline(cargo.laps * (nodes - 1), up, across, down).await
}

/// Runs one rank's part of a reduce_scatter or reduce_scatter_block.
pub async fn reduce_scatter<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let (placement, fragment) = (rank.placement(), Group::<R>::fragment(call, parameters));
    let (node, nodes) = (placement.node_of(rank.rank()), placement.nodes());
    let leaders = Leaders::new(rank, call, parameters.leaders as usize);
    let (group, cargo) =
        (leaders.group(fragment), Cargo::new(placement, call, call.send, leaders.count, fragment));
    // A lap starts with the blocks of the node before this one, and ends with its own.
    let lap_and_node = |batch: usize| (batch / nodes, (node + nodes - batch % nodes - 1) % nodes);

    let size = fragment.min(call.bytes) * placement.most().div_ceil(leaders.count);
    let room = rank.scratch(if group.is_some() { DEPTH * size } else { 0 })?;
    let sums = |batch: usize| {
        let (lap, owner) = lap_and_node(batch);
        let len = leaders.lane.map_or(0, |lane| cargo.pieces(owner, lane, lap).map(Span::len).sum());
        room.part(batch % DEPTH * size, len)
    };

    let up = async |batch: usize| {
        let ((lap, owner), mut rest) = (lap_and_node(batch), sums(batch));
        for index in 0..cargo.count(owner) {
            let operand = |lane| cargo.piece(owner, lane, lap, index).unwrap_or_default();
            let to = rest.part(0, leaders.lane.map_or(0, |lane| operand(lane).len()));
            stages::reduce(rank, call, &leaders, operand, to).await?;
            rest = rest.part(to.len(), usize::MAX);
        }
        Ok(())
    };
    let across = async |batch: usize| match &group {
        Some(group) if !batch.is_multiple_of(nodes) => {
            ring::add(group, sums(batch - 1), sums(batch), sums(batch)).await
        }
        _ => Ok(()),
    };
    let down = async |batch: usize| {
        let (lap, owner) = lap_and_node(batch);
        if owner != node {
            return Ok(());
        }
        let len =
            |member: usize| cargo.of_rank(placement.ranks_on(node)[member], lap).unwrap_or_default().len();
        let carries =
            |lane: usize, member| (cargo.first(node, lane)..cargo.first(node, lane + 1)).contains(&member);
        let sums = sums(batch);
        let outgoing = |member: usize| {
            let lane = leaders.lane.filter(|&lane| carries(lane, member))?;
            Some(sums.part((cargo.first(node, lane)..member).map(len).sum(), len(member)))
        };
        let incoming = |lane| carries(lane, rank.member()).then(|| call.output().chunk(lap, fragment));
        pairwise::exchange(rank, call, outgoing, incoming).await
    };
    pipeline(cargo.laps * nodes, up, across, down).await
}
