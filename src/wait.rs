//! The one wait loop, and its sense of whether ranks outnumber cores.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::Context;

/// How often a wait looks at its flag before the loop gets a turn, when each rank has a core.
const SPINS: u32 = 96;
/// How long one wait lasts before it offers the core although there seems to be no crowd.
const PATIENCE: Duration = Duration::from_micros(100);
/// A wait looks at the clock once in this many rounds.
const CLOCK_PERIOD: u64 = 16;
/// In a crowd, the host is driven this often: its progress call is slow. A count of rounds would not do, as one
/// takes anything from a microsecond to another rank's whole turn.
const HOST_PERIOD: Duration = Duration::from_micros(150);
/// How many rounds one verdict on crowding is drawn from.
const SAMPLE: u32 = 32;
/// How long a crowd is believed in before spinning is tried again.
const TERM: Duration = Duration::from_millis(100);

/// Whether this process's waits end sooner if it gives its core away.
///
/// It is observed rather than derived from the topology, which says nothing of other jobs, of threads, or of
/// ranks in other containers: the kernel counts each yield that switches threads. Yielding to an unrelated
/// process only makes a short wait long, so a crowd is believed in once spinning has failed, and only for a term.
pub struct Crowding {
    is_crowded: AtomicBool,
    /// Whether the host yields in its own waits. That settles it, and better than a count can: the scheduler
    /// ignores many yields even in a crowd.
    host_yields: bool,
}

impl Crowding {
    pub fn new(host_yields: bool) -> Self {
        Self { is_crowded: host_yields.into(), host_yields }
    }

    /// How long a blocking call should spin on a flag.
    #[inline]
    pub fn spins(&self) -> u32 {
        if self.is_crowded.load(Relaxed) { 0 } else { SPINS }
    }

    /// Ends round `round` of a wait, where the host has not settled the matter.
    fn pass(&self, crowded: bool, round: u64) {
        thread_local! {
            /// The rounds of the current sample, across waits, and the count of switches at its start.
            static SEEN: Cell<(u32, i64)> = const { Cell::new((0, 0)) };
            /// When the crowd was seen, or else when the current wait first looked at the clock.
            static SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
        }
        let outlasts = |time: Duration| SINCE.get().is_none_or(|since| since.elapsed() >= time);
        let mut verdict = crowded;
        if crowded {
            std::thread::yield_now();
        } else if round == CLOCK_PERIOD {
            SINCE.set(Some(Instant::now()));
        } else if round.is_multiple_of(CLOCK_PERIOD) && outlasts(PATIENCE) {
            let before = involuntary_switches();
            std::thread::yield_now();
            verdict = involuntary_switches() > before;
        }

        // A host that yields without having said so shows a crowd here too.
        let (rounds, before) = SEEN.get();
        if rounds < SAMPLE && verdict == crowded {
            return SEEN.set((rounds + 1, before));
        }
        let switches = involuntary_switches();
        SEEN.set((0, switches));
        if verdict == crowded {
            verdict = switches - before >= i64::from(SAMPLE / 4) && !(crowded && outlasts(TERM));
        }
        if verdict != crowded {
            SINCE.set(Some(Instant::now()));
            self.is_crowded.store(verdict, Relaxed);
        }
    }
}

fn is_hosts_turn() -> bool {
    thread_local!(static NEXT: Cell<Option<Instant>> = const { Cell::new(None) });
    let now = Instant::now();
    let is_due = NEXT.get().is_none_or(|next| now >= next);
    if is_due {
        NEXT.set(Some(now + HOST_PERIOD));
    }
    is_due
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
        let mut round = 0;
        loop {
            if let Poll::Ready(value) = poll() {
                return value;
            }
            round += 1;
            self.idle(round);
        }
    }

    #[inline(never)]
    fn idle(&self, round: u64) {
        let crowded = self.crowding.is_crowded.load(Relaxed);
        self.progress();
        if let Some(host) = self.host.as_ref().filter(|_| !crowded || round > 1 && is_hosts_turn()) {
            host.progress();
        }
        if !self.crowding.host_yields {
            self.crowding.pass(crowded, round);
        } else if !self.host.as_ref().is_some_and(|host| host.was_polled()) {
            // After two yields in a row, a message would wait for a second turn of every other rank.
            std::thread::yield_now();
        }
    }
}
