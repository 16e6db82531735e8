//! Prefix reductions: each member adds its operand to its predecessor's post and posts that in turn.

use super::{on_one_node, stream_post};
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, SLOT};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "chain",
    summary: "Partial results stream from each rank to the next.",
    collectives: &[Scan, Exscan],
    limits: |shape| on_one_node(shape, Order::LeftFold, SLOT),
};

/// Runs one member's part.
#[inline]
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, size, inclusive) =
        (board.member(), call.whole(stream_post(call.bytes)), call.collective == Scan);
    let successor = me + 1..board.members().min(me + 2);
    let chunks = call.input().chunks(size);
    let first = board.reserve(chunks);
    for index in 0..chunks {
        let (step, own, to) =
            (first + index, call.input().chunk(index, size), call.output().chunk(index, size));
        if me == 0 {
            board.post(step, own, call.bytes, successor.clone()).await?;
            if inclusive {
                board.copy(to, own);
            }
        } else {
            let before = board.read(me - 1, step, own.len(), call.bytes).await?;
            if !successor.is_empty() {
                let through = board.claim(step, own.len()).await?;
                board.reduce(through, before, own);
                board.publish(step, call.bytes, successor.clone());
                board.copy(to, if inclusive { through } else { before });
            } else if inclusive {
                board.reduce(to, before, own);
            } else {
                board.copy(to, before);
            }
        }
        board.release(step + 1);
    }
    Ok(())
}
