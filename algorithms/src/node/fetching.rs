//! [`pairwise`](super::pairwise), but long blocks are copied straight out of their senders' buffers.
//!
//! No rank knows the call's size, so each pair decides for its own block, and also makes up for a refusal alone:
//!
//! 1. Short blocks are staged, and the lengths of long ones compared.
//! 2. Senders of long blocks post their addresses, and the receivers fetch.
//! 3. Receivers post the set of senders that the system refused them, which frees the senders' buffers.
//! 4. The refused blocks are staged.
//!
//! Two members both know both blocks, and [`swap`] them if neither is long.

use std::ops::Range;

use super::pairwise::exchange_but;
use super::{on_one_node, swap};
use crate::Collective::*;
use crate::{Blocks, Board, Call, Info, Order, Parameters, Result, Span};

/// See [`Info`].
pub const INFO: Info = Info {
    name: "fetching",
    summary: "Like `pairwise`, with cross-memory attach for blocks above the threshold and up to the segment.",
    collectives: &[Alltoallv, Alltoallw],
    limits: |shape| on_one_node(shape, Order::LeftFold, 1).filter(|_| shape.single_copy && shape.ranks <= 64),
};

const THRESHOLD: usize = 48 << 10;
/// Past this a block no longer fits the cache, and staging overlaps its misses better.
const LONGEST: usize = 4 << 20;

/// The members in a set of bits.
fn members_of(set: u64) -> impl Iterator<Item = usize> {
    (0..64 - set.leading_zeros() as usize).filter(move |member| set >> member & 1 == 1)
}

/// The lengths of the blocks that are fetched.
#[inline]
fn long(&Parameters { threshold, segment, .. }: &Parameters) -> Range<usize> {
    let or = |given: usize, usual: usize| if given == 0 { usual } else { given }.saturating_add(1);
    or(threshold, THRESHOLD)..or(segment, LONGEST)
}

/// Whether the call is left to [`swap`].
#[inline]
pub(crate) fn swaps(call: &Call, me: usize, members: usize, parameters: &Parameters) -> bool {
    let is_long = |side: Blocks| long(parameters).contains(&side.get(me ^ 1).len());
    members == 2 && !is_long(call.send) && !is_long(call.recv)
}

/// Runs one member's part.
pub async fn run(board: &impl Board, call: &Call<'_>, parameters: &Parameters) -> Result {
    let (me, members, long) = (board.member(), board.members(), long(parameters));
    if swaps(call, me, members, parameters) {
        return swap::run(board, call, &Parameters::default()).await;
    }
    let (outgoing, incoming) = (move |to| Some(call.send.get(to)), move |from| Some(call.recv.get(from)));
    exchange_but(board, call, long.clone(), outgoing, incoming).await?;

    let (mut receivers, mut senders) = (0u64, 0u64);
    for member in (0..members).filter(move |&member| member != me) {
        receivers |= u64::from(long.contains(&call.send.get(member).len())) << member;
        senders |= u64::from(long.contains(&call.recv.get(member).len())) << member;
    }
    let first = board.reserve(2);
    if receivers != 0 {
        let addresses = board.claim(first, 8 * members).await?;
        for member in 0..members {
            board.store(addresses.chunk(member, 8), &[call.send.get(member).address() as u64]);
        }
        board.publish(first, 0, members_of(receivers));
    }
    let word = move |post: Span, index: usize| {
        let mut word = [0];
        board.load(post.chunk(index, 8), &mut word);
        word[0]
    };
    let (mut unfetched, mut unsent) = (0u64, 0u64);
    if senders != 0 {
        for sender in members_of(senders) {
            let address = word(board.read(sender, first, 8 * members, 0).await?, me);
            unfetched |= u64::from(!board.fetch(call.recv.get(sender), sender, address as usize)) << sender;
        }
        board.store(board.claim(first + 1, 8).await?, &[unfetched]);
        board.publish(first + 1, 0, members_of(senders));
    }
    for receiver in members_of(receivers) {
        unsent |= (word(board.read(receiver, first + 1, 8, 0).await?, 0) >> me & 1) << receiver;
    }
    board.release(first + 2);

    let outgoing = move |to: usize| (unsent >> to & 1 == 1).then(|| call.send.get(to));
    let incoming = move |from: usize| (unfetched >> from & 1 == 1).then(|| call.recv.get(from));
    exchange_but(board, call, 0..0, outgoing, incoming).await
}
