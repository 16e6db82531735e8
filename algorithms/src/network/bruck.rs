//! The index algorithm of Bruck, Ho, Kipnis, Upfal and Weathersby (1997), on parcels of any size.
//!
//! A record has some distance to go. In round `r` it goes as far as digit `r` of that distance says, in one message
//! with all others that have the same digit. A larger radix means fewer rounds and bytes, but more messages.

use super::Group;
use super::parcel::{self, Parcels};
use super::pattern::{hops, strides};
use crate::{Rank, Result};

/// Swaps the records in `held` for those whose targets are on this place's node.
pub(super) async fn alltoall(group: &Group<'_, impl Rank>, radix: usize, held: &mut Parcels) -> Result {
    let distance = |target| (group.rank.placement().node_of(target) + group.size - group.me) % group.size;
    for stride in strides(group.size, radix) {
        let hops = hops(group.size, radix, stride);
        let sorted = parcel::sort(group.rank, held, 1 + hops.clone().count(), |target| {
            distance(target) / stride % radix
        })?;
        *held = Parcels::from_slice(&sorted[..1]);
        let sends = hops.clone().map(|hop| (group.ahead(hop), sorted[hop / stride]));
        parcel::exchange(group, sends, hops.map(|hop| group.behind(hop)), held).await?;
    }
    Ok(())
}
