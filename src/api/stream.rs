//! Calls on a CUDA stream of the program's.

use std::sync::Arc;

use super::Communicator;
use super::arguments::Arguments;
use super::member::Member;
use crate::Result;
use crate::gpu::Enqueued;

/// A call on a CUDA stream. The stream goes on even if the call fails, so only [`wait`](Self::wait) tells that
/// its results are good. Dropping it waits too.
#[must_use = "only `wait` tells whether the call failed"]
pub struct OnStream {
    /// `None` once it has been waited for.
    enqueued: Option<Enqueued>,
    member: Arc<Member>,
}

impl OnStream {
    /// Blocks until the stream has no work left, and gives the call's outcome.
    pub fn wait(mut self) -> Result {
        self.member.job.birth.check()?;
        self.enqueued.take().map_or(Ok(()), Enqueued::wait)
    }
}

impl Drop for OnStream {
    fn drop(&mut self) {
        if !self.member.job.birth.is_here() {
            std::mem::forget(self.enqueued.take());
        }
    }
}

impl Communicator {
    /// Puts a call on the CUDA stream `stream`: it starts after the stream's earlier work, and later work sees its
    /// results. Every rank must enqueue it, all in place or none, on buffers on its stream's device.
    ///
    /// ```
    /// # use tiercoll::{Collective, Communicator, Op, raw::Arguments};
    /// # unsafe fn sum(world: &mut Communicator, gradients: *mut f32, count: usize, stream: usize) -> tiercoll::Result {
    /// let sum = Arguments::new(Collective::Allreduce, gradients, gradients, count).reducing::<f32>(Op::Sum);
    /// unsafe { world.enqueue(&sum, stream) }?.wait()
    /// # }
    /// ```
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw), until the stream has passed the call. `stream` is a `CUstream` of the
    /// buffers' context that lives as long as the result.
    pub unsafe fn enqueue(&mut self, arguments: &Arguments, stream: usize) -> Result<OnStream> {
        self.birth.check()?;
        let call = arguments.check(self.rank, self.ranks, &mut self.lists)?.call(&self.lists);
        let (reduction, member) = (arguments.reduction()?, self.member.clone());
        // SAFETY: the caller's promises, and `&mut self` keeps other threads off the team.
        let enqueued =
            unsafe { member.team.enqueue(member.plan(&call, &reduction), &call, reduction, stream) }?;
        Ok(OnStream { enqueued: Some(enqueued), member })
    }
}
