//! Small all-to-alls on large nodes: each member reads about twice the root of their number, not all of them.
//!
//! A block that goes `far * width + near` members ahead makes two hops: `near` ahead, then `far * width`.
//! The first post has a row for each `near`, and the second a row for each `far`. A reader reads one row.

use super::on_one_node;
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, SLOT};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "grid",
    summary: "Blocks make two hops, along the rows and then the columns of a square of ranks.",
    collectives: &[Alltoall],
    limits: |shape| on_one_node(shape, Order::LeftFold, 1).filter(|_| 2 * shape.ranks <= SLOT),
};

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, members) = (board.member(), board.members());
    let wrap = |member: usize| if member >= members { member - members } else { member };
    let (ahead, behind) = (|by: usize| wrap(me + by), |by: usize| wrap(me + members - by));
    let width = members.isqrt();
    let height = members.div_ceil(width);
    let size = SLOT / (width * height);

    for index in 0..call.bytes.div_ceil(size) {
        let (first, piece) = (board.reserve(2), call.input().chunk(index, size).len());
        let len = width * height * piece;

        let by_near = board.claim(first, len).await?;
        for near in 0..width {
            for (far, distance) in (near..members).step_by(width).enumerate() {
                let block = call.send.get(ahead(distance));
                board.copy(by_near.chunk(near * height + far, piece), block.chunk(index, size));
            }
        }
        board.publish(first, call.bytes, (1..width).map(ahead));

        let by_far = board.claim(first + 1, len).await?;
        for near in 0..width {
            let post =
                if near == 0 { by_near } else { board.read(behind(near), first, len, call.bytes).await? };
            for (far, distance) in (near..members).step_by(width).enumerate() {
                board.copy(by_far.chunk(distance, piece), post.chunk(near * height + far, piece));
            }
        }
        board.publish(first + 1, call.bytes, (width..members).step_by(width).map(ahead));

        for row in (0..members).step_by(width) {
            let post =
                if row == 0 { by_far } else { board.read(behind(row), first + 1, len, call.bytes).await? };
            for distance in row..members.min(row + width) {
                board.copy(call.recv.get(behind(distance)).chunk(index, size), post.chunk(distance, piece));
            }
        }
        board.release(first + 2);
    }
    Ok(())
}
