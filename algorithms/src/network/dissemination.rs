//! The dissemination barrier (Hensgen, Finkel and Manber, 1988), in any radix.
//!
//! In round `r` each place signals those that are a digit times `radix^r` ahead. After it, each has heard, at first or
//! second hand, from the `radix^(r+1)` places that end with itself.

use super::pattern::{hops, strides};
use super::{Group, radix, unlimited};
use crate::Collective::*;
use crate::hierarchy::{apart, switches, vector};
use crate::{Call, Info, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "dissemination",
    summary: "In each round every node signals `radix` - 1 others, ever farther away.",
    collectives: &[Barrier],
    limits: unlimited,
};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let radix = radix(parameters, 2);
    let across = async |group: &Group<R>, part| {
        switches::allreduce(group, radix, part, async |group, _| barrier(group, radix).await).await
    };
    apart(|| vector::run(rank, call, parameters, 1, across)).await
}

/// Returns once every place has arrived.
pub async fn barrier(group: &Group<'_, impl Rank>, radix: usize) -> Result {
    for stride in strides(group.size, radix) {
        let hops = hops(group.size, radix, stride);
        let sends = hops.clone().map(|hop| (group.ahead(hop), Span::EMPTY));
        group.exchange(sends, hops.map(|hop| (group.behind(hop), Span::EMPTY))).await?;
    }
    Ok(())
}
