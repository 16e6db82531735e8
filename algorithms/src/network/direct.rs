//! The pairwise exchange: each block goes straight from its sender's buffer to its receiver's.
//!
//! Ranks take their peers by rising distance, a few at a time, so that none is swamped. Both ends of a pair reach it
//! at the same distance, so the nearest unfinished pair has always been started. Blocks within a node go by the board
//! meanwhile. Empty blocks are sent too: that is what lets each pair compare its sizes.

use super::group::Transfers;
use super::{Group, radix, unlimited};
use crate::Collective::*;
use crate::hierarchy::{Pairs, apart, join};
use crate::{Call, Info, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "direct",
    summary: "Each block goes straight to its receiver, with `radix` - 1 peers served at a time.",
    collectives: &[Gather, Gatherv, Scatter, Scatterv, Alltoall, Alltoallv, Alltoallw],
    limits: unlimited,
};

/// How many ranks meet at a time, unless a rule says otherwise.
pub(super) const RADIX: usize = 9;

/// Runs one rank's part.
pub async fn run(rank: &impl Rank, call: &Call<'_>, parameters: &Parameters) -> Result {
    apart(async || {
        let (pairs, group) = (Pairs::new(rank, call), Group::of_ranks(rank, call, parameters));
        let (outgoing, incoming) = (|target| pairs.outgoing(target), |source| Ok(pairs.incoming(source)));
        join(
            || exchange(&group, &pairs, radix(parameters, RADIX), outgoing, incoming),
            || pairs.within_node(),
        )
        .await
    })
    .await
}

/// Sends `outgoing(rank)` to, and receives `incoming(rank)` from, the ranks on other nodes that `pairs` lists.
pub(super) async fn exchange<R: Rank>(
    group: &Group<'_, R>,
    pairs: &Pairs<'_, R>,
    radix: usize,
    outgoing: impl Fn(usize) -> Option<Span>,
    incoming: impl Fn(usize) -> Result<Option<Span>>,
) -> Result {
    let mut transfers = Transfers::<R>::new();
    for distance in pairs.distances() {
        let (source, target) = (group.behind(distance), group.ahead(distance));
        if pairs.is_remote(source)
            && let Some(to) = incoming(source)?
        {
            group.receive(&mut transfers, source, to)?;
        }
        if let Some(from) = outgoing(target).filter(|_| pairs.is_remote(target)) {
            group.send(&mut transfers, target, from)?;
        }
        let kept = transfers.len().min(2 * (radix - 2));
        group.finish(&mut transfers, kept).await?;
    }
    group.finish(&mut transfers, 0).await
}
