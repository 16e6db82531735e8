//! Two ranks on two nodes, and one message in each direction that the collective has.
//!
//! There is no hierarchy to build and no pattern to work out, so a small call adds next to nothing to its message.

use crate::node::keep;
use crate::node::pair::Part;
use crate::{Call, Collective, Info, Limits, Parameters, Rank, Result};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "link_pair",
    summary: "Two ranks on two nodes each send what the other needs, in one message.",
    collectives: &Collective::ALL,
    limits: |shape| (shape.ranks == 2 && shape.nodes == 2).then_some(Limits::NONE),
};

/// Runs one rank's part.
#[inline]
pub async fn run(rank: &impl Rank, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, other) = (rank.rank(), rank.rank() ^ 1);
    let part = Part::new(call, me);
    let landing = if part.takes && part.reduces { rank.scratch(part.to.len())? } else { part.to };
    let sending = part.gives.then(|| rank.send(other, part.from)).transpose()?;
    let receiving = part.takes.then(|| rank.receive(other, landing)).transpose()?;
    if part.keeps {
        keep(rank, call, me, part.own_to, part.own_from)?;
    }
    if let Some(transfer) = sending {
        rank.finish(transfer).await?;
    }
    if let Some(transfer) = receiving {
        rank.finish(transfer).await?;
        if part.reduces {
            let (left, right) = if me == 0 { (part.own_from, landing) } else { (landing, part.own_from) };
            rank.reduce(part.to, left, right);
        }
    }
    Ok(())
}
