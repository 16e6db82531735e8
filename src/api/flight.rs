//! Calls that do not block, on addresses. The requests of Rust and of C are both made of them.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;
use std::time::Instant;

use super::Communicator;
use super::arguments::Arguments;
use super::check::{Checked, Lists};
use super::member::{AbortOnPanic, Member};
use super::operator::{Operator, SharedCombine};
use crate::{Call, Element, Error, Kernel, Op, Operation, Plan, Reduction, Result, Span};

/// What the team's queue holds of a call.
struct Task {
    /// Changed only while the call is not under way.
    spans: UnsafeCell<(Checked, Lists)>,
    kernel: Option<(Kernel, Element, Op)>,
    user: Option<SharedCombine>,
    is_under_way: AtomicBool,
    /// It stays, since the team fails every later call.
    failure: OnceLock<Error>,
}

// SAFETY: `is_under_way` and the team's queue order each change of `spans` with the engine's reads.
unsafe impl Sync for Task {}

impl Operation for Task {
    fn call(&self) -> Call<'_> {
        // SAFETY: nothing changes the spans while the engine or their owner asks for them.
        let (checked, lists) = unsafe { &*self.spans.get() };
        checked.call(lists)
    }

    fn reduction(&self) -> Reduction<'_> {
        match (self.kernel, &self.user) {
            (Some((kernel, element, op)), _) => Reduction::Kernel(kernel, element, op),
            (None, Some(user)) => Reduction::Custom(&**user),
            (None, None) => Reduction::None,
        }
    }

    fn complete(&self, result: Result) {
        if let Err(error) = result {
            self.failure.get_or_init(|| error);
        }
        self.is_under_way.store(false, Release);
    }
}

impl Task {
    fn has_ended(&self) -> bool {
        !self.is_under_way.load(Acquire)
    }

    /// Waits for the end of the call, or until `is_enough`.
    fn wait(&self, member: &Member, mut is_enough: impl FnMut() -> bool) {
        let poll = || if self.has_ended() || is_enough() { Poll::Ready(()) } else { Poll::Pending };
        AbortOnPanic::around(|| member.job.context.wait_until(poll));
    }

    /// Ends a call that nobody will wait for. Peers that have not done their part in time get an error instead.
    fn settle(&self, member: &Member) {
        if self.has_ended() || !member.job.birth.is_here() {
            return;
        }
        let (start, patience) = (Instant::now(), member.job.context.settings.peer_timeout);
        self.wait(member, || !patience.is_zero() && start.elapsed() > patience);
        if !self.has_ended() {
            AbortOnPanic::around(|| member.team.abandon());
            self.wait(member, || false);
        }
    }
}

/// A checked call that does not block. It keeps its team and its operation, but not its buffers.
///
/// Dropping it while it is under way waits for it, for at most `TIERCOLL_PEER_TIMEOUT`, and then fails the team.
#[must_use = "only `wait` or `test` tells that the call has ended, and how"]
pub struct Flight {
    task: Arc<Task>,
    plan: Plan,
    member: Arc<Member>,
}

impl Communicator {
    /// Like [`start`](Self::start), on addresses.
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw), until the call has ended or the flight has been dropped.
    pub unsafe fn start_raw(&mut self, arguments: &Arguments) -> Result<Flight> {
        let mut flight = Flight::new(self.prepare(arguments)?, self.member.clone());
        // SAFETY: the caller's promise, and `&mut self` keeps other threads off the team.
        unsafe { flight.start() }.map(|()| flight)
    }

    /// Like [`persist`](Self::persist), on addresses.
    pub fn persist_raw(&mut self, arguments: &Arguments) -> Result<Flight> {
        let task = self.prepare(arguments)?;
        Ok(Flight::new(task, self.dup()?.member))
    }

    fn prepare(&self, arguments: &Arguments) -> Result<Arc<Task>> {
        self.birth.check()?;
        let mut lists = Lists::default();
        let checked = arguments.check(self.rank, self.ranks, &mut lists)?;
        let (kernel, user) = match (arguments.reduction()?, arguments.operator) {
            (Reduction::Kernel(kernel, element, op), _) => (Some((kernel, element, op)), None),
            (Reduction::Custom(_), Some(Operator::User(user, _))) => (None, Some(user.clone())),
            _ => (None, None),
        };
        let spans = UnsafeCell::new((checked, lists));
        Ok(Arc::new(Task { spans, kernel, user, is_under_way: false.into(), failure: OnceLock::new() }))
    }
}

impl Flight {
    fn new(task: Arc<Task>, member: Arc<Member>) -> Self {
        Self { plan: *member.plan(&task.call(), &task.reduction()), task, member }
    }

    /// Starts the call, unless it is under way.
    ///
    /// # Safety
    /// As for [`Communicator::start_raw`], and the flight came from [`Communicator::persist_raw`].
    pub unsafe fn start(&mut self) -> Result {
        self.check_idle()?;
        self.task.is_under_way.store(true, Relaxed);
        // SAFETY: the caller's promises; a persistent call is its team's only one.
        AbortOnPanic::around(|| unsafe { self.member.team.start(&self.plan, &self.task) });
        Ok(())
    }

    /// Whether the call has been started and has not ended. It advances nothing.
    pub fn is_under_way(&self) -> bool {
        !self.task.has_ended() && self.member.job.birth.is_here()
    }

    /// Advances the process's calls, and says whether this one has ended.
    pub fn test(&mut self) -> Result<bool> {
        if self.is_under_way() {
            // One round of the wait loop, which yields the core in a crowd.
            let mut rounds = 0..1;
            self.task.wait(&self.member, || rounds.next().is_none());
        }
        if self.is_under_way() { Ok(false) } else { self.wait().map(|()| true) }
    }

    /// Waits for the call to end, while advancing all the process's calls.
    pub fn wait(&mut self) -> Result {
        self.member.job.birth.check()?;
        self.task.wait(&self.member, || false);
        self.task.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn check_idle(&self) -> Result {
        self.member.job.birth.check()?;
        match self.task.has_ended() {
            true => Ok(()),
            false => Err(Error::Invalid(format!("{}: it is still under way", self.task.call().collective))),
        }
    }

    /// Follows a side's buffer from the address `old` to `new`. The call is not under way.
    pub(super) fn relocate(&mut self, side: usize, old: usize, new: usize) {
        assert!(self.task.has_ended(), "a buffer moved in flight");
        // SAFETY: the engine is done with the spans, and `&mut self` keeps others from starting the call.
        let (checked, lists) = unsafe { &mut *self.task.spans.get() };
        for span in
            checked.sides[side].iter_mut().chain(&mut lists[side]).filter(|span| **span != Span::EMPTY)
        {
            *span = Span::new(span.address() - old + new, span.len());
        }
    }

    pub(super) fn watch(&self) -> Watch {
        Watch(Arc::downgrade(&self.task), Arc::downgrade(&self.member))
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.task.settle(&self.member);
    }
}

/// Finds a flight again that was leaked instead of dropped.
pub(super) struct Watch(Weak<Task>, Weak<Member>);

impl Watch {
    pub fn is_live(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Ends the call as dropping its flight does.
    pub fn settle(&self) {
        if let (Some(task), Some(member)) = (self.0.upgrade(), self.1.upgrade()) {
            task.settle(&member);
        }
    }
}
