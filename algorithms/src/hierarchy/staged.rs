//! The hierarchy for small allgathers and reduce-scatters: each node's blocks make one slice of a
//! [`circulant`] exchange between single leaders, or of an aggregation tree's vector.
//!
//! The leader lines up all blocks node by node, starting with its own node, so that every round is one message. Where
//! the user's buffer is in node order already, large calls work in it instead. In an allgatherv each block follows its
//! length, which every rank compares with its own count.

use smallvec::SmallVec;

use super::{Leaders, stages};
use crate::Collective::*;
use crate::network::parcel::word;
use crate::network::pattern::Slices;
use crate::network::{Group, circulant};
use crate::node::pairwise;
use crate::{Aggregation, Blocks, Call, Error, Parameters, Piece, Placement, Rank, Result, Signature, Span};

/// Up to this many bytes in all, a copy costs less than a second message in some rounds.
const SHORT: usize = 16 << 10;

/// The network stage.
#[derive(Clone, Copy, PartialEq)]
pub enum Across {
    Circulant,
    /// Aggregation trees, for which every line starts with node 0.
    Trees,
}

impl Across {
    /// The node with which the line of `node` starts.
    fn origin(self, node: usize) -> usize {
        if self == Self::Trees { 0 } else { node }
    }
}

/// Where each rank's block is when all are lined up node by node.
struct Line<'a> {
    placement: &'a Placement,
    blocks: Blocks<'a>,
    /// The bytes before each block.
    header: usize,
    /// Where listed blocks start, and where the last ends.
    starts: SmallVec<[usize; 17]>,
}

impl<'a> Line<'a> {
    fn new(placement: &'a Placement, blocks: Blocks<'a>, header: usize) -> Self {
        let mut starts = SmallVec::new();
        if let Blocks::Listed(blocks) = blocks {
            starts.push(0);
            for &rank in (0..placement.nodes()).flat_map(|node| placement.ranks_on(node)) {
                starts.push(starts[starts.len() - 1] + header + blocks[rank as usize].len());
            }
        }
        Self { placement, blocks, header, starts }
    }

    fn start(&self, node: usize, member: usize) -> usize {
        let position = self.placement.ranks_before(node) + member;
        match self.blocks {
            Blocks::Even(block) => position * (self.header + block.len()),
            Blocks::Listed(_) => self.starts[position],
        }
    }

    fn total(&self) -> usize {
        self.start(self.placement.nodes(), 0)
    }

    /// Whether to use blocks that are in rank order where they are.
    fn in_place(&self) -> bool {
        self.header == 0
            && self.placement.is_blocked()
            && (self.placement.nodes() == 2 || self.total() > SHORT)
    }

    /// The line in `buffer`, starting with the node `origin`.
    fn slices(&self, buffer: Span, origin: usize) -> Slices<impl Fn(usize) -> usize> {
        Slices { buffer, origin, count: self.placement.nodes(), cuts: |node| self.start(node, 0) }
    }

    /// The slice of `node`, which is in `span`, as a piece of the line that starts with node 0.
    fn piece(&self, node: usize, span: Span) -> Piece {
        Piece { offset: self.start(node, 0), span }
    }

    /// The header and the block of `rank` in its node's `slice`.
    fn find(&self, slice: Span, rank: usize) -> (Span, Span) {
        let node = self.placement.node_of(rank);
        let offset = self.start(node, self.placement.member_of(rank)) - self.start(node, 0);
        (slice.part(offset, self.header), slice.part(offset + self.header, self.blocks.get(rank).len()))
    }
}

/// Runs one rank's part of an allgather or allgatherv.
pub async fn allgather<R: Rank>(
    rank: &R,
    call: &Call<'_>,
    parameters: &Parameters,
    across: Across,
) -> Result {
    let (placement, varies) = (rank.placement(), call.collective == Allgatherv);
    let (node, line) =
        (placement.node_of(rank.rank()), Line::new(placement, call.recv, if varies { 8 } else { 0 }));
    let group = Leaders::new(rank, call, 1).group(Group::<R>::fragment(call, parameters));
    let result = if varies { None } else { call.recv.joined(placement.ranks()) };
    let slices = match result {
        Some(result) if line.in_place() || group.is_none() => line.slices(result, 0),
        _ => line.slices(rank.scratch(line.total())?, across.origin(node)),
    };
    let find = |peer: usize| line.find(slices.get(placement.node_of(peer), 1), peer);
    let unpack = || {
        // In the order of the line, because a header is only where it seems if all lengths before it agree.
        let peers = (node..placement.nodes()).chain(0..node).flat_map(|node| placement.ranks_on(node));
        peers.map(|&peer| peer as usize).try_for_each(|peer| {
            let ((header, block), to) = (find(peer), call.recv.get(peer));
            let len = if varies { word(rank, header, 0) } else { to.len() };
            if len != to.len() {
                let signed = |len: usize| Signature { bytes: len as u64, ..Signature::new(call, 0) };
                return Err(Error::Mismatch { peer, ours: signed(to.len()), theirs: signed(len) });
            }
            rank.copy(to, block);
            Ok(())
        })
    };

    let members = placement.ranks_on(node);
    let incoming = |member: usize| group.is_some().then(|| find(members[member] as usize).1);
    pairwise::exchange(rank, call, |member| (member == 0).then(|| call.input()), incoming).await?;
    if let Some(group) = &group {
        for (header, block) in members.iter().filter(|_| varies).map(|&peer| find(peer as usize)) {
            rank.store(header, &[block.len() as u64]);
        }
        if across == Across::Trees {
            let (give, take) = (line.piece(node, slices.get(node, 1)), Piece::whole(slices.buffer));
            rank.aggregate(Aggregation { len: line.total(), root: 0, give, take }).await?;
        } else {
            circulant::allgather(group, &slices).await?;
        }
        if !varies && !line.in_place() {
            unpack()?;
        }
    }
    stages::bcast(rank, parameters.within, 0, result.unwrap_or(slices.buffer)).await?;
    if varies { unpack() } else { Ok(()) }
}

/// Runs one rank's part of a reduce_scatter or reduce_scatter_block.
pub async fn reduce_scatter<R: Rank>(
    rank: &R,
    call: &Call<'_>,
    parameters: &Parameters,
    across: Across,
) -> Result {
    let (placement, alone) = (rank.placement(), rank.members() == 1);
    let (node, line) = (placement.node_of(rank.rank()), Line::new(placement, call.send, 0));
    let leaders = Leaders::new(rank, call, 1);
    let (mut sum, mut result) =
        (call.send.joined(placement.ranks()).expect("the blocks are adjacent"), call.output());
    if !alone {
        let input = sum;
        sum = rank.scratch(if leaders.lane.is_some() { input.len() } else { 0 })?;
        stages::reduce(rank, call, &leaders, |_| input, sum).await?;
    }

    if let Some(group) = &leaders.group(Group::<R>::fragment(call, parameters)) {
        let mut operands = line.slices(sum, 0);
        if !line.in_place() {
            operands = line.slices(rank.scratch(sum.len())?, across.origin(node));
            let mut offset = 0;
            for peer in 0..placement.ranks() {
                let to = line.find(operands.get(placement.node_of(peer), 1), peer).1;
                rank.copy(to, sum.part(offset, to.len()));
                offset += to.len();
            }
        }
        if !alone {
            result = rank.scratch(operands.get(node, 1).len())?;
        }
        if across == Across::Trees {
            let (give, take) = (Piece::whole(operands.buffer), line.piece(node, result));
            rank.aggregate(Aggregation { len: line.total(), root: 0, give, take }).await?;
        } else {
            let near = if group.size > 2 { group.size.div_ceil(2) } else { 0 };
            let near = operands.runs(node, near).map(|(place, len)| operands.get(place, len).len()).sum();
            circulant::reduce_scatter(group, &operands, &line.slices(rank.scratch(near)?, node), result)
                .await?;
        }
    }

    let members = placement.ranks_on(node);
    let outgoing = |member: usize| leaders.lane.map(|_| line.find(result, members[member] as usize).1);
    pairwise::exchange(rank, call, outgoing, |member| (member == 0).then(|| call.output())).await
}
