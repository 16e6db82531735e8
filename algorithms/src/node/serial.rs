//! Reductions whose elements are too large for a post: each member in turn broadcasts its whole operand.

use super::{on_one_node, tree};
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "serial",
    summary: "Ranks broadcast their operands in turn; it takes elements of any size.",
    collectives: &[Reduce, Allreduce, ReduceScatter, ReduceScatterBlock, Scan, Exscan],
    limits: |shape| on_one_node(shape, Order::LeftFold, usize::MAX),
};

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, members) = (board.member(), board.members());
    let scatters = matches!(call.collective, ReduceScatter | ReduceScatterBlock);
    let input =
        if scatters { call.send.joined(members).expect("the blocks are adjacent") } else { call.input() };
    let offset = if scatters { (0..me).map(|member| call.send.get(member).len()).sum() } else { 0 };
    let operands = match call.collective {
        Reduce if me != call.root => 0,
        Scan => me + 1,
        Exscan => me,
        _ => members,
    };
    let wanted = |vector: Span| vector.part(offset, call.output().len());

    let (incoming, partial) = (board.scratch(input.len())?, board.scratch(call.output().len())?);
    for member in 0..members {
        let vector = if member == me { input } else { incoming };
        tree::bcast(board, &board.tree().relatives(me, member), vector).await?;
        match member {
            _ if member >= operands => {}
            0 => board.copy(partial, wanted(vector)),
            _ => board.reduce(partial, partial, wanted(vector)),
        }
    }
    if operands > 0 {
        board.copy(call.output(), partial);
    }
    Ok(())
}
