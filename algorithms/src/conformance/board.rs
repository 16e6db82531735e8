//! The promises of a [`Board`].

use super::{Pattern, cut, expect, sizes};
use crate::{Board, Result, SLOT, Step, UNCOUNTED, WINDOW};

/// Runs one member's part of the suite.
pub async fn board(board: &impl Board) -> Result {
    let mut order = board.tree().order().to_vec();
    order.sort_unstable();
    expect(order.into_iter().eq(0..board.members()), || "the tree holds each member once".into())?;
    every_size(board).await?;
    first_bytes(board).await?;
    held_posts(board).await?;
    skipped_steps(board).await?;
    answers(board).await?;
    named_readers(board).await
}

/// Runs one member's part of the test of [`Board::fetch`], and gives whether all its fetches were allowed.
pub async fn fetch(board: &impl Board) -> Result<bool> {
    const LEN: usize = 3 * SLOT + 8;
    let (first, mut allowed) = (board.reserve(2), true);
    let own = Pattern { writer: board.member(), serial: 0 }.buffer(board, LEN)?;
    board.store(board.claim(first, 8).await?, &[own.address() as u64]);
    board.publish(first, 0, 0..board.members());
    for writer in others(board) {
        let (to, mut address) = (Pattern::STALE.buffer(board, LEN)?, [0]);
        board.load(board.read(writer, first, 8, 0).await?, &mut address);
        if board.fetch(to, writer, address[0] as usize) {
            Pattern { writer, serial: 0 }.check(board, to, "a fetch copies the member's memory")?;
        } else {
            allowed = false;
        }
    }
    board.post(first + 1, own.part(0, 0), 0, 0..board.members()).await?;
    for writer in others(board) {
        board.read(writer, first + 1, 0, 0).await?;
    }
    board.release(first + 2);
    Ok(allowed)
}

fn others(board: &impl Board) -> impl Iterator<Item = usize> {
    (0..board.members()).filter(|&member| member != board.member())
}

/// Posts `len` bytes of this member's pattern of number `serial`, written in the cell itself.
async fn post(board: &impl Board, step: Step, serial: usize, len: usize, readers: &[usize]) -> Result {
    let (pattern, cell) = (Pattern { writer: board.member(), serial }, board.claim(step, len).await?);
    expect(cell.len() == len, || format!("a claim of {len} bytes gives {}", cell.len()))?;
    pattern.write(board, cell);
    board.publish(step, 0, readers.iter().copied());
    pattern.check(board, cell, "a member may read its own post")
}

/// Every member posts every size to all, which takes the steps round the window many times.
async fn every_size(board: &impl Board) -> Result {
    let (sent, received) = (board.scratch(SLOT)?, board.scratch(SLOT)?);
    for (serial, len) in sizes(SLOT).enumerate() {
        let (first, whole) = (board.reserve(2), len.next_multiple_of(8));
        let (sent, received) = (sent.part(0, whole), received.part(0, whole));
        Pattern { writer: board.member(), serial }.write(board, sent);
        for (index, part) in cut(sent, len).into_iter().enumerate() {
            board.post(first + index, part, 0, 0..board.members()).await?;
        }
        for writer in others(board) {
            for (index, part) in cut(received, len).into_iter().enumerate() {
                board.copy(part, board.read(writer, first + index, part.len(), 0).await?);
            }
            Pattern { writer, serial }.check(board, received, "a post of any size arrives")?;
        }
        board.release(first + 2);
    }
    Ok(())
}

/// A reader may ask for less than was posted, and ask more than once.
async fn first_bytes(board: &impl Board) -> Result {
    let (step, readers) = (board.reserve(1), Vec::from_iter(others(board)));
    post(board, step, 0, 4096, &readers).await?;
    for writer in others(board) {
        for len in [0, 8, 64, 4096] {
            let start = board.read(writer, step, len, 0).await?;
            Pattern { writer, serial: 0 }.check(board, start, "a read gives a post's first bytes")?;
        }
    }
    board.release(step + 1);
    Ok(())
}

/// Each member in turn streams to the others, who hold a whole window of posts before they look at any.
async fn held_posts(board: &impl Board) -> Result {
    const POSTS: usize = 4 * WINDOW;
    let (len, readers) = (|serial: usize| [8, 1000, 24, SLOT, 0][serial % 5], Vec::from_iter(others(board)));
    for writer in 0..board.members() {
        let (first, mut held) = (board.reserve(POSTS), Vec::new());
        for serial in 0..POSTS {
            if writer == board.member() {
                post(board, first + serial, serial, len(serial), &readers).await?;
                continue;
            }
            held.push((serial, board.read(writer, first + serial, len(serial), 0).await?));
            if held.len() == WINDOW {
                for (serial, post) in held.drain(..) {
                    Pattern { writer, serial }.check(board, post, "a post stays until it is released")?;
                    board.release(first + serial + 1);
                }
            }
        }
        board.release(first + POSTS);
    }
    Ok(())
}

/// Members post at only some steps, which share a cell, and leave most of a huge reservation unused.
async fn skipped_steps(board: &impl Board) -> Result {
    let (me, members) = (board.member(), board.members());
    let (next, writer) = ((me + 1) % members, (me + members - 1) % members);
    for round in 0..3 {
        let first = board.reserve(UNCOUNTED + round);
        for serial in [0, WINDOW, 5 * WINDOW + round, 1 << 16, 1 << 31] {
            board.release(first + serial);
            post(board, first + serial, serial + round, 16, &[next]).await?;
            let found = board.read(writer, first + serial, 16, 0).await?;
            Pattern { writer, serial: serial + round }.check(board, found, "a step names one post")?;
        }
        board.release(first + UNCOUNTED + round);
    }
    Ok(())
}

/// Each member posts to the next, which writes its answer over the post.
async fn answers(board: &impl Board) -> Result {
    let (me, members) = (board.member(), board.members());
    let (next, writer) = ((me + 1) % members, (me + members - 1) % members);
    for (serial, len) in [8, 1000, SLOT].into_iter().enumerate().filter(|_| members > 1) {
        let first = board.reserve(2);
        let own = board.claim(first, len).await?;
        Pattern::STALE.write(board, own);
        board.publish(first, 0, next..next + 1);
        Pattern { writer: me, serial }.write(board, board.read(writer, first, len, 0).await?);
        board.release(first + 1);
        post(board, first + 1, 0, 0, &[writer]).await?;
        board.read(next, first + 1, 0, 0).await?;
        Pattern { writer: next, serial }.check(board, own, "a post's writer finds its reader's answer")?;
        board.release(first + 2);
    }
    Ok(())
}

/// Member 0 streams to member 1 while the rest, who are not its readers, release nothing.
async fn named_readers(board: &impl Board) -> Result {
    const POSTS: usize = 3 * WINDOW;
    let first = board.reserve(POSTS);
    match board.member() {
        0 => {
            for serial in 0..POSTS {
                post(board, first + serial, serial, 8, &[1]).await?;
            }
        }
        1 => {
            for serial in 0..POSTS {
                let found = board.read(0, first + serial, 8, 0).await?;
                Pattern { writer: 0, serial }.check(board, found, "a post reaches its one reader")?;
                board.release(first + serial + 1);
            }
            post(board, first, 0, 0, &Vec::from_iter(2..board.members())).await?;
        }
        _ => _ = board.read(1, first, 0, 0).await?,
    }
    board.release(first + POSTS);
    Ok(())
}
