//! Small blocks on large nodes: all of them go up and down the [`tree`] together, in private memory,
//! and each member picks out what it needs.

use super::{keep, tree};
use crate::Collective::*;
use crate::{Blocks, Board, Call, Error, Info, Parameters, Result, Signature};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "funnel",
    summary: "All blocks climb and descend the node's tree together, and each rank picks out its own.",
    collectives: &[Allgatherv, ReduceScatter, ReduceScatterBlock],
    limits: tree::INFO.limits,
};

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, parameters: &Parameters) -> Result {
    if call.collective == Allgatherv {
        return allgatherv(board, call, parameters).await;
    }
    let input = call.send.joined(board.members()).expect("the blocks are adjacent");
    let sums = board.scratch(input.len())?;
    tree::run(board, &Call::new(Allreduce, 0, call.element, input, sums), parameters).await?;
    let offset = call.send.get(board.member()).address().wrapping_sub(input.address());
    board.copy(call.output(), sums.part(offset, call.output().len()));
    Ok(())
}

/// Each block is padded to the largest and follows its length, by which every pair compares its sizes.
async fn allgatherv(board: &impl Board, call: &Call<'_>, parameters: &Parameters) -> Result {
    let (me, bytes) = (board.member(), 8 + call.bytes.next_multiple_of(8));
    let padded = Blocks::Even(board.scratch(board.members() * bytes)?.part(0, bytes));
    keep(board, call, me, call.recv.get(me), call.input())?;
    board.store(padded.get(me), &[call.input().len() as u64]);
    board.copy(padded.get(me).part(8, call.input().len()), call.input());
    let even =
        Call { collective: Allgather, bytes, send: Blocks::Even(padded.get(me)), recv: padded, ..*call };
    tree::run(board, &even, parameters).await?;

    for peer in super::others(board) {
        let (to, mut len) = (call.recv.get(peer), [0]);
        board.load(padded.get(peer), &mut len);
        if len != [to.len() as u64] {
            let signed = |len: usize| Signature::new(call, 0).for_pair(len);
            return Err(Error::Mismatch { peer, ours: signed(to.len()), theirs: signed(len[0] as usize) });
        }
        board.copy(to, padded.get(peer).part(8, to.len()));
    }
    Ok(())
}
