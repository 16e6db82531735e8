//! Non-blocking calls. A team runs them in order, and whoever drives progress takes turns with the teams.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{self, Poll, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use crossbeam_queue::{ArrayQueue, SegQueue};
use tiercoll_algorithms::{Call, Plan, Result, Signature};

use super::{State, Team};
use crate::shm::TEAMS;
use crate::transport::Network;
use crate::{Context, Reduction};

/// How long the progress thread leaves the core to the program between its turns.
const NAP: Duration = Duration::from_micros(20);
/// More steps than a rank runs ahead of one that has left.
const PAST_EVERY_CALL: usize = 1 << 36;

/// A non-blocking call, which owns or outlives all that it refers to.
pub trait Operation: Send + Sync {
    /// The call.
    fn call(&self) -> Call<'_>;

    /// Its operation.
    fn reduction(&self) -> Reduction<'_>;

    /// For an operation on a CUDA stream, the word by which the stream lets it begin.
    fn gate(&self) -> Option<&AtomicU32> {
        None
    }

    /// Takes the result, once for each start, on a thread that may call the host. No lock is held.
    fn complete(&self, result: Result);
}

type Job = (Plan, Arc<dyn Operation>);

/// One team's operations under way.
#[derive(Default)]
pub(super) struct Queue {
    /// How many there are. Whoever raises it from 0 has the team's turn, which then passes through
    /// [`Requests::active`] until it is 0 again. Only the holder of the turn touches the cells below.
    pending: AtomicUsize,
    waiting: Mutex<VecDeque<Job>>,
    current: RefCell<Option<Job>>,
    outcome: Cell<Option<Result>>,
    /// Whether its jobs are to fail instead of waiting.
    abandoned: AtomicBool,
    /// What they fail with, if the program has said.
    excuse: OnceLock<String>,
    /// Runs one job after another, so that its memory is allocated once. It borrows the team that owns it.
    worker: RefCell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
}

impl Queue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.load(Acquire) == 0
    }
}

impl Team {
    /// Fails the non-blocking calls that are under way, here and at the peers that wait for them. On return their
    /// buffers are no longer touched. A call on a CUDA stream is waited for instead.
    pub fn abandon(&self) {
        self.0.queue.abandoned.store(true, Relaxed);
        self.drain();
    }

    /// Waits until no non-blocking call is under way.
    pub(crate) fn drain(&self) {
        self.context().wait_until(|| if self.0.queue.is_empty() { Poll::Ready(()) } else { Poll::Pending });
    }

    /// Fails the calls under way and all later ones with `why`, here and at the peers that wait for this rank.
    ///
    /// # Safety
    /// No other thread is in [`run`](Self::run) or [`start`](Self::start) on this team.
    pub unsafe fn abort(&self, why: &str) {
        self.0.queue.excuse.get_or_init(|| why.into());
        self.abandon();
        self.0.fail(crate::Error::Failed(why.into()));
    }

    /// Leaves the team while the process lives on. To its node's ranks this one is then past every call, so one
    /// that waits for it gets an error. All ranks must leave this way, or their slots are not used again.
    ///
    /// # Safety
    /// No other handle makes a call on this team, now or later.
    pub(crate) unsafe fn depart(self) {
        self.abandon();
        if let (Some(board), None) = (&self.0.board, self.0.failure.get()) {
            board.reserve(PAST_EVERY_CALL);
            board.leave();
            board.enter(Signature::default());
            board.leave();
        }
    }

    /// Starts a non-blocking call, which may complete before this returns.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and the call's memory stays valid until the operation has completed.
    #[inline]
    pub unsafe fn start(&self, plan: &Plan, operation: &Arc<impl Operation + 'static>) {
        let (team, call) = (&*self.0, operation.call());
        // Taking the queue's turn would cost such a call more than its work.
        if team.queue.is_empty() && operation.gate().is_none() && team.is_ready_for(plan, &call) {
            match team.execute_plain(plan, &call, &operation.reduction()) {
                Ok(false) => {}
                ended => return operation.complete(ended.map(drop)),
            }
        }
        self.enqueue_job(plan, operation.clone());
    }

    fn enqueue_job(&self, plan: &Plan, operation: Arc<dyn Operation>) {
        let queue = &self.0.queue;
        let has_turn = if queue.pending.compare_exchange(0, 1, Acquire, Relaxed).is_ok() {
            queue.current.replace(Some((*plan, operation)));
            true
        } else {
            queue.waiting.lock().unwrap().push_back((*plan, operation));
            queue.pending.fetch_add(1, AcqRel) == 0
        };
        if has_turn && self.0.advance(true) {
            let Context { requests, crowding, .. } = &*self.0.context;
            self.0.board.as_ref().inspect(|board| board.extra_spins.set(crowding.spins() / 2));
            requests.enlist(self.0.clone());
            if let Some(thread) = requests.thread.get() {
                thread.unpark();
            }
        }
    }
}

impl State {
    /// Whether no non-blocking call is under way.
    pub fn is_blocking(&self) -> bool {
        self.queue.is_empty()
    }

    /// How many non-blocking calls are under way.
    pub fn under_way(&self) -> usize {
        self.queue.pending.load(Acquire)
    }

    async fn work(&self) {
        loop {
            // SAFETY: a job is taken out only after its outcome is set or this future is dropped. Until then,
            // `advance` only reads it.
            let job = unsafe { &*self.queue.current.as_ptr() };
            let (plan, operation) = job.as_ref().expect("polled only with a job");
            let outcome = match operation.gate() {
                None => self.execute(plan, &operation.call(), operation.reduction(), 0).await,
                Some(gate) => Box::pin(crate::gpu::run_gated(self, plan, &**operation, gate)).await,
            };
            self.queue.outcome.set(Some(outcome));
            let mut paused = false;
            poll_fn(|_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending })
                .await;
        }
    }

    /// Ends the current job in mid-wait, if the team has been abandoned.
    fn give_up(&self) -> Option<Result> {
        let on_stream = || self.queue.current.borrow().as_ref().is_some_and(|job| job.1.gate().is_some());
        (self.queue.abandoned.load(Relaxed) && !on_stream()).then(|| {
            // This stops the transfers, so the job's future may go.
            let usual = || format!("rank {} abandoned a call", self.roster.rank);
            let error =
                self.fail(crate::Error::Failed(self.queue.excuse.get().cloned().unwrap_or_else(usual)));
            self.queue.worker.take();
            Err(error)
        })
    }

    /// Uses the team's turn. Says whether the caller still holds it, because jobs remain.
    fn advance(&self, may_call_host: bool) -> bool {
        let queue = &self.queue;
        loop {
            if queue.current.borrow().is_none() {
                queue.current.replace(queue.waiting.lock().unwrap().pop_front());
            }
            let is_custom = |job: &Job| matches!(job.1.reduction(), Reduction::Custom(_));
            if !may_call_host && (self.transport.1 || queue.current.borrow().as_ref().is_some_and(is_custom))
            {
                return true;
            }

            // SAFETY: the team is in an `Arc`, so it does not move, and it owns the worker. It is dropped only
            // between jobs, when the worker holds nothing but this reference and does not use it in its own drop.
            let team: &'static Self = unsafe { &*std::ptr::from_ref(self) };
            let mut worker = queue.worker.borrow_mut();
            let future = worker.get_or_insert_with(|| Box::pin(team.work()));
            let _ = future.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
            drop(worker);
            let Some(outcome) = queue.outcome.take().or_else(|| self.give_up()) else { return true };

            let (_, operation) = queue.current.take().expect("a job has just ended");
            let last = queue.pending.fetch_sub(1, AcqRel) == 1;
            if may_call_host {
                operation.complete(outcome);
            } else {
                self.context.requests.ended.push((operation, outcome));
            }
            if last {
                return false;
            }
        }
    }
}

/// The operations under way in a process.
pub(crate) struct Requests {
    /// The teams with jobs whose turn nobody holds.
    active: ArrayQueue<Arc<State>>,
    /// Operations that the progress thread ended but may not complete.
    ended: SegQueue<(Arc<dyn Operation>, Result)>,
    thread: OnceLock<Thread>,
    joinable: Mutex<Option<JoinHandle<()>>>,
    stopping: AtomicBool,
}

impl Default for Requests {
    fn default() -> Self {
        let (active, ended) = (ArrayQueue::new(TEAMS), SegQueue::new());
        Self { active, ended, thread: OnceLock::new(), joinable: Mutex::default(), stopping: false.into() }
    }
}

impl Requests {
    fn enlist(&self, team: Arc<State>) {
        // A team of one rank ends each job at once, and every other team holds a slot.
        assert!(self.active.push(team).is_ok(), "more active teams than slots");
    }

    /// Gives each active team one turn.
    fn advance(&self, may_call_host: bool) {
        for team in (0..self.active.len()).map_while(|_| self.active.pop()) {
            if team.advance(may_call_host) {
                self.enlist(team);
            }
        }
    }

    pub fn stop_thread(&self) {
        self.stopping.store(true, Release);
        if let Some(handle) = self.joinable.lock().unwrap().take() {
            handle.thread().unpark();
            let _ = handle.join();
        }
    }
}

impl Context {
    /// Advances all non-blocking calls and transfers. Any thread that may call the host may call it, even from within itself.
    #[inline]
    pub fn progress(&self) {
        let requests = &self.requests;
        if !requests.active.is_empty() {
            requests.advance(true);
        }
        self.networks().for_each(Network::progress);
        self.symmetric.serve();
        while self.settings.progress_thread
            && let Some((operation, outcome)) = requests.ended.pop()
        {
            operation.complete(outcome);
        }
    }

    /// Starts the progress thread of a context without a host, if it has none.
    pub(crate) fn need_progress_thread(self: &Arc<Self>) -> Result {
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock().unwrap();
        if self.requests.thread.get().is_none() {
            self.start_progress_thread();
        }
        let running = self.requests.joinable.lock().unwrap().is_some();
        if running { Ok(()) } else { Err(crate::Error::Failed("there is no progress thread".into())) }
    }

    pub(crate) fn start_progress_thread(self: &Arc<Self>) {
        let (context, may_call_host) =
            (self.clone(), self.host.as_ref().is_none_or(|host| host.is_thread_safe()));
        let drive = move || {
            while !context.requests.stopping.load(Relaxed) {
                context.requests.advance(may_call_host);
                context.symmetric.serve();
                // A team whose turn another thread holds comes back without a wake-up, so the sleep has an end.
                let is_idle = context.requests.active.is_empty() && !context.symmetric.is_exposed();
                thread::park_timeout(if is_idle { 500 * NAP } else { NAP });
            }
        };
        match thread::Builder::new().name("tiercoll-progress".into()).spawn(drive) {
            Ok(handle) => {
                self.requests.thread.get_or_init(|| handle.thread().clone());
                *self.requests.joinable.lock().unwrap() = Some(handle);
            }
            Err(_) => self.report.fell_back("progress thread", "the thread could not be started"),
        }
    }
}
