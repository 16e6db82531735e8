//! Short prefix reductions on large nodes, in logarithmically many rounds (Kogge and Stone, at any radix).
//!
//! Before the round of some stride, a member has the sum of that many members up to itself. It posts that, and
//! puts in front of it the posts of the `radix - 1` members at multiples of the stride before it.

use super::on_one_node;
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, SLOT};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "node_doubling",
    summary: "Each round multiplies the number of ranks that a partial result covers by the radix.",
    collectives: &[Scan, Exscan],
    limits: |shape| on_one_node(shape, Order::Ranks, SLOT),
};

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, parameters: &Parameters) -> Result {
    let (me, members, size) = (board.member(), board.members(), call.whole(SLOT));
    let radix = if parameters.radix < 2 { 4 } else { (parameters.radix as usize).min(members + 1) };
    let strides = std::iter::successors(Some(1), |stride| Some(stride * radix));
    let strides = strides.take_while(|&stride| stride < members);
    let spare = board.scratch(size.min(call.bytes))?;

    for index in 0..call.input().chunks(size) {
        let (own, to) = (call.input().chunk(index, size), call.output().chunk(index, size));
        // The sum of the members before this one, as far back as it has heard.
        let (before, mut heard) = (spare.part(0, own.len()), false);
        for stride in strides.clone() {
            let step = board.reserve(1);
            if me + stride < members {
                let post = board.claim(step, own.len()).await?;
                if heard {
                    board.reduce(post, before, own)
                } else {
                    board.stage(post, own)
                }
                board.publish(step, call.bytes, (me + stride..members).step_by(stride).take(radix - 1));
            }
            for hops in 1..radix.min(me / stride + 1) {
                let theirs = board.read(me - hops * stride, step, own.len(), call.bytes).await?;
                if heard {
                    board.reduce(before, theirs, before)
                } else {
                    board.copy(before, theirs)
                }
                heard = true;
            }
            board.release(step + 1);
        }
        match (call.collective, heard) {
            (Scan, true) => board.reduce(to, before, own),
            (Scan, false) => board.copy(to, own),
            (_, true) => board.copy(to, before),
            (_, false) => {}
        }
    }
    Ok(())
}
