//! Opening a group. The leaders agree after every step, so all get the same answer whichever of them is refused.

use std::ffi::{CString, c_int};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tiercoll_algorithms::Span;
use tiercoll_kernels::{Element, Op};

use super::abi::{self, Capabilities, Config, GroupSpec, Handle, InitSpec, Library};
use super::calls::{BUFFER, CHUNK, Step};
use super::meeting::{self, Allgather, Meeting};
use super::{Abilities, Refusal, Switches};

/// How long a trial waits for a streaming tree's lock, and for its result.
const LOCK_PATIENCE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(30);

/// What one leader brings to a group.
pub struct Options {
    /// The library's file or name.
    pub library: PathBuf,
    /// Its adapters and ports, as in `mlx5_0:1`. If empty, the library chooses.
    pub devices: String,
    /// A number that the leaders share, and no other group.
    pub job: u64,
    /// This leader's place.
    pub host: usize,
    /// The number of leaders.
    pub hosts: usize,
}

/// Polls on this thread.
fn wait<T>(mut poll: impl FnMut() -> Poll<T>) -> T {
    loop {
        match poll() {
            Poll::Ready(value) => return value,
            Poll::Pending => std::thread::yield_now(),
        }
    }
}

impl Switches {
    /// Opens a group. All its leaders call it, and it blocks.
    ///
    /// # Safety
    /// The library that `options` names has the interface of `libsharp_coll`.
    pub unsafe fn open(options: Options, allgather: Allgather) -> Result<Self, Refusal> {
        let meeting = Arc::new(Meeting::new(options.host, allgather));
        // SAFETY: the caller's promise.
        let library = unsafe { Library::load(&options.library) };
        let library = library.inspect_err(|error| tracing::info!(?error, "cannot load libsharp_coll")).ok();
        let everywhere = meeting.words(library.is_some().into()).is_some_and(|all| !all.contains(&0));
        let mut memory = vec![0u64; BUFFER / size_of::<u64>()];
        let mut switches = Self {
            library: library.filter(|_| everywhere).ok_or(Refusal::Library)?,
            meeting,
            devices: CString::new(options.devices).unwrap_or_default(),
            context: null_mut(),
            group: null_mut(),
            registration: null_mut(),
            buffer: Span::new(memory.as_mut_ptr() as usize, BUFFER),
            memory,
            hosts: options.hosts,
            abilities: Abilities(0),
            outstanding: 0.into(),
        };
        switches.join(options.job)?;
        switches.try_calls()?;
        switches.meeting.end();
        Ok(switches)
    }

    /// Succeeds if no leader's `status` is an error.
    fn agree(&self, status: c_int, otherwise: Refusal) -> Result<(), Refusal> {
        let Some(status) = self.meeting.statuses(status).into_iter().find(|&status| status < 0) else {
            return Ok(());
        };
        tracing::info!(status = self.describe(status), ?otherwise, "libsharp_coll refused a leader");
        // No group, no quota, no tree, no lock and no resource.
        Err(if [-4, -7, -13, -18, -19, -20].contains(&status) { Refusal::Quota } else { otherwise })
    }

    fn join(&mut self, job: u64) -> Result<(), Refusal> {
        let (rank, size) = (self.meeting.place as c_int, self.hosts as c_int);
        let (context, defaults) = (Arc::as_ptr(&self.meeting) as Handle, self.library.config);
        let config = Config {
            devices: if self.devices.is_empty() { defaults.devices } else { self.devices.as_ptr() },
            flags: defaults.flags | abi::HIDE_ERRORS | abi::ALLOCATE_GROUPS_AT_ONCE,
            ..defaults
        };
        let mut spec = InitSpec {
            job,
            rank,
            size,
            progress: None,
            channel: 0,
            config,
            bcast: meeting::bcast,
            barrier: meeting::barrier,
            gather: meeting::gather,
            local_rank: 0,
            threads: 1,
            context,
            reserved: [0; 4],
        };
        let mut group = GroupSpec { rank, size, context, world_ranks: null(), reserved: [0; 2] };
        let mut found = Capabilities::default();
        // A call that fails may leave anything in its handle.
        let make = |handle: &mut Handle, call: &mut dyn FnMut(*mut Handle) -> c_int| {
            let status = call(handle);
            *handle = if status < 0 { null_mut() } else { *handle };
            status
        };

        // SAFETY: the records are whole, what they point to lives as long as `self`, and each call comes only after
        // the one that made its handle has succeeded.
        unsafe {
            let library = &self.library;
            let status = make(&mut self.context, &mut |made| (library.init)(&mut spec, made));
            self.agree(status, Refusal::Job)?;
            self.agree((library.capabilities)(self.context, &mut found), Refusal::Job)?;
            let status =
                make(&mut self.group, &mut |made| (library.open_group)(self.context, &mut group, made));
            self.agree(status, Refusal::Job)?;
            let buffer = self.buffer.address() as *mut u8;
            let status = make(&mut self.registration, &mut |made| {
                (library.register)(self.context, buffer, BUFFER, made)
            });
            self.agree(status, Refusal::Registration).map_err(|_| Refusal::Registration)?;
        }
        let Capabilities { transactions, payload, groups, features, .. } = found;
        tracing::debug!(transactions, payload, groups, features, "the quota of a job on the switches");

        let streams = features & abi::STREAMING_TREE != 0;
        let bytes = abi::datatype(Element::I8).is_some_and(|number| found.datatypes >> number & 1 == 1);
        let mine = (found.datatypes & 0xffff) << Abilities::DATATYPES
            | (found.operations & 0xffff) << Abilities::OPERATIONS
            | (u64::from(streams) * Abilities::STREAMING)
            | (u64::from(self.library.bcast.is_some()) * Abilities::BCAST)
            | (u64::from(streams && bytes && self.library.allgather.is_some()) * Abilities::ALLGATHER);
        let all = self.meeting.words(mine).ok_or(Refusal::Job)?;
        self.abilities = Abilities(all.into_iter().fold(mine, |all, next| all & next));
        Ok(())
    }

    /// Makes each kind of call, small and large, and strikes out what all leaders are refused.
    fn try_calls(&mut self) -> Result<(), Refusal> {
        let sum = Step::Allreduce(Element::U64, Op::Sum);
        let slice = CHUNK / self.hosts / size_of::<u64>() * size_of::<u64>();
        for (ability, step, len) in [
            (0, Step::Barrier, 0),
            (0, sum, 8),
            (Abilities::STREAMING, sum, CHUNK),
            (Abilities::BCAST, Step::Bcast(0), 8),
            (Abilities::BCAST, Step::Bcast(0), CHUNK),
            (Abilities::STREAMING | Abilities::ALLGATHER, Step::Allgather, 8),
            (Abilities::STREAMING | Abilities::ALLGATHER, Step::Allgather, slice),
        ] {
            if self.abilities.has(ability) && !self.try_call(step, len)? {
                // The highest bit is the one on trial, and the others are what it needs.
                self.abilities.0 &= !(1 << ability.checked_ilog2().ok_or(Refusal::Trial)?);
            }
        }
        if !self.abilities.streams() {
            self.abilities.0 &= !Abilities::ALLGATHER;
        }
        Ok(())
    }

    /// Whether a call is taken. If only some leaders' is, or its result is wrong, the group is of no use.
    fn try_call(&self, step: Step, len: usize) -> Result<bool, Refusal> {
        let ((from, to), hosts) = (self.slots(step, 0, len), self.hosts as u64);
        // SAFETY: the slots are whole words of the buffer, and the library has no request on it at either use.
        let words = |span: Span| unsafe {
            std::slice::from_raw_parts_mut(span.address() as *mut u64, span.len() / 8)
        };
        words(from).fill(self.meeting.place as u64 + 1);

        let mut since = None;
        let posted = wait(|| self.poll_post(step, (from, to), LOCK_PATIENCE, &mut since));
        let statuses = self.meeting.statuses(posted.err().unwrap_or(0));
        if statuses.iter().all(|&status| status < 0) {
            tracing::info!(status = self.describe(statuses[0]), len, "libsharp_coll refused a trial call");
            return Ok(false);
        }
        let request =
            posted.ok().filter(|_| statuses.iter().all(|&status| status == 0)).ok_or(Refusal::Trial)?;

        let start = Instant::now();
        let ended = wait(|| match self.has_ended(request) {
            false if start.elapsed() < PATIENCE => Poll::Pending,
            ended => Poll::Ready(ended),
        });
        let expected = |index: usize| match step {
            Step::Allgather => (index * 8 / len) as u64 + 1,
            Step::Bcast(root) => root as u64 + 1,
            _ => hosts * (hosts + 1) / 2,
        };
        let right = ended && words(to).iter().enumerate().all(|(index, &word)| word == expected(index));
        self.agree(if right { 0 } else { -1 }, Refusal::Trial).map(|()| true)
    }
}
