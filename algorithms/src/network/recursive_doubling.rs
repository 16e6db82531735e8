//! Prefix reductions by recursive doubling (Hillis and Steele, 1986).
//!
//! Before the round of distance `d`, each place holds the reduction of the `d` places that end with itself. It sends
//! that `d` places on, and puts what it receives in front.

use super::Group;
use super::pattern::strides;
use crate::Collective::*;
use crate::hierarchy::{self, apart, prefix};
use crate::{Call, Info, Limits, Order, Parameters, Rank, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "recursive_doubling",
    summary: "Nodes pass their totals on over doubling distances, and each then scans its own ranks.",
    collectives: &[Scan, Exscan],
    limits: |shape| {
        let limits = hierarchy::limits(shape, Order::Ranks).filter(|_| shape.blocked)?;
        Some(Limits { order: Order::Ranks, ..limits })
    },
};

/// Runs one rank's part.
pub async fn run(rank: &impl Rank, call: &Call<'_>, parameters: &Parameters) -> Result {
    apart(|| prefix::run(rank, call, parameters)).await
}

/// Sets `output` to the reduction of the inputs of the places before this one, and of this one if `inclusive`.
pub async fn scan(group: &Group<'_, impl Rank>, inclusive: bool, input: Span, output: Span) -> Result {
    let (memory, me) = (group.rank, group.me);
    let spare = group.spare(if inclusive { input.len() } else { 2 * input.len() })?;
    let (incoming, total) =
        (spare.chunk(0, input.len()), if inclusive { output } else { spare.chunk(1, input.len()) });
    let mut partial = input;
    for distance in strides(group.size, 2) {
        let receive = me.checked_sub(distance).map(|place| (place, incoming));
        group.exchange((me + distance < group.size).then_some((me + distance, partial)), receive).await?;
        if receive.is_none() {
            continue;
        }
        if inclusive || me + 2 * distance < group.size {
            memory.reduce(total, incoming, partial);
            partial = total;
        }
        match distance {
            _ if inclusive => {}
            1 => memory.copy(output, incoming),
            _ => memory.reduce(output, incoming, output),
        }
    }
    if inclusive {
        memory.copy(output, partial);
    }
    Ok(())
}
