//! Running the stages of a hierarchy side by side.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use crate::Result;

/// How many batches are in a [`pipeline`] at once.
pub const DEPTH: usize = 3;

/// Takes `batches` through three stages. `up` and `down` use the board, and `across` the link.
///
/// ```text
/// turn     0       1           2              3
/// board    up 0    up 1        up 2, down 0   up 3, down 1
/// link             across 0    across 1       across 2
/// ```
pub async fn pipeline(
    batches: usize,
    up: impl AsyncFn(usize) -> Result,
    across: impl AsyncFn(usize) -> Result,
    down: impl AsyncFn(usize) -> Result,
) -> Result {
    for turn in 0..batches + DEPTH - 1 {
        let batch = |lag: usize| turn.checked_sub(lag).filter(|&batch| batch < batches);
        let link = async || if let Some(batch) = batch(1) { across(batch).await } else { Ok(()) };
        let board = async || {
            if let Some(batch) = batch(0) {
                up(batch).await?;
            }
            if let Some(batch) = batch(2) { down(batch).await } else { Ok(()) }
        };
        join(link, board).await?;
    }
    Ok(())
}

/// Runs one task on the link and one on the board, until both have ended or one fails.
/// The link's goes first, so that its messages travel while the other works.
pub async fn join<L: Future<Output = Result>, B: Future<Output = Result>>(
    link: impl FnOnce() -> L,
    board: impl FnOnce() -> B,
) -> Result {
    let (mut link, mut board) = (pin!(link()), pin!(board()));
    let (mut link_ended, mut board_ended) = (false, false);
    poll_fn(|context| {
        link_ended = link_ended || link.as_mut().poll(context)?.is_ready();
        board_ended = board_ended || board.as_mut().poll(context)?.is_ready();
        if link_ended && board_ended { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}

/// Runs `task` with its code kept out of the caller's, which also serves calls that take a few hundred nanoseconds.
pub async fn apart<F: Future>(task: impl FnOnce() -> F) -> F::Output {
    #[inline(never)]
    fn poll<F: Future>(task: Pin<&mut F>, context: &mut Context<'_>) -> Poll<F::Output> {
        task.poll(context)
    }
    let mut task = pin!(task());
    poll_fn(|context| poll(task.as_mut(), context)).await
}
