//! A communicator's calls, from their arguments to a team or back to the host.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tiercoll::transport::Channel;
use tiercoll::{Bootstrap, Collective, Query, Reason, Settings, Team};

use crate::link::{self, HostLink};
use crate::packing::Direction;
use crate::process::{context, separate_context};
use crate::request::{Completion, Draft, Job, Persistent, Request, give_up};
use crate::resolve::{Resolved, Resolver, Staging, Stop};
use crate::{Arguments, Handle, Result, host};

/// The info key that switches tiercoll off for one communicator.
pub const ENABLE_KEY: &CStr = c"tiercoll_enable";

/// How many finished non-blocking calls a communicator keeps for their memory.
const SPARE_JOBS: usize = 4;

/// What a value of [`ENABLE_KEY`] means, or `None` after saying that it means nothing.
pub fn enables(value: &CStr) -> Option<bool> {
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => {
            crate::say(format_args!(
                "ignoring the info key {ENABLE_KEY:?}: {value:?} is neither true nor false"
            ));
            None
        }
    }
}

/// The host's own allgather of bytes on the communicator. It gives an MPI error code.
pub type Allgather<'a> = &'a dyn Fn(&[u8], &mut [u8]) -> c_int;

/// What became of a call.
pub enum Outcome<T = ()> {
    /// tiercoll took it.
    Served(T),
    /// The plugin must pass it to the host, as all other ranks do.
    Host,
    /// It failed with this MPI error code, which no error handler has seen.
    Failed(c_int),
}

impl<T> Outcome<T> {
    /// Goes on with a call that was taken. `next` may fail with an MPI error code.
    #[inline(always)]
    pub fn and_then(self, next: impl FnOnce(T) -> Result<(), c_int>) -> Outcome {
        match self {
            Self::Served(value) => next(value).map_or_else(Outcome::Failed, Outcome::Served),
            Self::Host => Outcome::Host,
            Self::Failed(code) => Outcome::Failed(code),
        }
    }
}

/// tiercoll's side of an MPI communicator. Making and dropping one calls nothing of the host's.
pub struct Communicator {
    handle: Handle,
    enabled: AtomicBool,
    /// MPI orders the collective calls on a communicator, so only one thread at a time is here.
    state: UnsafeCell<State>,
}

// SAFETY: see `state`.
unsafe impl Sync for Communicator {}
// SAFETY: nothing in it belongs to a thread.
unsafe impl Send for Communicator {}

#[derive(Default)]
struct State {
    rank: usize,
    /// 0 until the first call, and for an intercommunicator.
    ranks: usize,
    /// `None` until set-up.
    team: Option<Result<Team, Reason>>,
    staging: Staging,
    jobs: Vec<Arc<Job>>,
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if let Some(Ok(team)) = self.state.get_mut().team.take() {
            team.shelve();
        }
    }
}

impl Communicator {
    /// The side of the communicator that has `handle`.
    pub fn new(handle: Handle) -> Self {
        Self { handle, enabled: true.into(), state: UnsafeCell::default() }
    }

    /// Follows the info key [`ENABLE_KEY`].
    pub fn set_enabled(&self, enabled: bool) {
        self.enabled.store(enabled, Relaxed);
    }

    /// Makes a blocking call.
    ///
    /// # Safety
    /// The arguments are what MPI demands of a program, or null or out of range. No other thread is making a
    /// collective call on the communicator.
    #[inline(always)]
    pub unsafe fn run(&self, arguments: &Arguments, allgather: Allgather) -> Outcome {
        let mut bytes = 0;
        // SAFETY: the caller's promises.
        let state = unsafe { &mut *self.state.get() };
        // SAFETY: as above.
        let result = unsafe { self.try_run(state, arguments, allgather, &mut bytes) };
        if !state.staging.is_plain() {
            state.staging.clear();
        }
        result.map_or_else(|stop| conclude(stop, arguments.collective, bytes), Outcome::Served)
    }

    /// The body of [`run`](Self::run). It sets `bytes` for the report as soon as it knows the call's size.
    #[inline(always)]
    unsafe fn try_run(
        &self,
        state: &mut State,
        arguments: &Arguments,
        allgather: Allgather,
        bytes: &mut usize,
    ) -> Result<(), Stop> {
        let place = self.admit(state, true)?;
        // SAFETY: the caller's promises.
        unsafe {
            let resolved = self.resolver(place, &mut state.staging, true).resolve(arguments)?;
            *bytes = resolved.bytes;
            if resolved.is_empty() {
                return Ok(());
            }
            let (team, staging) = (self.team(&mut state.team, place, allgather)?, &state.staging);
            let (call, reduction) = (resolved.call(staging), resolved.reduction(staging));
            let plan = team.plan(&Query::new(&call, &reduction))?;
            staging.convert(Direction::Pack, self.handle).map_err(|error| give_up(team, error))?;
            team.run(plan, &call, reduction)?;
            staging.convert(Direction::Unpack, self.handle)?;
        }
        Ok(())
    }

    /// Readies a non-blocking call, which the plugin then starts with its own request.
    ///
    /// # Safety
    /// As for [`run`](Self::run), until the result is started.
    #[inline]
    pub unsafe fn prepare(&self, arguments: &Arguments, completion: Completion) -> Outcome<Request<'_>> {
        // Such a call is resolved only to count its bytes.
        if host().unhooked.is_some() && !context().report.is_on() {
            return Outcome::Host;
        }
        let mut bytes = 0;
        // SAFETY: the caller's promises.
        let result = unsafe { self.try_prepare(arguments, completion, &mut bytes) };
        result.map_or_else(|stop| conclude(stop, arguments.collective, bytes), Outcome::Served)
    }

    unsafe fn try_prepare(
        &self,
        arguments: &Arguments,
        completion: Completion,
        bytes: &mut usize,
    ) -> Result<Request<'_>, Stop> {
        // SAFETY: the caller's promises.
        let state = unsafe { &mut *self.state.get() };
        let (place, mut job) = (self.admit(state, false)?, Draft::from_spares(&mut state.jobs));
        // SAFETY: as above.
        let Some(resolved) = unsafe { self.fill(&mut job, place, arguments, bytes) }? else {
            return Ok(Request { work: None, completion, spares: None });
        };
        // Set-up would wait for the other ranks, which a non-blocking call may not do.
        if state.team.is_none() && state.ranks > 1 {
            return Err("a non-blocking call came before the communicator's first blocking one".into());
        }
        let team = self.team(&mut state.team, place, &|_, _| unreachable!("one rank exchanges nothing"))?;
        let plan = job.plan(resolved, team)?;
        let job = job.finish(self.handle, resolved, completion, false);
        let spares = Some(&mut state.jobs).filter(|jobs| jobs.len() < SPARE_JOBS);
        Ok(Request { work: Some((team, plan, job)), completion, spares })
    }

    /// Makes a persistent request. It gets a team of its own, since ranks may start such requests in different
    /// orders. MPI defines initialisation as non-local and ordered like any collective, so it may block.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn persist(
        &self,
        arguments: &Arguments,
        allgather: Allgather,
        completion: Completion,
    ) -> Outcome<Persistent> {
        let mut bytes = 0;
        let mut work = || -> Result<_, Stop> {
            // SAFETY: the caller's promises.
            let state = unsafe { &mut *self.state.get() };
            let (place, mut job) = (self.admit(state, true)?, Draft::default());
            // SAFETY: as above.
            let Some(resolved) = unsafe { self.fill(&mut job, place, arguments, &mut bytes) }? else {
                return Ok(None);
            };
            // Asking the communicator's own team first spares a set-up for a call that the rules leave out.
            job.plan(resolved, self.team(&mut state.team, place, allgather)?)?;
            let team = self.join(place, allgather)?;
            let plan = job.plan(resolved, &team)?;
            Ok(Some((team, plan, job.finish(self.handle, resolved, completion, true))))
        };
        match work() {
            Ok(work) => Outcome::Served(Persistent { work, completion }),
            Err(stop) => conclude(stop, arguments.collective, bytes),
        }
    }

    /// Resolves a call that does not block into `job`, and sets `bytes`. `None` if there is nothing to do.
    unsafe fn fill(
        &self,
        job: &mut Draft,
        place: (usize, usize),
        arguments: &Arguments,
        bytes: &mut usize,
    ) -> Result<Option<Resolved>, Stop> {
        // SAFETY: the caller's promise.
        let resolved = unsafe { self.resolver(place, job.staging(), false).resolve(arguments) }?;
        *bytes = resolved.bytes;
        host().unhooked.map_or(Ok(Some(resolved).filter(|it| !it.is_empty())), |reason| Err(reason.into()))
    }

    #[inline(always)]
    fn resolver<'a>(
        &self,
        (rank, ranks): (usize, usize),
        staging: &'a mut Staging,
        blocks: bool,
    ) -> Resolver<'a> {
        Resolver { host: host(), communicator: self.handle, rank, ranks, staging, blocks }
    }

    /// Checks that the communicator is one to serve, and gives this process's rank and the number of ranks.
    #[inline(always)]
    fn admit(&self, state: &mut State, may_wait: bool) -> Result<(usize, usize), Reason> {
        if !self.enabled.load(Relaxed) {
            return Err("switched off by the info key tiercoll_enable");
        }
        if state.team.is_none() {
            if state.ranks == 0 {
                self.introduce(state)?;
            }
            // It takes the loader's lock, and any other call goes to the host.
            if may_wait || state.ranks == 1 {
                crate::packing::look_for_gpu();
            }
        }
        Ok((state.rank, state.ranks))
    }

    #[cold]
    fn introduce(&self, state: &mut State) -> Result<(), Reason> {
        let (mpi, [mut inter, mut rank, mut ranks]) = (&host().mpi, [0; 3]);
        // SAFETY: the communicator is alive, and the pointers are to `int`s.
        unsafe {
            if (mpi.Comm_test_inter)(self.handle, &mut inter) != 0 || inter != 0 {
                return Err("the communicator is an intercommunicator");
            }
            (mpi.Comm_rank)(self.handle, &mut rank);
            (mpi.Comm_size)(self.handle, &mut ranks);
        }
        (state.rank, state.ranks) = (rank as usize, ranks as usize);
        Ok(())
    }

    /// The communicator's team, which the first call that asks sets up.
    #[inline(always)]
    fn team<'a>(
        &self,
        team: &'a mut Option<Result<Team, Reason>>,
        place: (usize, usize),
        allgather: Allgather,
    ) -> Result<&'a Team, Reason> {
        team.get_or_insert_with(|| self.join(place, allgather)).as_ref().map_err(|reason| *reason)
    }

    #[cold]
    fn join(&self, (rank, ranks): (usize, usize), allgather: Allgather) -> Result<Team, Reason> {
        if ranks > 1 && crate::jobs::are_several(self.handle, ranks) {
            return Err("the communicator has processes of another job, which may not have loaded tiercoll");
        }
        link::free_retired();
        Team::join(context(), &Members { communicator: self.handle, rank, ranks, allgather })
    }
}

#[cold]
fn conclude<T>(stop: Stop, collective: Collective, bytes: usize) -> Outcome<T> {
    match stop {
        Stop::Host(reason) => {
            context().report.left_to_host(collective, reason, bytes);
            Outcome::Host
        }
        Stop::Failed(error) => Outcome::Failed(host().error_code(&error)),
    }
}

/// A team of the world's `ranks` in an engine of its own, as `tiercoll bench` and `tune` use it. Collective.
pub fn join_world(
    settings: Settings,
    rank: usize,
    ranks: usize,
    allgather: Allgather,
) -> Result<Team, Reason> {
    Team::join(&separate_context(settings), &Members { communicator: host().world, rank, ranks, allgather })
}

/// A communicator's ranks, while they set a team up.
struct Members<'a> {
    communicator: Handle,
    rank: usize,
    ranks: usize,
    allgather: Allgather<'a>,
}

impl Bootstrap for Members<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> Result<(), Reason> {
        if (self.allgather)(mine, all) == 0 {
            Ok(())
        } else {
            Err("the host's allgather failed during set-up")
        }
    }

    fn channel(&self) -> Result<Box<dyn Channel>, Reason> {
        Ok(Box::new(HostLink::open(self.communicator, self)?))
    }
}
