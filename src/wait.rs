//! The one wait loop, and its sense of whether ranks outnumber cores.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use crate::Context;

/// How often a wait looks at its flag before the loop gets a turn, when each rank has a core.
const SPINS: u32 = 96;
/// Rounds of the loop before it offers the core to others, when none seemed to want it.
const PATIENCE: u32 = 16;
/// In a crowd, the host is driven once in this many rounds: its progress call is slow, and may yield too.
const HOST_PERIOD: u32 = 16;
/// How many yields one verdict on crowding is drawn from.
const SAMPLE: u32 = 32;

/// Whether other threads want this process's cores.
///
/// It is observed rather than derived from the topology, which says nothing of other jobs, of threads, or of
/// ranks in other containers: a yield that switches threads is counted by the kernel.
#[derive(Default)]
pub struct Crowding(AtomicBool);

impl Crowding {
    /// How long a blocking call should spin on a flag.
    #[inline]
    pub fn spins(&self) -> u32 {
        if self.0.load(Relaxed) { 0 } else { SPINS }
    }

    fn yield_core(&self) {
        thread_local!(static SEEN: Cell<(u32, i64)> = const { Cell::new((0, 0)) });
        let (yields, mut switches) = SEEN.get();
        if yields == 0 {
            switches = involuntary_switches();
        }
        std::thread::yield_now();
        if yields + 1 == SAMPLE {
            self.0.store(involuntary_switches() - switches >= i64::from(SAMPLE / 4), Relaxed);
        }
        SEEN.set(((yields + 1) % SAMPLE, switches));
    }
}

fn involuntary_switches() -> i64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a whole `rusage`, which is valid as zeroes should the call fail.
    unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init().ru_nivcsw
    }
}

impl Context {
    /// Polls until ready, while driving all our requests and the host's, and yielding in a crowd.
    #[inline]
    pub fn wait_until<T>(&self, mut poll: impl FnMut() -> Poll<T>) -> T {
        let mut round = 0u32;
        loop {
            if let Poll::Ready(value) = poll() {
                return value;
            }
            round = round.wrapping_add(1);
            self.idle(round);
        }
    }

    #[inline(never)]
    fn idle(&self, round: u32) {
        let crowded = self.crowding.0.load(Relaxed);
        self.progress();
        if let Some(host) = self.host.as_ref().filter(|_| !crowded || round.is_multiple_of(HOST_PERIOD)) {
            host.progress();
        }
        // Counted across waits: a host that yields ends each wait in a few rounds, and a crowd would never be seen.
        thread_local!(static ROUNDS: Cell<u32> = const { Cell::new(0) });
        if crowded || ROUNDS.replace(ROUNDS.get().wrapping_add(1)) % PATIENCE == PATIENCE - 1 {
            self.crowding.yield_core();
        }
    }
}
