//! One rank's side of a call to be timed: its buffers, and the check of its result.

use std::sync::Mutex;
use std::task::Poll;

use tiercoll::Collective::{self, *};
use tiercoll::{Blocks, Call, Element, Op, Operation, Query, Reduction, Span};

use super::pattern::Pattern;

/// A call, as all ranks describe it. Its root is rank 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Case {
    pub collective: Collective,
    /// The vector, or one block.
    pub bytes: usize,
    pub element: Element,
    pub op: Op,
}

impl Case {
    pub fn reduction(&self) -> Reduction<'static> {
        Reduction::predefined(self.element, self.op)
            .filter(|_| self.collective.reduces())
            .unwrap_or(Reduction::None)
    }

    pub fn query(&self) -> Query {
        let element = if self.collective.reduces() { self.element.size() } else { 1 };
        let bytes = if self.collective.has_size() { self.bytes } else { 0 };
        Query::sized(self.collective, bytes, element, &self.reduction())
    }

    /// Whether the send side and the receive side have a block for each rank.
    fn has_blocks(&self) -> (bool, bool) {
        (self.collective.distributes(), self.collective.collects())
    }

    /// The bytes of the largest buffer among `ranks`.
    pub fn extent(&self, ranks: usize) -> usize {
        if self.has_blocks() == (false, false) { self.bytes } else { self.bytes.saturating_mul(ranks) }
    }

    /// The bytes that the busiest link must carry, as NCCL's tests count them for bus bandwidth.
    pub fn bus_bytes(&self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        self.extent(ranks) as f64
            * match self.collective {
                Allreduce => 2.0 * others,
                Bcast | Reduce | Scan | Exscan => 1.0,
                _ => others,
            }
    }
}

/// Memory that calls reach by address.
struct Buffer {
    whole: Span,
    blocks: Vec<Span>,
}

impl Buffer {
    fn new(block: usize, count: usize) -> Self {
        let memory = Box::into_raw(vec![0xee_u8; block * count].into_boxed_slice());
        let whole = Span::new(memory.cast::<u8>() as usize, memory.len());
        Self { whole, blocks: (0..count).map(|index| whole.chunk(index, block)).collect() }
    }

    fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.whole.address() as *mut u8, self.whole.len())
    }

    fn side(&self, listed: bool) -> Blocks<'_> {
        match self.blocks.first() {
            None => Blocks::NONE,
            Some(_) if listed => Blocks::Listed(&self.blocks),
            Some(&first) => Blocks::Even(first),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it is the box that `new` made.
        drop(unsafe { Box::from_raw(self.memory()) });
    }
}

/// A case on one rank.
pub struct Workload {
    pub case: Case,
    rank: usize,
    ranks: usize,
    send: Buffer,
    recv: Buffer,
    given: Pattern,
    outcome: Mutex<Option<tiercoll::Result>>,
}

impl Workload {
    pub fn new(case: Case, rank: usize, ranks: usize) -> Self {
        let blocks = |many: bool| if many { ranks } else { 1 };
        let (sent, received) = (blocks(case.has_blocks().0), blocks(case.has_blocks().1));
        let (sent, received) = match case.collective {
            Barrier => (0, 0),
            Bcast => (usize::from(rank == 0), usize::from(rank != 0)),
            Reduce | Gather | Gatherv if rank != 0 => (sent, 0),
            Scatter | Scatterv if rank != 0 => (0, received),
            _ => (sent, received),
        };
        let given = match case.collective.reduces() {
            true => Pattern::reduced(case.element, case.op, rank..rank + 1, ranks),
            false => Pattern::moved(rank),
        };
        let (send, recv) = (Buffer::new(case.bytes, sent), Buffer::new(case.bytes, received));
        Self { case, rank, ranks, send, recv, given, outcome: Mutex::default() }
    }

    /// Writes the input, as a program does before each call.
    ///
    /// # Safety
    /// No call on the workload is under way, here or in the other methods that say so.
    pub unsafe fn fill(&self) {
        // SAFETY: the buffer is alive, and by the caller's promise nothing else uses it.
        self.given.fill(unsafe { &mut *self.send.memory() });
    }

    /// Whether the output is right. It is then spoiled, so that the next check is of the next calls.
    ///
    /// # Safety
    /// As for [`fill`](Self::fill).
    pub unsafe fn check(&self) -> bool {
        let (Case { collective, bytes, element, op }, rank, ranks) = (self.case, self.rank, self.ranks);
        let reduced = |upto: usize| Pattern::reduced(element, op, 0..upto, ranks);
        let expected = |block: usize| match collective {
            Scan => reduced(rank + 1),
            Exscan => reduced(rank),
            _ if collective.reduces() => reduced(ranks),
            _ => Pattern::moved(block),
        };
        let offset = if self.case.has_blocks().0 { rank * bytes } else { 0 };
        // SAFETY: as in `fill`.
        let output = unsafe { &mut *self.recv.memory() };
        let mut blocks = output.chunks(bytes.max(1)).enumerate();
        let right = (collective, rank) == (Exscan, 0)
            || blocks.all(|(block, got)| expected(block).skip(offset).matches(got));
        output.fill(0xee);
        right
    }

    /// The result of the latest start, once.
    pub fn poll(&self) -> Poll<tiercoll::Result> {
        self.outcome.lock().unwrap().take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Operation for Workload {
    fn call(&self) -> Call<'_> {
        let (Query { collective, bytes, element, .. }, blocks) = (self.case.query(), self.case.has_blocks());
        let listed = collective.compares_pairs() || collective == ReduceScatter;
        let (send, recv) = (self.send.side(listed && blocks.0), self.recv.side(listed && blocks.1));
        let (send, recv) = match collective {
            Bcast if self.rank == 0 => (send, send),
            Bcast => (recv, recv),
            _ => (send, recv),
        };
        Call { collective, root: 0, bytes, element, send, recv }
    }

    fn reduction(&self) -> Reduction<'_> {
        self.case.reduction()
    }

    fn complete(&self, result: tiercoll::Result) {
        *self.outcome.lock().unwrap() = Some(result);
    }
}
