//! What communicators and requests share, and what happens when the last of them goes.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock};

use crate::{Call, Context, Error, Plan, Query, Reduction, Result, Team};

/// How many forks lie between this process and the one that first joined a job.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Tells the process that joined a job from its forked children, without a system call. A child shares its
/// parent's memory segment and sockets but has none of its threads, so it must leave them all alone.
#[derive(Clone, Copy)]
pub(super) struct Birth(usize);

impl Birth {
    fn now() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCHING: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, which a forked child may do.
        WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        Self(FORKS.load(Relaxed))
    }

    #[inline(always)]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    #[inline(always)]
    pub fn check(self) -> Result {
        #[cold]
        fn forked() -> String {
            "this process was forked from a rank, and is not in that rank's job".into()
        }
        if self.is_here() { Ok(()) } else { Err(Error::Failed(forked())) }
    }
}

/// This process's part in one job.
pub(super) struct Job {
    pub context: Arc<Context>,
    pub birth: Birth,
}

impl Job {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, birth: Birth::now() }
    }
}

impl Drop for Job {
    /// Waits until the other ranks' hosts have what was sent to them, but not for those ranks.
    fn drop(&mut self) {
        if !self.birth.is_here() {
            return std::mem::forget(self.context.clone());
        }
        if self.context.settings.rank == Some(0) {
            self.context.report.deliver();
        }
        self.context.shut_down();
    }
}

/// This process's part in one team, which its communicator and its requests keep.
pub(super) struct Member {
    pub team: ManuallyDrop<Team>,
    pub job: Arc<Job>,
    /// Each rank's number in the job.
    pub numbers: Arc<[u32]>,
    /// The ranks, in the order of their numbers.
    sorted: OnceLock<Vec<u32>>,
}

impl Member {
    pub fn new(team: Team, job: Arc<Job>, numbers: Arc<[u32]>) -> Self {
        Self { team: ManuallyDrop::new(team), job, numbers, sorted: OnceLock::new() }
    }

    /// The rank whose number in the job is `number`.
    pub fn rank_of(&self, number: u32) -> Option<usize> {
        let number_of = |&rank: &u32| self.numbers[rank as usize];
        let sorted = self.sorted.get_or_init(|| {
            let mut ranks: Vec<u32> = (0..self.numbers.len() as u32).collect();
            ranks.sort_unstable_by_key(number_of);
            ranks
        });
        sorted.binary_search_by_key(&number, number_of).ok().map(|place| sorted[place] as usize)
    }

    /// The plan of the first rule that matches and names an algorithm, since there is no host to leave a call to.
    #[inline(always)]
    pub fn plan(&self, call: &Call, reduction: &Reduction) -> &Plan {
        self.team
            .plan(&Query::new(call, reduction))
            .unwrap_or_else(|_| self.plan_without_host(call, reduction))
    }

    #[cold]
    fn plan_without_host(&self, call: &Call, reduction: &Reduction) -> &Plan {
        if self.job.context.report.is_on() {
            self.job.context.report.fell_back("@host", "the job does not run under MPI");
        }
        self.team.state().roster.selector.substitute(&Query::new(call, reduction), 0)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.job.birth.is_here() {
            // SAFETY: calls are made through a member, and this was the last use of it and of its team.
            unsafe { ManuallyDrop::take(&mut self.team).depart() }
        }
    }
}

/// Ends the process if a panic passes it. Unwinding would free buffers that a peer or a NIC may still touch.
pub(super) struct AbortOnPanic;

impl AbortOnPanic {
    #[inline(always)]
    pub fn around<T>(work: impl FnOnce() -> T) -> T {
        let guard = Self;
        let result = work();
        std::mem::forget(guard);
        result
    }
}

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        std::process::abort()
    }
}
