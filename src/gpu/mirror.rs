//! A call's device buffers, mirrored in pinned memory so that any algorithm can run on them.

use std::sync::Arc;

use tiercoll_algorithms::Collective::*;

use super::device::{Device, Pinned, Stream};
use super::driver::Driver;
use crate::{Blocks, Call, Result, Span};

/// The send side's buffers and the receive side's, with adjacent blocks as one.
pub fn buffers<'a>(call: &Call<'a>, ranks: usize) -> [impl Iterator<Item = Span> + use<'a>; 2] {
    let collective = call.collective;
    let both = matches!(collective, Alltoall | Alltoallv | Alltoallw);
    let sent = both || matches!(collective, Scatter | Scatterv | ReduceScatter | ReduceScatterBlock);
    let received = both || matches!(collective, Gather | Gatherv | Allgather | Allgatherv);
    [(call.send, sent), (call.recv, received)].map(|(blocks, each)| {
        let count = if each { ranks } else { 1 };
        // An alltoallw's neighbours may be two allocations, which no one copy can span.
        let joined = blocks.joined(count).filter(|_| collective != Alltoallw);
        let apart = (0..if joined.is_some() { 0 } else { count }).map(move |rank| blocks.get(rank));
        joined.into_iter().chain(apart).filter(|span| !span.is_empty())
    })
}

/// The first of a call's buffers that is on a device.
pub fn first_on_device(driver: &Driver, call: &Call, ranks: usize) -> Option<Span> {
    buffers(call, ranks).into_iter().flatten().find(|&span| driver.holds(span))
}

/// Device ranges, sorted and apart, each with the offset of its mirror.
struct Ranges(Vec<(Span, usize)>);

impl Ranges {
    /// Spans that touch become one range, so that a call in place stays in place. Also gives the bytes needed.
    fn new(mut spans: Vec<Span>) -> (Self, usize) {
        spans.sort_by_key(|span| span.address());
        let (mut ranges, mut len) = (Vec::<(Span, usize)>::new(), 0usize);
        for span in spans {
            match ranges.last_mut().filter(|(last, _)| span.address() <= last.address() + last.len()) {
                Some((last, _)) => {
                    *last = Span::new(
                        last.address(),
                        last.len().max(span.address() + span.len() - last.address()),
                    );
                }
                None => ranges.push((span, len.next_multiple_of(256))),
            }
            len = ranges.last().map_or(0, |(last, offset)| offset + last.len());
        }
        (Self(ranges), len)
    }

    /// The mirror of `span` in the memory at `base`, or itself if it is not on a device.
    fn map(&self, base: usize, span: Span) -> Span {
        let before = &self.0[..self.0.partition_point(|(range, _)| range.address() <= span.address())];
        match before.last() {
            Some((range, offset)) if span.address() + span.len() <= range.address() + range.len() => {
                Span::new(base + offset + (span.address() - range.address()), span.len())
            }
            _ => span,
        }
    }
}

/// A call on mirrors, and the copies to and from them.
pub struct Mirror {
    pub pinned: Pinned,
    /// Its listed sides are empty, and stand for `lists`.
    call: Call<'static>,
    lists: [Vec<Span>; 2],
    /// Each device buffer that the call reads, then each that it writes, as a mirror and its original.
    copies: [Vec<(Span, Span)>; 2],
}

impl Mirror {
    /// Mirrors the call of `rank` of `ranks`.
    pub fn new(device: &Arc<Device>, call: &Call, rank: usize, ranks: usize) -> Result<Self> {
        let [mut read, mut written] = buffers(call, ranks)
            .map(|side| side.filter(|&span| device.driver.holds(span)).collect::<Vec<_>>());
        let (ranges, len) = Ranges::new([&read[..], &written].concat());
        match call.collective {
            Bcast if rank == call.root => written.clear(),
            Bcast => read.clear(),
            Exscan if rank == 0 => written.clear(),
            _ => {}
        }
        let pinned = device.pin(len)?;
        let map = |span| ranges.map(pinned.address(), span);
        let [(send, sent), (recv, received)] = [call.send, call.recv].map(|blocks| match blocks {
            Blocks::Even(first) => (Blocks::Even(map(first)), Vec::new()),
            Blocks::Listed(list) => (Blocks::Listed(&[]), list.iter().copied().map(map).collect()),
        });
        let Call { collective, root, bytes, element, .. } = *call;
        Ok(Self {
            call: Call { collective, root, bytes, element, send, recv },
            lists: [sent, received],
            copies: [read, written].map(|side| side.into_iter().map(|span| (map(span), span)).collect()),
            pinned,
        })
    }

    pub fn call(&self) -> Call<'_> {
        let side = |blocks, index: usize| match blocks {
            Blocks::Listed(_) => Blocks::Listed(&self.lists[index]),
            even => even,
        };
        Call { send: side(self.call.send, 0), recv: side(self.call.recv, 1), ..self.call }
    }

    /// Enqueues the copies of the inputs from the device.
    ///
    /// # Safety
    /// The call's buffers and the pinned block stay valid until the stream has passed them.
    pub unsafe fn load(&self, stream: &Stream) -> Result {
        // SAFETY: the caller's promise.
        unsafe { stream.copy(self.copies[0].iter().copied()) }
    }

    /// Enqueues the copies of the results to the device.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    pub unsafe fn store(&self, stream: &Stream) -> Result {
        // SAFETY: the caller's promise.
        unsafe { stream.copy(self.copies[1].iter().map(|&(mirror, original)| (original, mirror))) }
    }
}
