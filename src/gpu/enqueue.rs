//! Calls that take their turn on a stream of the program's.
//!
//! NCCL takes the stream as it is. Any other call puts all its device work on the stream at once, and the
//! progress thread does the part between, without a call into CUDA that might wait for that very stream:
//!
//! ```text
//! stream:  inputs to pinned memory, word = LOADED, wait for word == DONE, results to the device, word = 0
//! thread:                           wait for word == LOADED, the algorithm, word = DONE
//! ```

use std::future::poll_fn;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_EQ;

use super::device::{Device, Stream};
use super::driver::Driver;
use super::library::invoke;
use super::mirror::{Mirror, buffers};
use super::nccl::Communicator;
use super::staging::copy_alone;
use super::work::{Verdict, Work};
use super::{NCCL, STAGED};
use crate::report::Kind;
use crate::team::State;
use crate::{Call, Element, Error, Kernel, Op, Operation, Plan, Reduction, Result, Team};

const ENQUEUED: u32 = 1;
const LOADED: u32 = 2;
const DONE: u32 = 3;
/// The stream has failed before it loaded the inputs.
const FAULT: u32 = 4;

/// How long NCCL's kernels may still run once a neighbour's process has ended.
const GRACE: Duration = Duration::from_secs(5);

/// The host's part of a call.
struct Gated {
    mirror: Mirror,
    kernel: Option<(Kernel, Element, Op)>,
    outcome: OnceLock<Result>,
}

impl Operation for Gated {
    fn call(&self) -> Call<'_> {
        self.mirror.call()
    }

    fn reduction(&self) -> Reduction<'_> {
        self.kernel.map_or(Reduction::None, |(kernel, element, op)| Reduction::Kernel(kernel, element, op))
    }

    fn gate(&self) -> Option<&AtomicU32> {
        Some(self.mirror.pinned.word())
    }

    fn complete(&self, result: Result) {
        self.outcome.get_or_init(|| result);
        self.mirror.pinned.word().store(DONE, Release);
        *self.mirror.pinned.device.shut_gates.lock().unwrap() -= 1;
    }
}

/// Runs an operation that has a `gate`, as the team's current call.
pub async fn run_gated(team: &State, plan: &Plan, operation: &dyn Operation, gate: &AtomicU32) -> Result {
    let opened = poll_fn(|_| match gate.load(Acquire) {
        ENQUEUED => Poll::Pending,
        LOADED => Poll::Ready(Ok(())),
        _ => Poll::Ready(Err(team.fail(Error::Failed("a rank's CUDA stream failed".into())))),
    });
    let (opened, call, reduction) = (opened.await, &operation.call(), operation.reduction());
    let Some(gpu) = &team.gpu else {
        opened?;
        return team.execute(plan, call, reduction, 0).await;
    };
    let outcome = if opened.is_ok() { team.execute_uncounted(plan, call, reduction).await } else { opened };
    gpu.gated.fetch_sub(1, Release);
    outcome.inspect(|()| {
        Work { team, gpu, plan: *plan, call, reduction }.count(plan.algorithm.info().name, STAGED)
    })
}

enum Way {
    Copy,
    Nccl(Arc<Communicator>),
    Gated(Arc<Gated>),
}

/// A call on a stream. The stream goes on even if the call fails, so only [`wait`](Self::wait) tells that its
/// results are good.
#[must_use = "only `wait` tells whether the call failed"]
pub struct Enqueued {
    team: Team,
    /// `None` once it has been waited for, or if there was nothing to do.
    work: Option<(Stream, Way)>,
}

impl Enqueued {
    /// Blocks until the stream has no work left, and gives the call's outcome. Dropping it waits too.
    pub fn wait(mut self) -> Result {
        self.finish()
    }

    fn finish(&mut self) -> Result {
        let Some((stream, way)) = self.work.take() else { return Ok(()) };
        let (peers, start) = (&self.team.state().roster.peers, Instant::now());
        let (mut looked, mut bereft) = (start, None);
        let outcome = self.team.context().wait_until(|| {
            if let Way::Nccl(nccl) = &way {
                nccl.check()?;
                if looked.elapsed() > GRACE / 10 {
                    looked = Instant::now();
                    if let Some(peer) = peers.iter().find(|peer| peer.has_ended())
                        && bereft.get_or_insert(looked).elapsed() > GRACE
                    {
                        return Poll::Ready(Err(Error::Failed(format!(
                            "process {} has ended",
                            peer.process()
                        ))));
                    }
                }
            }
            stream.poll()
        });
        match way {
            Way::Copy => outcome,
            Way::Nccl(nccl) => outcome.inspect_err(|_| nccl.abort()),
            Way::Gated(gated) => {
                // A stream that has failed will not open the gate, and the team's queue must go on.
                if outcome.is_err() {
                    let _ = gated.mirror.pinned.word().compare_exchange(ENQUEUED, FAULT, Release, Relaxed);
                }
                outcome.and_then(|()| gated.outcome.get().cloned().unwrap_or(Ok(())))
            }
        }
    }
}

impl Drop for Enqueued {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl Team {
    /// Puts a call on the CUDA stream `stream`: it starts after the stream's earlier work, and later work sees its
    /// results. Every rank must enqueue it, all in place or none, on buffers on its stream's device.
    ///
    /// It returns at once, except that the first call that NCCL can serve waits for the other ranks, and any other
    /// for the team's [started](Self::start) calls. If the stream is being captured, keep the result until that ends.
    ///
    /// # Safety
    /// As for [`start`](Self::start), with buffers that stay valid until the stream has passed the call.
    /// `stream` is a `CUstream` of the buffers' context that lives as long as the result.
    pub unsafe fn enqueue(
        &self,
        plan: &Plan,
        call: &Call,
        reduction: Reduction,
        stream: usize,
    ) -> Result<Enqueued> {
        let (team, ranks) = (self.state(), self.shape().ranks);
        let refuse =
            |why: &str| Error::Failed(format!("{} cannot be put on a stream: {why}", call.collective));
        let driver = Driver::find().ok_or_else(|| refuse("no usable CUDA driver is loaded"))?;
        let kernel = match reduction {
            Reduction::Custom(_) => return Err(refuse("its operation is not a predefined one")),
            _ if team.context.host.is_some() => return Err(refuse("the team belongs to an MPI library")),
            _ if !call.collective.has_size() => return Err(refuse("its size is not known to all ranks")),
            Reduction::Kernel(kernel, element, op) => Some((kernel, element, op)),
            Reduction::None => None,
        };
        let spans = || buffers(call, ranks).into_iter().flatten();
        let Some(first) = spans().next().filter(|_| call.bytes > 0) else {
            let nothing = Enqueued { team: self.clone(), work: None };
            return if call.collective == crate::Collective::Barrier {
                Err(refuse("it has no buffer"))
            } else {
                Ok(nothing)
            };
        };
        if !spans().all(|span| driver.holds(span)) {
            return Err(refuse("a buffer is not on a device"));
        }
        // SAFETY: the caller's promises, here and below.
        unsafe {
            let stream = Stream::lent(Device::of(driver, first.address())?, stream);
            let mut status = 0u32;
            stream
                .device
                .within(|| invoke!(driver, cuStreamIsCapturing(stream.handle(), (&raw mut status).cast())))?;
            let way = if ranks == 1 {
                copy_alone(&stream, call).map(|()| Way::Copy)?
            } else if let Some(nccl) = self.enqueue_in_nccl(plan, call, reduction, &stream)? {
                nccl.is_captured.fetch_or(status != 0, Relaxed);
                Way::Nccl(nccl)
            } else {
                if status != 0 {
                    return Err(refuse(
                        "the stream is being captured, and only NCCL's calls can be replayed",
                    ));
                }
                let mirror = Mirror::new(&stream.device, call, self.rank(), ranks)?;
                Way::Gated(self.enqueue_gated(
                    plan,
                    Gated { mirror, kernel, outcome: OnceLock::new() },
                    &stream,
                )?)
            };
            Ok(Enqueued { team: self.clone(), work: Some((stream, way)) })
        }
    }

    /// Gives the call to NCCL if all ranks do.
    unsafe fn enqueue_in_nccl(
        &self,
        plan: &Plan,
        call: &Call,
        reduction: Reduction,
        stream: &Stream,
    ) -> Result<Option<Arc<Communicator>>> {
        let team = self.state();
        let Some(gpu) = team.gpu.as_ref().filter(|_| self.shape().nodes == 1) else { return Ok(None) };
        let work = Work { team, gpu, plan: *plan, call, reduction };
        let Some(typing) = work.typing().filter(|_| !work.overlaps()) else { return Ok(None) };
        let device = work.fit_device()?;
        if gpu.nccl.get().is_none() {
            self.drain();
            let setup = async {
                work.agree(Verdict::Mixed).await?;
                work.communicator(&stream.device).await
            };
            team.wait(setup).map_err(|error| team.fail(error))?;
        }
        let Some(Ok(nccl)) = gpu.nccl.get() else { return Ok(None) };
        if device.is_none() {
            return Err(Error::Failed(
                "a call on a stream needs aligned buffers on the device of the team's first".into(),
            ));
        }
        // SAFETY: the caller's promise.
        unsafe { nccl.enqueue([*call], typing, stream) }?;
        let kind =
            Kind { collective: call.collective.name(), algorithm: NCCL, transport: NCCL, reason: None };
        if team.context.report.is_on() {
            team.context.report.count(kind, call.bytes);
        }
        Ok(Some(nccl.clone()))
    }

    unsafe fn enqueue_gated(&self, plan: &Plan, gated: Gated, stream: &Stream) -> Result<Arc<Gated>> {
        self.context().need_progress_thread()?;
        let team = self.state();
        if let Some(gpu) = &team.gpu {
            // CUDA does not see that the stream will wait for earlier calls, and may put their copies behind it.
            let is_clear = || team.under_way() <= gpu.gated.load(Acquire);
            team.context.wait_until(|| if is_clear() { Poll::Ready(()) } else { Poll::Pending });
        }
        let (gated, device, handle) = (Arc::new(gated), &stream.device, stream.handle());
        let word = gated.mirror.pinned.word();
        let (address, equal) = (word.as_ptr() as u64, CU_STREAM_WAIT_VALUE_EQ as u32);
        word.store(ENQUEUED, Release);
        // SAFETY: the caller's promise, and the pool keeps the block until the stream has cleared its word.
        unsafe {
            let write = |value| {
                device.within(|| invoke!(device.driver, cuStreamWriteValue32_v2(handle, address, value, 0)))
            };
            gated.mirror.load(stream)?;
            write(LOADED)?;
            // From here the host's part always runs, so the stream is never left waiting.
            team.gpu.as_ref().map(|gpu| gpu.gated.fetch_add(1, Release));
            *device.shut_gates.lock().unwrap() += 1;
            self.start(plan, &gated);
            device.within(|| invoke!(device.driver, cuStreamWaitValue32_v2(handle, address, DONE, equal)))?;
            gated.mirror.store(stream)?;
            write(0)?;
        }
        Ok(gated)
    }
}
