//! Collectives for programs that do not use MPI.
//!
//! A call flows one way, in every mode and from C too: `call` describes it, `check` turns its arguments into
//! spans, and the team runs it at once or as a `Flight`.

pub mod call;
pub mod elements;

mod arguments;
mod check;
mod choice;
mod flight;
mod member;
mod operator;
mod request;
mod scope;
mod split;
mod stream;
mod symmetric;

use std::fmt::{self, Display};
use std::sync::Arc;

use arguments::Arguments;
pub use arguments::Layout;
use check::Lists;
use choice::Choices;
pub use elements::Number;
use member::{Birth, Job, Member};
pub use operator::{IntoOperator, UserOp};
pub use request::{Persistent, Request};
pub use scope::{Scope, scope};
pub use stream::OnStream;
pub use symmetric::{Buffer, Signals, Window};

use crate::bootstrap::{Launch, UniqueId};
use crate::{Context, Error, Result, Settings, Team};

/// Calls on addresses instead of slices: for device memory, and for bindings to other languages.
pub mod raw {
    pub use super::arguments::{Arguments, Length, Side};
    pub use super::flight::Flight;
    pub use super::operator::{Operator, SharedCombine};
    pub use super::symmetric::Symmetric;
}

/// This process's place in a team, whose ranks make the same calls in the same order.
///
/// The first communicator holds the whole job, and others are [split](Self::split) from it. Different
/// communicators may be used at once, by different threads. Dropping one waits for no other rank, and the job
/// ends with the last communicator or request.
///
/// A call with a wrong argument gives [`Error::Invalid`] and has no effect. After any other error, every call
/// on the communicator fails.
///
/// ```
/// use tiercoll::{Communicator, Op, Settings, UniqueId};
///
/// let settings = Settings { tcp_interfaces: vec!["lo".parse()?], ..Settings::default() };
/// let id = UniqueId::with(&settings)?;
/// let ranks = [0, 1].map(|rank| {
///     let settings = settings.clone();
///     std::thread::spawn(move || {
///         let (mut world, mut values) = (Communicator::join_with(settings, &id, rank, 2)?, [1.5 + rank as f64]);
///         world.allreduce_in_place(&mut values, Op::Sum).map(|()| values)
///     })
/// });
/// for rank in ranks {
///     assert_eq!(rank.join().unwrap()?, [4.0]);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Communicator {
    member: Arc<Member>,
    /// Copies of what every call needs, which spare it a chain of loads.
    rank: usize,
    ranks: usize,
    birth: Birth,
    /// The blocks of the latest blocking call, kept for their memory.
    lists: Lists,
    choices: Choices,
}

impl Communicator {
    /// Joins the job that started this process, through PMIx, PMI-2 or `TIERCOLL_UNIQUE_ID`, or else makes a job
    /// of one. Like every way to join, it waits for the other ranks, and gives the communicator of all.
    pub fn init() -> Result<Self> {
        let settings = settings()?;
        Self::launch(Launch::from_environment(&settings)?, settings)
    }

    /// Joins the job of `id` as `rank` of `ranks`.
    pub fn join(id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Self::join_with(settings()?, id, rank, ranks)
    }

    /// Like [`join`](Self::join), under `settings` instead of those of the environment.
    pub fn join_with(settings: Settings, id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Self::launch(Launch::from_id(id, rank, ranks)?, settings)
    }

    /// Makes a job of the `ranks` processes that `allgather` reaches, such as those of an MPI communicator.
    ///
    /// `allgather(mine, all)` fills `all` with every rank's equally long `mine`, in rank order.
    pub fn join_by_allgather<E: Display>(
        rank: usize,
        ranks: usize,
        allgather: impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
    ) -> Result<Self> {
        let settings = settings()?;
        Self::launch(Launch::from_allgather(&settings, rank, ranks, allgather)?, settings)
    }

    /// Joins the job of `launch`, under `settings` instead of those of the environment.
    pub fn launch(launch: Launch, settings: Settings) -> Result<Self> {
        let Launch { rank, ranks, .. } = launch;
        let job = Arc::new(Job::new(Context::new(Settings { rank: Some(rank), ..settings }, None)));
        Ok(Self::new(Member::new(launch.join(&job.context)?, job, (0..ranks as u32).collect())))
    }

    fn new(member: Member) -> Self {
        let (rank, ranks, birth) = (member.team.rank(), member.team.shape().ranks, member.job.birth);
        Self {
            member: Arc::new(member),
            rank,
            ranks,
            birth,
            lists: Lists::default(),
            choices: Choices::default(),
        }
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// The job's settings, report and networks, which all its communicators share.
    pub fn context(&self) -> &Arc<Context> {
        &self.member.job.context
    }

    /// The engine's team. It takes no call once the communicator is gone: [`dup`](Self::dup) gives one to keep.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.member.team
    }

    /// Makes a blocking call, after the non-blocking ones that were started before it, and gives its buffers back.
    #[inline(always)]
    pub fn run<B>(&mut self, mut call: call::Description<'_, B>) -> Result<B> {
        // SAFETY: the description holds the buffers until the call has ended.
        unsafe { self.run_raw(&call.arguments.on((call.view)(&mut call.buffers))) }.map(|()| call.buffers)
    }

    /// Like [`run`](Self::run), on addresses.
    ///
    /// # Safety
    /// The buffers are as long as `arguments` says, and nothing else writes to them or reads the receiving one.
    #[inline(always)]
    pub unsafe fn run_raw(&mut self, arguments: &Arguments) -> Result {
        self.birth.check()?;
        let checked = arguments.check(self.rank, self.ranks, &mut self.lists)?;
        // SAFETY: the caller's promise, and `&mut self` keeps other threads off the team.
        unsafe { self.choices.run(&self.member, arguments, &checked.call(&self.lists)) }
    }

    /// Gives up on the communicator. Its calls under way and all later ones fail with `why`, here and on the
    /// ranks that wait for this one.
    pub fn abort(&mut self, why: &str) {
        if self.birth.check().is_ok() {
            // SAFETY: `&mut self` keeps other threads from making calls.
            unsafe { self.team().abort(&format!("rank {} aborted: {why}", self.rank)) }
        }
    }
}

fn settings() -> Result<Settings> {
    Settings::from_env().map_err(Error::Failed)
}

impl fmt::Debug for Communicator {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Communicator(rank {} of {})", self.rank, self.ranks)
    }
}
