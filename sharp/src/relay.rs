//! A stream's way through a node, in one direction and in fixed memory.

use std::collections::VecDeque;
use std::ops::Range;

use tiercoll_algorithms::{Link, Piece, Result, Span};

use crate::FRAGMENT;

/// A peer, and the bytes of the vector that it gives or takes.
pub type Flow = (usize, Range<usize>);

/// The least range that covers the flows.
pub fn hull(flows: &[Flow]) -> Range<usize> {
    let ranges = flows.iter().map(|(_, range)| range.clone()).filter(|range| !range.is_empty());
    ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..0)
}

/// Puts `operands` together in `to`: folded from the left, or side by side.
pub fn combine(link: &impl Link, reduces: bool, to: Piece, mut operands: impl Iterator<Item = Piece>) {
    if !reduces {
        return operands.for_each(|operand| link.copy(to.within(&operand.range()).span, operand.span));
    }
    let first = operands.next().expect("a node has a child").span;
    let sum = operands.fold(first, |sum, operand| {
        link.reduce(to.span, sum, operand.span);
        to.span
    });
    link.copy(to.span, sum);
}

/// Passes what `sources` give on to `sinks`, fragment by fragment.
///
/// `room` holds a window of fragments, each with a slot for every source and one for the result. A receive is
/// started only for a slot that is free, so a fast host waits for a slow one and nothing piles up.
pub async fn relay(link: &impl Link, reduces: bool, sources: &[Flow], sinks: &[Flow], room: Span) -> Result {
    let (all, slots) = (hull(sources), sources.len() + 1);
    let (window, fragments) =
        (room.len() / (slots * FRAGMENT), all.start / FRAGMENT..all.end.div_ceil(FRAGMENT));
    let slot = |index: usize, slot: usize| Piece {
        offset: index * FRAGMENT,
        span: room.chunk(index % window * slots + slot, FRAGMENT),
    };
    let operands = |index: usize| {
        let operands =
            sources.iter().enumerate().map(move |(at, (peer, range))| (*peer, slot(index, at).within(range)));
        operands.filter(|(_, operand)| !operand.span.is_empty())
    };

    let (mut receives, mut sends, mut expected) = (VecDeque::new(), VecDeque::new(), fragments.start);
    for index in fragments.clone() {
        while expected < fragments.end.min(index + window) {
            for (peer, operand) in operands(expected) {
                receives.push_back(link.receive(peer, operand.span)?);
            }
            expected += 1;
        }
        for transfer in receives.drain(..operands(index).count()) {
            link.finish(transfer).await?;
        }
        for (_, transfer) in sends.drain(..sends.partition_point(|&(sent, _)| sent + window <= index)) {
            link.finish(transfer).await?;
        }
        let result = slot(index, sources.len()).within(&all);
        combine(link, reduces, result, operands(index).map(|(_, operand)| operand));
        for (peer, range) in sinks {
            let from = result.within(range).span;
            if !from.is_empty() {
                sends.push_back((index, link.send(*peer, from)?));
            }
        }
    }
    for (_, transfer) in sends {
        link.finish(transfer).await?;
    }
    Ok(())
}
