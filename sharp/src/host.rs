//! A host's side of the protocol.
//!
//! ```text
//! low latency:  header and data ->      streaming:  header      ->
//!               result          <-                  fragment 0  ->
//!                                                   fragment 1  ->
//!                                                   result 0    <-   and so on
//! ```
//!
//! An empty message in place of a header leaves the group.

use std::collections::VecDeque;
use std::ops::Range;

use tiercoll_algorithms::{Aggregation, Link, Piece, Result};

use crate::{FRAGMENT, Header, SMALL, Subject};

/// How many sends, and how many receives behind them, are under way on each tree.
const SENDS: usize = 4;
const RECEIVES: usize = 8;

/// One host in one group.
pub struct Host {
    /// The peer that is its node in each of the parallel trees.
    pub leaves: Vec<usize>,
}

impl Host {
    /// Does this host's part of one operation.
    pub async fn aggregate(&self, link: &impl Link, subject: Subject, aggregation: Aggregation) -> Result {
        if aggregation.len > SMALL {
            return Box::pin(self.stream(link, subject, aggregation)).await;
        }
        self.exchange(link, self.leaves[0], subject, aggregation).await
    }

    /// The low-latency mode.
    async fn exchange(
        &self,
        link: &impl Link,
        leaf: usize,
        subject: Subject,
        aggregation: Aggregation,
    ) -> Result {
        let Aggregation { len, give, take, .. } = aggregation;
        let header = header(subject, &aggregation, 0..len);
        let message = header.store(link, link.scratch(header.message_len())?);
        link.copy(message.part(Header::SIZE, usize::MAX), give.span);
        let result = link.receive(leaf, take.span)?;
        link.finish(link.send(leaf, message)?).await?;
        link.finish(result).await.map(drop)
    }

    /// The streaming mode. Each tree gets a run of whole fragments, and the last what is left over too.
    async fn stream<L: Link>(&self, link: &L, subject: Subject, aggregation: Aggregation) -> Result {
        let Aggregation { len, give, take, .. } = aggregation;
        let whole = len / FRAGMENT;
        let trees = whole.clamp(1, self.leaves.len());
        let cut = |tree: usize| if tree == trees { len } else { tree * whole / trees * FRAGMENT };
        let leaves = || self.leaves[..trees].iter().enumerate();
        let fragment = |piece: Piece, tree: usize, index: usize| {
            let start = cut(tree) + index * FRAGMENT;
            Some(piece.within(&(start..cut(tree + 1).min(start + FRAGMENT))).span)
                .filter(|span| !span.is_empty())
        };

        // Each transfer is kept with the turn in which it is finished.
        let (mut sends, mut receives) = (VecDeque::new(), VecDeque::new());
        let finish = async |transfers: &mut VecDeque<(usize, L::Transfer)>, turn: usize| {
            for (_, transfer) in transfers.drain(..transfers.partition_point(|&(due, _)| due <= turn)) {
                link.finish(transfer).await?;
            }
            Result::Ok(())
        };
        let headers = link.scratch(trees * Header::SIZE)?;
        for (tree, &leaf) in leaves() {
            let header = header(subject, &aggregation, cut(tree)..cut(tree + 1));
            sends.push_back((SENDS, link.send(leaf, header.store(link, headers.chunk(tree, Header::SIZE)))?));
        }
        for turn in 0..=whole.div_ceil(trees) + SENDS + RECEIVES {
            for (tree, &leaf) in leaves() {
                if let Some(from) = fragment(give, tree, turn) {
                    sends.push_back((turn + SENDS, link.send(leaf, from)?));
                }
            }
            finish(&mut sends, turn).await?;
            // In place, a result may land only where the send has ended.
            for (tree, &leaf) in leaves().filter(|_| turn >= SENDS) {
                if let Some(to) = fragment(take, tree, turn - SENDS) {
                    receives.push_back((turn + RECEIVES, link.receive(leaf, to)?));
                }
            }
            finish(&mut receives, turn).await?;
        }
        Ok(())
    }
}

/// The header for the tree that has `share` of the vector.
fn header(subject: Subject, aggregation: &Aggregation, share: Range<usize>) -> Header {
    let inside = |piece: Piece| match piece.within(&share).range() {
        range if range.is_empty() => 0..0,
        range => range.start - share.start..range.end - share.start,
    };
    Header { subject, len: share.len(), give: inside(aggregation.give), take: inside(aggregation.take) }
}
