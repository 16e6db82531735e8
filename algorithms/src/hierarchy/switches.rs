//! The level of switches, for algorithms that would otherwise have every node talk to far ones.

use super::vector::Part;
use crate::network::{Group, knomial};
use crate::{Rank, Result};

/// Runs the allreduce or barrier `among` between one node of each switch, with k-nomial trees below them.
pub async fn allreduce<R: Rank>(
    group: &Group<'_, R>,
    radix: usize,
    mut part: Part,
    among: impl AsyncFn(&Group<R>, Part) -> Result,
) -> Result {
    let levels = group.by_switch();
    if let Some((switch, _)) = &levels {
        knomial::reduce(switch, radix, 0, part.input, part.output).await?;
        part.input = part.output;
    }
    if levels.as_ref().is_none_or(|(switch, _)| switch.me == 0) {
        among(levels.as_ref().map_or(group, |(_, switches)| switches), part).await?;
    }
    if let Some((switch, _)) = &levels {
        knomial::bcast(switch, radix, 0, part.output).await?;
    }
    Ok(())
}
