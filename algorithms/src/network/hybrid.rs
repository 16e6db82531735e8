//! Blocks of mixed sizes: small ones travel together in logarithmically many messages, large ones pairwise.
//!
//! The sender alone decides, block by block. It packs a small block into a parcel, and for a large
//! one only a notice of its size. Each node's leaders collect the parcels, route them by
//! Bruck's algorithm or along a k-nomial tree, and hand them out. So a receiver learns the size of every
//! block before any large one moves, and a pair that disagrees gets an error after all transfers have ended in order.
//!
//! With several leaders, each takes the blocks for every so-manyth member of all nodes.

use std::collections::BTreeMap;

use super::parcel::{self, Parcels};
use super::{Group, bruck, direct, radix, unlimited};
use crate::Collective::*;
use crate::hierarchy::{Leaders, Pairs, apart, join, stages};
use crate::{Call, Info, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "hybrid",
    summary: "Blocks up to `threshold` travel together from node to node in few rounds; larger ones go directly.",
    collectives: &[Gather, Gatherv, Scatter, Scatterv, Alltoall, Alltoallv, Alltoallw],
    limits: |shape| unlimited(shape).filter(|_| shape.ranks <= parcel::RANKS),
};

/// The largest small block, unless a rule says otherwise.
const THRESHOLD: usize = 1024;

/// Runs one rank's part.
pub async fn run(rank: &impl Rank, call: &Call<'_>, parameters: &Parameters) -> Result {
    apart(async || {
        let threshold =
            if parameters.threshold == 0 { THRESHOLD } else { parameters.threshold.min(parcel::LARGEST) };
        let pairs = Pairs::new(rank, call);
        let delivered = move_small(rank, call, parameters, &pairs, threshold).await?;
        let surprises = unpack(rank, &pairs, &delivered);

        let large = |block: &Span| block.len() > threshold;
        let incoming = |source| match surprises.get(&source) {
            Some(&len) => (len > threshold).then(|| rank.scratch(len)).transpose(),
            None => Ok(pairs.incoming(source).filter(large)),
        };
        let group = Group::of_ranks(rank, call, parameters);
        direct::exchange(
            &group,
            &pairs,
            direct::RADIX,
            |target| pairs.outgoing(target).filter(large),
            incoming,
        )
        .await?;
        surprises.first_key_value().map_or(Ok(()), |(&source, &len)| Err(pairs.mismatch(source, len)))
    })
    .await
}

/// Moves the blocks within the node, and all records. Gives those that are for this rank.
async fn move_small<R: Rank>(
    rank: &R,
    call: &Call<'_>,
    parameters: &Parameters,
    pairs: &Pairs<'_, R>,
    threshold: usize,
) -> Result<Parcels> {
    let (placement, rooted) = (rank.placement(), call.collective.is_rooted());
    let leaders = Leaders::new(rank, call, if rooted { 1 } else { parameters.leaders.max(1) as usize });
    let lane_for = |target: usize| placement.member_of(target) % leaders.count;
    let (collects, hands_out) = match call.collective {
        _ if rank.members() == 1 || rooted && !pairs.is_remote(call.root) => (false, false),
        Gather | Gatherv => (true, false),
        Scatter | Scatterv => (false, true),
        _ => (true, true),
    };

    let mut held = Parcels::new();
    for lane in 0..leaders.count {
        let blocks = pairs.remote_outgoing().filter(|&(target, _)| lane_for(target) == lane);
        held.push(parcel::pack(rank, rank.rank(), blocks, threshold)?);
    }
    if collects {
        let outgoing = |member| leaders.lane_of(member).map(|lane| held[lane]);
        held = Parcels::from_slice(&[stages::swap(rank, call, outgoing, |_| leaders.lane.is_some()).await?]);
    }

    let across = async || {
        let Some(group) = &leaders.group(Group::<R>::fragment(call, parameters)) else { return Ok(()) };
        let (radix, root) = (radix(parameters, 4), placement.node_of(call.root));
        match call.collective {
            Gather | Gatherv => gather(group, radix, root, &mut held).await,
            Scatter | Scatterv => scatter(group, radix, root, &mut held).await,
            _ => bruck::alltoall(group, radix, &mut held).await,
        }
    };
    join(across, || pairs.within_node()).await?;

    if hands_out {
        let arrived = if leaders.lane.is_some() { &held[..] } else { &[] };
        let sorted = parcel::sort(rank, arrived, rank.members(), |target| placement.member_of(target))?;
        let outgoing = |member| (leaders.lane == Some(member % leaders.count)).then(|| sorted[member]);
        let from = |member| leaders.lane_of(member) == Some(rank.member() % leaders.count);
        held = Parcels::from_slice(&[stages::swap(rank, call, outgoing, from).await?]);
    }
    Ok(held)
}

/// Brings all records up a k-nomial tree to the root.
async fn gather(group: &Group<'_, impl Rank>, radix: usize, root: usize, held: &mut Parcels) -> Result {
    let branch = group.knomial(group.me, root, radix);
    parcel::exchange(group, None, branch.children.iter().map(|child| child.start), held).await?;
    if let Some(parent) = branch.parent {
        let all = parcel::sort(group.rank, &std::mem::take(held), 1, |_| 0)?[0];
        parcel::exchange(group, Some((parent, all)), None.into_iter(), held).await?;
    }
    Ok(())
}

/// Takes the root's records down a k-nomial tree to their targets' nodes.
async fn scatter(group: &Group<'_, impl Rank>, radix: usize, root: usize, held: &mut Parcels) -> Result {
    let branch = group.knomial(group.me, root, radix);
    parcel::exchange(group, None, branch.parent.into_iter(), held).await?;
    let (children, placement) = (&branch.children, group.rank.placement());
    let bin = |target| children.iter().position(|child| child.contains(&placement.node_of(target)));
    let sorted =
        parcel::sort(group.rank, held, children.len() + 1, |target| bin(target).unwrap_or(children.len()))?;
    *held = Parcels::from_slice(&sorted[children.len()..]);
    let sends = children.iter().zip(sorted).rev().map(|(child, parcel)| (child.start, parcel));
    parcel::exchange(group, sends, None.into_iter(), held).await
}

/// Copies small blocks to their places. Gives the sources whose blocks are not as long as expected, with the lengths.
fn unpack<R: Rank>(rank: &R, pairs: &Pairs<'_, R>, delivered: &[Span]) -> BTreeMap<usize, usize> {
    let records = || delivered.iter().flat_map(|&parcel| parcel::records(rank, parcel));
    let expected = || pairs.remote_incoming().filter(|(_, block)| !block.is_empty());
    let (mut matches, mut all_match) = (0, true);
    for record in records() {
        match pairs.incoming(record.source).filter(|to| to.len() == record.len) {
            Some(to) => {
                record.block.inspect(|&block| rank.copy(to, block));
                matches += 1;
            }
            None => all_match = false,
        }
    }
    if all_match && matches == expected().count() {
        return BTreeMap::new();
    }
    let mut sent: BTreeMap<usize, usize> = expected().map(|(source, _)| (source, 0)).collect();
    sent.extend(records().map(|record| (record.source, record.len)));
    sent.retain(|&source, len| pairs.incoming(source).unwrap_or_default().len() != *len);
    sent
}
