//! Operations on the switches. A vector goes through the registered buffer chunk by chunk, two at a time, so that
//! one is copied while the other travels.
//!
//! A reduce and a reduce-scatter are allreduces of which a host keeps a part. It sends no more for that, and the two
//! open callers of the library's own reduce-scatter disagree on what its length means.

use std::ffi::{CStr, c_int};
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use tiercoll_algorithms::{Aggregation, Collective, Error, Memory, Piece, Result, Span};
use tiercoll_kernels::{Element, Op};

use super::Switches;
use super::abi::{self, BcastSpec, Buffer, GatherSpec, Handle, ReduceSpec};
use crate::Subject;

/// The most bytes in one call of the library.
pub const CHUNK: usize = 2 << 20;
/// The bytes of the buffer: an operand and a result for each of two chunks.
pub const BUFFER: usize = 4 * CHUNK;
/// The smallest chunk that takes the streaming tree.
const STREAMED: usize = 16 << 10;
/// How long a call goes on asking for a streaming tree's lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// One call of the library.
#[derive(Clone, Copy)]
pub enum Step {
    Barrier,
    Allreduce(Element, Op),
    /// From this host.
    Bcast(usize),
    Allgather,
}

impl Switches {
    /// Room for the operand of `step` on chunk `index`, of `len` bytes, and for its result.
    pub(super) fn slots(&self, step: Step, index: usize, len: usize) -> (Span, Span) {
        let slot = |side: usize, len: usize| self.buffer.chunk(index % 2 * 2 + side, CHUNK).part(0, len);
        match step {
            Step::Bcast(_) => (slot(0, len), slot(0, len)),
            Step::Allgather => (slot(0, len), slot(1, len * self.hosts)),
            _ => (slot(0, len), slot(1, len)),
        }
    }

    /// Starts a step on its slots, or gives the library's status. The group has the ability.
    pub(super) fn post(&self, step: Step, (from, to): (Span, Span)) -> std::result::Result<Handle, c_int> {
        let registration = self.registration as usize;
        let [from, to] = [from, to].map(|span| Buffer {
            address: span.address(),
            len: span.len(),
            registration,
            ..Buffer::default()
        });
        let number = |element| abi::datatype(element).expect("the type was checked");
        let (library, mut request) = (&self.library, std::ptr::null_mut());
        // SAFETY: the group is live, the slots are registered and stay so while the request is outstanding, and the
        // library reads a specification only during the call, as its open callers rely on.
        let status = unsafe {
            match step {
                Step::Barrier => (library.barrier)(self.group, &mut request),
                Step::Allreduce(element, op) => {
                    let streams = self.abilities.streams() && from.len >= STREAMED;
                    let mut spec = ReduceSpec {
                        from,
                        to,
                        datatype: number(element),
                        elements: from.len / element.size(),
                        operation: abi::operation(op).expect("the operation was checked"),
                        mode: if streams { abi::STREAMING } else { abi::DATAGRAM },
                        ..ReduceSpec::default()
                    };
                    (library.allreduce)(self.group, &mut spec, &mut request)
                }
                Step::Bcast(root) => {
                    // A fabric without 8-bit types takes only even lengths. The slot has room, as `CHUNK` is even.
                    let (root, len) = (root as c_int, to.len.next_multiple_of(2));
                    let mut spec =
                        BcastSpec { root, buffer: Buffer { len, ..to }, len, ..BcastSpec::default() };
                    library.bcast.expect("bcast was checked")(self.group, &mut spec, &mut request)
                }
                Step::Allgather => {
                    let datatype = number(Element::I8);
                    let mut spec = GatherSpec { from, to, datatype, len: to.len, ..GatherSpec::default() };
                    library.allgather.expect("allgather was checked")(self.group, &mut spec, &mut request)
                }
            }
        };
        if status < 0 {
            return Err(status);
        }
        self.outstanding.set(self.outstanding.get() + 1);
        Ok(request)
    }

    /// Drives the library.
    pub(super) fn progress(&self) {
        // SAFETY: the context is live.
        unsafe { (self.library.progress)(self.context) };
    }

    /// Whether `request` has ended, after which it is gone.
    pub(super) fn has_ended(&self, request: Handle) -> bool {
        self.progress();
        // SAFETY: the request came from `post`, and is freed once, here.
        unsafe {
            if !request.is_null() {
                if (self.library.test)(request) == 0 {
                    return false;
                }
                (self.library.free)(request);
            }
        }
        self.outstanding.set(self.outstanding.get() - 1);
        true
    }

    /// The library's words for a status.
    pub(super) fn describe(&self, status: c_int) -> String {
        // SAFETY: the library gives a string that lasts for any number.
        format!("{} ({status})", unsafe { CStr::from_ptr((self.library.describe)(status)) }.to_string_lossy())
    }

    /// Like [`post`](Self::post), but it asks again while the tree's lock is taken.
    pub(super) fn poll_post(
        &self,
        step: Step,
        slots: (Span, Span),
        patience: Duration,
        since: &mut Option<Instant>,
    ) -> Poll<std::result::Result<Handle, c_int>> {
        match self.post(step, slots) {
            Err(abi::LOCK_FAILED) if since.get_or_insert_with(Instant::now).elapsed() < patience => {
                self.progress();
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        }
    }

    /// Does this host's part of one operation, which its [`abilities`](Self::abilities) cover. `memory` copies
    /// between this process's addresses.
    pub async fn aggregate(
        &self,
        memory: &impl Memory,
        subject: Subject,
        aggregation: Aggregation,
    ) -> Result {
        let Aggregation { len, root, give, take } = aggregation;
        // An allgather's chunk is a run of every host's slice.
        let (step, slices, give) = match (subject.signature.collective(), subject.reduction) {
            _ if len == 0 => (Step::Barrier, 1, give),
            (_, Some((element, op))) => (Step::Allreduce(element, op), 1, give),
            (Some(Collective::Allgather), _) => (Step::Allgather, self.hosts, Piece::whole(give.span)),
            _ => (Step::Bcast(root), 1, give),
        };
        let (slice, size) = (len / slices, CHUNK / slices);
        let run = |index: usize| index * size..slice.min((index + 1) * size);
        let slots = |index: usize| self.slots(step, index, run(index).len());

        let (chunks, mut previous) = (slice.div_ceil(size).max(1), None);
        for index in 0..=chunks {
            let mut started = None;
            if index < chunks {
                let (operand, mut since) = (give.within(&run(index)).span, None);
                memory.copy(slots(index).0.part(0, operand.len()), operand);
                let posted = poll_fn(|_| self.poll_post(step, slots(index), LOCK_PATIENCE, &mut since)).await;
                let refused = |status| {
                    Error::Failed(format!("libsharp_coll refused a call: {}", self.describe(status)))
                };
                started = Some((index, posted.map_err(refused)?));
            }
            let Some((index, request)) = std::mem::replace(&mut previous, started) else { continue };
            poll_fn(|_| if self.has_ended(request) { Poll::Ready(()) } else { Poll::Pending }).await;
            for host in 0..slices {
                let span = slots(index).1.chunk(host, run(index).len());
                let result = Piece { offset: host * slice + run(index).start, span }.within(&take.range());
                memory.copy(take.within(&result.range()).span, result.span);
            }
        }
        Ok(())
    }
}
