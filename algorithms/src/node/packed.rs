//! One post holds a piece for every other member, and each reads only its own.
//!
//! ```text
//! member 1 posts   | for 0 | for 2 | for 3 |
//! ```

use super::{AHEAD, fold, keep, on_one_node, others, stream_post};
use crate::Collective::*;
use crate::{Board, Call, Info, Order, Parameters, Result, SLOT, Span, Step};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "packed",
    summary: "Each post holds a piece for every other rank, which reads only its own.",
    collectives: &[Scatter, Alltoall, ReduceScatter, ReduceScatterBlock],
    limits: |shape| on_one_node(shape, Order::LeftFold, largest_piece(shape.ranks)),
};

/// The largest piece of which one for each of `members` but the writer fits a post.
#[inline]
pub(crate) fn largest_piece(members: usize) -> usize {
    let piece = if members <= 2 { SLOT } else { SLOT / (members - 1) };
    // Whole cache lines, so that readers do not share any.
    if piece < 64 { piece } else { piece & !63 }
}

/// The layout of posts that hold `piece` bytes for each of the first `readers` members.
#[derive(Clone, Copy)]
pub(crate) struct Packing {
    pub piece: usize,
    pub readers: usize,
    pub tally: usize,
}

impl Packing {
    #[inline]
    fn len(self, writer: usize) -> usize {
        (self.readers - usize::from(writer < self.readers)) * self.piece
    }

    #[inline]
    fn place(self, post: Span, writer: usize, reader: usize, len: usize) -> Span {
        post.part((reader - usize::from(reader > writer)) * self.piece, len)
    }

    /// Posts `piece_for(reader)` for each reader.
    #[inline]
    pub async fn post(self, board: &impl Board, step: Step, piece_for: impl Fn(usize) -> Span) -> Result {
        let me = board.member();
        let post = board.claim(step, self.len(me)).await?;
        for reader in (0..self.readers).filter(|&reader| reader != me) {
            let piece = piece_for(reader);
            board.stage(self.place(post, me, reader, piece.len()), piece);
        }
        board.publish(step, self.tally, 0..self.readers);
        Ok(())
    }

    /// The `len` bytes that `writer` posted for this member.
    #[inline]
    #[expect(clippy::manual_async_fn, reason = "the attribute of an `async fn` does not reach its body")]
    pub fn read(
        self,
        board: &impl Board,
        writer: usize,
        step: Step,
        len: usize,
    ) -> impl Future<Output = Result<Span>> {
        #[inline(always)]
        async move {
            let post = board.read(writer, step, self.len(writer), self.tally).await?;
            Ok(self.place(post, writer, board.member(), len))
        }
    }
}

/// Runs one member's part.
#[inline]
pub async fn run(board: &impl Board, call: &Call<'_>, _: &Parameters) -> Result {
    let (me, members) = (board.member(), board.members());
    let longest = if call.collective == Scatter { stream_post(call.bytes) } else { SLOT };
    let piece = call.whole(largest_piece(members).min(longest).min(call.bytes));
    let packing = Packing { piece, readers: members, tally: call.bytes };
    let chunks = if call.bytes <= piece { 1 } else { call.bytes.div_ceil(piece) };
    let first = board.reserve(chunks);

    let mut posted = if call.collective == Scatter && me != call.root { chunks } else { 0 };
    for index in 0..chunks {
        while posted < chunks.min(index + AHEAD) {
            packing
                .post(board, first + posted, move |reader| call.send.get(reader).chunk(posted, piece))
                .await?;
            posted += 1;
        }
        let (step, own) = (first + index, call.send.get(me).chunk(index, piece));
        let to = call.output().chunk(index, piece);
        match call.collective {
            Scatter if me == call.root => keep(board, call, me, to, own)?,
            Scatter => board.copy(to, packing.read(board, call.root, step, to.len()).await?),
            Alltoall => {
                keep(board, call, me, call.recv.get(me).chunk(index, piece), own)?;
                for member in others(board) {
                    let to = call.recv.get(member).chunk(index, piece);
                    board.copy(to, packing.read(board, member, step, to.len()).await?);
                }
            }
            _ => fold(board, to, to, own, move |member| packing.read(board, member, step, to.len())).await?,
        }
        board.release(step + 1);
    }
    Ok(())
}
