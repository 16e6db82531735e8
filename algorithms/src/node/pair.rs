//! Two members, and one post in each direction that the collective has.
//!
//! With no loop over members and no pipeline, a small call takes a third of the instructions of [`flat`](super::flat)
//! or [`packed`](super::packed), and between two cores those take as long as the cache line's trip.

use super::{keep, on_one_node};
use crate::Collective::*;
use crate::{Blocks, Board, Call, Info, Order, Parameters, Result, SLOT, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "pair",
    summary: "Two ranks each post what the other needs, with no pipeline.",
    collectives: &[
        Barrier,
        Bcast,
        Reduce,
        Allreduce,
        Gather,
        Scatter,
        Allgather,
        Alltoall,
        ReduceScatterBlock,
        Scan,
        Exscan,
    ],
    limits: |shape| on_one_node(shape, Order::LeftFold, SLOT).filter(|_| shape.ranks == 2),
};

/// What one of two ranks has to do in a call.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    /// Whether it gives `from` to the other.
    pub gives: bool,
    pub from: Span,
    /// Whether it takes something of the other's for `to`, and whether it reduces that with `own_from`.
    pub takes: bool,
    pub reduces: bool,
    pub to: Span,
    /// Whether it copies `own_from` to `own_to`.
    pub keeps: bool,
    pub own_from: Span,
    pub own_to: Span,
}

impl Part {
    #[inline(always)]
    pub fn new(call: &Call, me: usize) -> Self {
        let (collective, is_root) = (call.collective, me == call.root);
        let (gives, takes, keeps) = match collective {
            Bcast | Exscan => (is_root, !is_root, false),
            Scatter | Scatterv | Scan => (is_root, !is_root, is_root),
            Reduce => (!is_root, is_root, false),
            Gather | Gatherv => (!is_root, is_root, is_root),
            Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw => (true, true, true),
            Barrier | Allreduce | ReduceScatter | ReduceScatterBlock => (true, true, false),
        };
        let blocks = |side: Blocks, has_two: bool| match has_two {
            true => (side.get(me ^ 1), side.get(me)),
            false => (side.get(0), side.get(0)),
        };
        let ((from, own_from), (to, own_to)) =
            (blocks(call.send, collective.distributes()), blocks(call.recv, collective.collects()));
        let reduces = collective.reduces() && collective != Exscan;
        Self { gives, from, takes, reduces, to, keeps, own_from, own_to }
    }
}

/// Runs one member's part.
#[inline]
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, other) = (board.member(), board.member() ^ 1);
    let Part { gives, from, takes, reduces, to, keeps, own_from, own_to } = Part::new(call, me);
    let size = if call.bytes <= SLOT { SLOT } else { call.whole(SLOT) };
    let mut done = 0;
    loop {
        let (step, piece) = (board.reserve(1), move |block: Span| block.part(done, size));
        if gives {
            board.post(step, piece(from), call.bytes, other..other + 1).await?;
        }
        if keeps {
            keep(board, call, me, piece(own_to), piece(own_from))?;
        }
        if takes {
            let to = piece(to);
            let theirs = board.read(other, step, to.len(), call.bytes).await?;
            if reduces {
                let (left, right) =
                    if me == 0 { (piece(own_from), theirs) } else { (theirs, piece(own_from)) };
                board.reduce(to, left, right);
            } else {
                board.copy(to, theirs);
            }
        }
        done += size;
        if done >= call.bytes {
            return Ok(());
        }
        board.release(step + 1);
    }
}
