//! Members copy straight out of each other's buffers, through the kernel.
//!
//! Each posts the address of what it sends, fetches what it needs, and posts whether that worked. The second
//! post tells the senders that their buffers are free again, and tells everyone of a refusal.

use super::{keep, on_one_node, others};
use crate::Collective::*;
use crate::{Board, Call, Error, Info, Order, Parameters, Result, Step};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "single_copy",
    summary: "Ranks read each other's buffers by cross-memory attach.",
    collectives: &[Bcast, Gather, Scatter, Allgather, Alltoall],
    limits: |shape| on_one_node(shape, Order::LeftFold, 1).filter(|_| shape.single_copy),
};

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, collective) = (board.member(), call.collective);
    let first = board.reserve(2);
    // In place, an all-to-all lends a copy of the blocks that it gives away.
    let mut lent = call.input();
    let is_copy = call.is_exchange_in_place();
    if is_copy {
        lent = board.scratch(board.members() * call.bytes)?;
        others(board).for_each(move |to| board.copy(lent.chunk(to, call.bytes), call.send.get(to)));
    }
    say(board, first, lent.address() as u64).await?;

    let offset = if matches!(collective, Scatter | Alltoall) { me * call.bytes } else { 0 };
    let target = |member: usize| match collective {
        Bcast | Scatter => (member == call.root).then(|| call.output()),
        Gather => (me == call.root).then(|| call.recv.get(member)),
        _ => Some(call.recv.get(member)),
    };
    if let Some(to) = target(me) {
        keep(board, call, me, to, call.send.get(if offset == 0 { 0 } else { me }))?;
    }
    let mut worked = true;
    for member in others(board) {
        if let Some(to) = target(member) {
            let address = hear(board, member, first).await? as usize;
            worked = worked && board.fetch(to, member, address + offset);
        }
    }

    say(board, first + 1, worked.into()).await?;
    for member in others(board) {
        worked &= hear(board, member, first + 1).await? != 0;
    }
    board.release(first + 2);
    if is_copy && !worked {
        others(board).for_each(move |to| board.copy(call.send.get(to), lent.chunk(to, call.bytes)));
    }
    if worked { Ok(()) } else { Err(Error::Refused) }
}

async fn say(board: &impl Board, step: Step, word: u64) -> Result {
    board.store(board.claim(step, 8).await?, &[word]);
    board.publish(step, 0, 0..board.members());
    Ok(())
}

async fn hear(board: &impl Board, member: usize, step: Step) -> Result<u64> {
    let mut word = [0];
    board.load(board.read(member, step, 8, 0).await?, &mut word);
    Ok(word[0])
}
