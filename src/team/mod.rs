//! Teams: groups of ranks that make collective calls together.

mod accord;
mod call;
mod join;
mod mapped;
mod queue;
mod roster;
mod shelf;
mod stall;
#[cfg(test)]
pub(crate) mod tests;
mod timing;
mod uncounted;

use std::cell::{Cell, OnceCell, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Waker};

pub(crate) use accord::Accord;
pub use join::Bootstrap;
pub(crate) use join::exchange;
pub use queue::Operation;
pub(crate) use queue::Requests;
pub(crate) use roster::{Roster, Rosters};
pub(crate) use shelf::Shelf;
use tiercoll_algorithms::{Call, Plan, Result, Shape};

use crate::gpu::Gpu;
use crate::offload::Groups;
use crate::scratch::Arena;
use crate::shm::SharedBoard;
use crate::transport::Channel;
use crate::{Context, Query, Reason, Reduction, Settings};

/// What a call works with. Only the team's current call touches the cells.
pub(crate) struct State {
    pub context: Arc<Context>,
    pub roster: Arc<Roster>,
    /// The same on all its ranks, and on no other team. Never 0.
    name: u64,
    /// Absent for a team of one rank.
    board: Option<SharedBoard>,
    /// Absent for a team on one node.
    pub channel: Option<RefCell<Box<dyn Channel>>>,
    /// The transport's name, and whether it calls the host.
    pub transport: (&'static str, bool),
    pub arena: RefCell<Arena>,
    pub groups: Groups,
    pub stalls: stall::Stalls,
    /// The algorithms, by number, whose facilities were refused in mid-call, and `sharp`, which is asked every time.
    refused: Cell<u64>,
    /// Whether nothing has been refused, has failed or is being timed.
    is_plain: Cell<bool>,
    /// Why no further call can work.
    failure: OnceCell<String>,
    /// Whether the call under way is the engine's own, or a part of another.
    is_uncounted: Cell<bool>,
    /// Whether the latest large call ran on the ranks' symmetric buffers.
    was_mapped: Cell<bool>,
    queue: queue::Queue,
    /// Absent unless a member may have buffers on a GPU.
    pub gpu: Option<Box<Gpu>>,
}

// SAFETY: the cells are touched by one thread at a time, with synchronisation between turns: by a blocking call,
// which `Team::run` requires to be alone and which waits for the queue, or by the one holder of the queue's turn.
unsafe impl Send for State {}
// SAFETY: as for `Send`.
unsafe impl Sync for State {}

impl State {
    /// Runs `task` to its end, in the one wait loop.
    #[inline]
    pub(crate) fn wait<T>(&self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
        self.context.wait_until(|| task.as_mut().poll(&mut task::Context::from_waker(Waker::noop())))
    }
}

/// A group of ranks that make the same calls in the same order.
///
/// Dropping the last handle is local and waits for no peer. Operations under way keep the team.
#[derive(Clone)]
pub struct Team(Arc<State>);

impl Team {
    pub(crate) fn state(&self) -> &State {
        &self.0
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.0.roster.rank
    }

    /// How many ranks there are, and how they are spread.
    pub fn shape(&self) -> Shape {
        self.0.roster.shape
    }

    /// The name of the transport between its nodes, or `shm` on one node.
    pub fn transport(&self) -> &'static str {
        self.0.transport.0
    }

    /// The context that the team belongs to.
    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// This process's settings, with the job-wide ones that all the team's ranks use.
    pub fn settings(&self) -> &Settings {
        &self.0.roster.settings
    }

    /// The plan for a call, or why it is left to the host. All ranks get the same answer.
    #[inline]
    pub fn plan(&self, query: &Query) -> std::result::Result<&Plan, Reason> {
        self.0.roster.selector.select(query)
    }

    /// Makes a blocking call, after the operations that were started before it.
    ///
    /// In place, an alltoall's `send` is its `recv`, and a reduce_scatter's `recv` starts where its `send` does.
    /// A call whose agreed size is 0, barrier aside, does nothing. After an error, every call on the team fails.
    ///
    /// # Safety
    /// `call` is as [`Call`] describes, on memory that is valid until the return, and `plan` came from
    /// [`plan`](Self::plan) for it. No other thread is in `run` or [`start`](Self::start) on this team.
    #[inline(always)]
    pub unsafe fn run(&self, plan: &Plan, call: &Call, reduction: Reduction) -> Result {
        if self.0.execute_plain(plan, call, &reduction)? {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.run_any(plan, call, &reduction) }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(never)]
    unsafe fn run_any(&self, plan: &Plan, call: &Call, &reduction: &Reduction) -> Result {
        let (team, context) = (&*self.0, &*self.0.context);
        self.drain();
        if team.roster.settings.report_times {
            // SAFETY: the caller's promise.
            return unsafe { self.run_timed(plan, call, reduction) };
        }
        team.wait(team.execute(plan, call, reduction, context.crowding.spins()))
    }
}
