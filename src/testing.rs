//! Jobs whose ranks are threads of the test, each with a context and a segment of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, Barrier, Mutex};
use std::task::{self, Poll, Waker};

use tiercoll_algorithms::Location;

use crate::executor::Executor;
use crate::transport::Channel;
use crate::*;

/// One rank of a test's job.
pub struct Process<'a> {
    pub context: Arc<Context>,
    pub rank: usize,
    /// How many exchanges its bootstrap has made.
    pub exchanges: Cell<usize>,
    mail: &'a [Mutex<Vec<u8>>],
    barrier: &'a Barrier,
}

/// Runs `each` on `ranks` threads of one node under `rules`, and gives their results.
pub fn job<T: Send>(ranks: usize, rules: &str, each: impl Fn(&Process) -> T + Sync) -> Vec<T> {
    let settings = Settings { rules: rules::parse(rules).unwrap(), ..Settings::default() };
    job_on(&vec![0; ranks], |_| settings.clone(), each)
}

/// Like [`job`], with each rank on its one of `hosts` and under its own settings.
pub fn job_on<T: Send>(
    hosts: &[u64],
    settings: impl Fn(usize) -> Settings + Sync,
    each: impl Fn(&Process) -> T + Sync,
) -> Vec<T> {
    let ranks = hosts.len();
    let (mail, barrier) = (&(0..ranks).map(|_| Mutex::default()).collect::<Vec<_>>(), &Barrier::new(ranks));
    let run = &|rank: usize| {
        let location =
            Location { switch: 0, host: hosts[rank], numa: rank as u32 % 2, cache: rank as u32 % 4 };
        let process = Process {
            context: Context::at(location, settings(rank), None),
            rank,
            exchanges: 0.into(),
            mail,
            barrier,
        };
        // The other ranks would wait for this one for ever.
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| each(&process)));
        result.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map_or("", String::as_str);
            let _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                format!("rank {rank}: {message}\n").as_bytes(),
            );
            std::process::exit(101)
        })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|rank| scope.spawn(move || run(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

impl Process<'_> {
    pub fn team(&self) -> Team {
        Team::join(&self.context, self).unwrap()
    }

    /// A barrier that does not involve the engine.
    pub fn meet(&self) {
        self.barrier.wait();
    }
}

impl Bootstrap for Process<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.mail.len()
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> std::result::Result<(), Reason> {
        self.exchanges.set(self.exchanges.get() + 1);
        *self.mail[self.rank].lock().unwrap() = mine.to_vec();
        self.meet();
        all.chunks_mut(mine.len())
            .zip(self.mail)
            .for_each(|(to, from)| to.copy_from_slice(&from.lock().unwrap()));
        self.meet();
        Ok(())
    }

    fn channel(&self) -> std::result::Result<Box<dyn Channel>, Reason> {
        Err("the test has no host")
    }
}

pub fn span(words: &mut [u64]) -> Span {
    Span::new(words.as_mut_ptr() as usize, size_of_val(words))
}

fn sum() -> Reduction<'static> {
    Reduction::predefined(Element::U64, Op::Sum).unwrap()
}

/// Makes a blocking call, which sums words if it reduces, on buffers that the test keeps meanwhile.
pub fn run(team: &Team, call: &Call) -> Result {
    let reduction = if call.collective.reduces() { sum() } else { Reduction::None };
    // SAFETY: tests pass valid calls, from the one thread that uses the team.
    unsafe { team.run(team.plan(&Query::new(call, &reduction)).unwrap(), call, reduction) }
}

/// Sums `words` over the team, in place.
pub fn allreduce(team: &Team, words: &mut [u64]) -> Result {
    let buffer = span(words);
    run(team, &Call::new(Collective::Allreduce, 0, 8, buffer, buffer))
}

/// Runs `suite` as one call of `team`.
pub fn conform(team: &Team, suite: impl AsyncFnOnce(&Executor) -> Result) -> Result {
    let executor = team.executor();
    executor.board.enter(executor.signature);
    let mut future = pin!(suite(&executor));
    team.context().wait_until(|| future.as_mut().poll(&mut task::Context::from_waker(Waker::noop())))?;
    executor.board.leave();
    Ok(())
}

/// A non-blocking sum in place.
pub struct Sum {
    words: Mutex<Vec<u64>>,
    result: Mutex<Option<Result>>,
}

impl Sum {
    pub fn new(words: Vec<u64>) -> Arc<Self> {
        Arc::new(Self { words: words.into(), result: None.into() })
    }

    pub fn start(self: &Arc<Self>, team: &Team) {
        // SAFETY: the operation owns its buffer, and one thread uses the team.
        unsafe { team.start(team.plan(&Query::new(&self.call(), &sum())).unwrap(), self) }
    }

    /// The value that all the words have once it has completed.
    pub fn wait(&self, context: &Context) -> u64 {
        context.wait_until(|| self.result.lock().unwrap().take().map_or(Poll::Pending, Poll::Ready)).unwrap();
        let words = self.words.lock().unwrap();
        assert!(words.iter().all(|&word| word == words[0]));
        words[0]
    }
}

impl Operation for Sum {
    fn call(&self) -> Call<'_> {
        let buffer = span(&mut self.words.lock().unwrap());
        Call::new(Collective::Allreduce, 0, 8, buffer, buffer)
    }

    fn reduction(&self) -> Reduction<'_> {
        sum()
    }

    fn complete(&self, result: Result) {
        *self.result.lock().unwrap() = Some(result);
    }
}

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// How many allocations this thread has made.
pub fn allocations() -> usize {
    ALLOCATIONS.get()
}
