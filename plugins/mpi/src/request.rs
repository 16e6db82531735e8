//! Non-blocking and persistent calls, which keep all that they use.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};

use tiercoll::{Call, Error, Operation, Plan, Query, Reason, Reduction, Team};

use crate::packing::Direction;
use crate::resolve::{Resolved, Staging};
use crate::{Handle, Kept, Result, host};

/// A plugin's function that completes one of its requests, given its word for it and an MPI error code.
pub type Completion = unsafe fn(usize, c_int);

/// Fails `team` after an `error` that kept this rank from starting a call. The other ranks would wait for that call,
/// or take this rank's next one for it. The caller is making a collective call on the team's communicator.
#[cold]
pub(crate) unsafe fn give_up(team: &Team, error: Error) -> Error {
    // SAFETY: MPI orders the collective calls on a communicator.
    unsafe { team.abort(&error.to_string()) };
    error
}

/// One call that does not block. Only the thread that starts it and then the one that completes it write to it.
#[derive(Default)]
pub(crate) struct Job(UnsafeCell<Details>);

// SAFETY: the engine's queue orders a start before the run and the completion, and the host's request orders the
// completion before the next start.
unsafe impl Sync for Job {}
// SAFETY: nothing in it belongs to a thread.
unsafe impl Send for Job {}

#[derive(Default)]
struct Details {
    staging: Staging,
    planned: Option<(Resolved, Completion)>,
    communicator: Handle,
    kept: Vec<Result<Kept>>,
    persistent: bool,
    /// The plugin's word for the request that is under way.
    token: usize,
}

/// A job that nothing else holds, while it is made ready.
#[derive(Default)]
pub(crate) struct Draft(Arc<Job>);

impl Draft {
    /// Takes one of `spares` that the engine is done with, or makes a new job.
    #[inline]
    pub fn from_spares(spares: &mut Vec<Arc<Job>>) -> Self {
        let done = spares.iter().position(|job| Arc::strong_count(job) == 1);
        // It pairs with the release by which the engine dropped its reference.
        fence(Acquire);
        Self(done.map_or_else(Arc::default, |index| spares.swap_remove(index)))
    }

    #[inline]
    fn details(&mut self) -> &mut Details {
        // SAFETY: this is the job's only reference.
        unsafe { &mut *self.0.0.get() }
    }

    #[inline]
    pub fn staging(&mut self) -> &mut Staging {
        &mut self.details().staging
    }

    /// The plan that `team` has for the call that was resolved into this job.
    #[inline]
    pub fn plan(&mut self, resolved: Resolved, team: &Team) -> Result<Plan, Reason> {
        let staging = self.staging();
        team.plan(&Query::new(&resolved.call(staging), &resolved.reduction(staging))).copied()
    }

    /// The job, which now keeps the objects that the program may free before it ends.
    #[inline]
    pub fn finish(
        mut self,
        communicator: Handle,
        resolved: Resolved,
        completion: Completion,
        persistent: bool,
    ) -> Arc<Job> {
        let details = self.details();
        details.planned = Some((resolved, completion));
        (details.communicator, details.persistent) = (communicator, persistent);
        if !details.staging.is_plain() {
            for object in details.staging.objects(communicator) {
                let kept = host().shell.keep(object).map_err(|code| host().failure("keeping a handle", code));
                details.kept.push(kept);
            }
        }
        self.0
    }
}

impl Job {
    /// Starts the job, which is not under way, on buffers that stay valid until it completes.
    unsafe fn start(self: &Arc<Self>, team: &Team, plan: &Plan, token: usize) {
        // SAFETY: the caller's promises, and the job keeps its types.
        unsafe {
            (*self.0.get()).token = token;
            let unkept = (*self.0.get()).kept.iter().find_map(|kept| kept.as_ref().err().cloned());
            match unkept.or_else(|| self.convert(Direction::Pack).err()) {
                None => team.start(plan, self),
                Some(error) => self.complete(Err(give_up(team, error))),
            }
        }
    }

    unsafe fn convert(&self, direction: Direction) -> Result {
        // SAFETY: the caller is the job's starter or completer, while its buffers are valid.
        unsafe {
            let Details { staging, communicator, .. } = &*self.0.get();
            staging.convert(direction, *communicator)
        }
    }

    fn planned(&self) -> (&(Resolved, Completion), &Staging) {
        // SAFETY: neither field is written between the start and the completion.
        let details = unsafe { &*self.0.get() };
        (details.planned.as_ref().expect("a job is planned before it starts"), &details.staging)
    }
}

impl Operation for Job {
    fn call(&self) -> Call<'_> {
        let ((resolved, _), staging) = self.planned();
        resolved.call(staging)
    }

    fn reduction(&self) -> Reduction<'_> {
        let ((resolved, _), staging) = self.planned();
        resolved.reduction(staging)
    }

    fn complete(&self, result: Result) {
        let completion = self.planned().0.1;
        // SAFETY: the engine is done with the job, and the program has its buffers back only after `completion`.
        unsafe {
            let result = result.and_then(|()| self.convert(Direction::Unpack));
            let details = &mut *self.0.get();
            if !details.persistent && !details.staging.is_plain() {
                details.staging.clear();
                details.kept.clear();
            }
            completion(details.token, result.map_or_else(|error| host().error_code(&error), |()| 0));
        }
    }
}

/// A non-blocking call that is ready to start.
#[must_use = "the other ranks will start theirs"]
pub struct Request<'a> {
    /// `None` if there is nothing to do.
    pub(crate) work: Option<(&'a Team, Plan, Arc<Job>)>,
    pub(crate) completion: Completion,
    pub(crate) spares: Option<&'a mut Vec<Arc<Job>>>,
}

impl Request<'_> {
    /// Starts the call. Its completion is given `token`, perhaps before this returns or on another thread.
    ///
    /// # Safety
    /// The buffers stay valid until then, and the completion may be called with `token`.
    pub unsafe fn start(self, token: usize) {
        // SAFETY: the caller's promises.
        unsafe {
            let Some((team, plan, job)) = self.work else { return (self.completion)(token, 0) };
            job.start(team, &plan, token);
            if let Some(spares) = self.spares {
                spares.push(job);
            }
        }
    }
}

/// A call that can be started again and again.
pub struct Persistent {
    /// `None` if there is nothing to do.
    pub(crate) work: Option<(Team, Plan, Arc<Job>)>,
    pub(crate) completion: Completion,
}

impl Persistent {
    /// Starts the call.
    ///
    /// # Safety
    /// As for [`Request::start`], and its last start has completed.
    pub unsafe fn start(&self, token: usize) {
        // SAFETY: the caller's promises.
        unsafe {
            match &self.work {
                Some((team, plan, job)) => job.start(team, plan, token),
                None => (self.completion)(token, 0),
            }
        }
    }
}
