//! A process's end of a transport: tagged messages to and from any other process, from any thread.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use tiercoll_algorithms::{Signature, Span};

use super::address::{Address, Identity, Secret};
use super::matching::Failure;
use super::obstacle::Refusal;
use super::wires::Wires;
use super::{Carried, Counters, Ticket};
use crate::Settings;

/// How often the attendant looks at a network that nothing calls it to. Time limits count its ticks, so that
/// they stand still while the job is suspended.
const TICK: Duration = Duration::from_millis(100);

mod server;

/// `time` in ticks.
pub(super) fn ticks(time: Duration) -> u64 {
    time.div_duration_f64(TICK).ceil() as u64
}

/// How long a peer's host may be silent. The kernel's timers set the bounds, and 0 asks for the longest.
pub(super) fn peer_timeout(settings: &Settings) -> Duration {
    let (shortest, longest) = (Duration::from_secs(1), Duration::from_secs(18 * 3600));
    if settings.peer_timeout.is_zero() { longest } else { settings.peer_timeout.clamp(shortest, longest) }
}

/// Sleeps until `descriptor` is readable, or for `time`.
fn sleep_on(descriptor: &OwnedFd, time: Duration) {
    let _ = poll(&mut [PollFd::new(descriptor, PollFlags::IN)], time.try_into().ok().as_ref());
}

struct Shared {
    wires: Mutex<Wires>,
    /// Whether a transfer is under way.
    busy: AtomicBool,
    /// Whether a test has advanced the wires since the last call for progress.
    driven: AtomicBool,
    /// Whether a buffer has gone by socket since somebody last asked.
    detour: AtomicBool,
    stopping: AtomicBool,
    /// The process that it belongs to. A forked child must leave it alone.
    process: u32,
    timeout: Duration,
}

/// One listening end, with its connections.
///
/// Messages from one end to another under one tag match receives in the order that both were started.
/// Tags do not hold each other up. A thread, the attendant, answers callers and watches peers while the
/// program computes.
pub struct Network {
    shared: Arc<Shared>,
    attendant: Mutex<Option<JoinHandle<()>>>,
    poller: Arc<OwnedFd>,
    name: &'static str,
    invitation: Address,
}

impl Network {
    /// Listens for TCP connections from those who know `secret`.
    pub fn tcp(settings: &Settings, secret: Secret) -> Result<Self, Refusal> {
        Self::start("tcp", Wires::tcp(settings, secret)?, settings)
    }

    /// Like [`tcp`](Self::tcp), but its messages go over RDMA. Its peers must be of this kind too.
    pub fn verbs(settings: &Settings, secret: Secret) -> Result<Self, Refusal> {
        Self::start("verbs", Wires::verbs(settings, secret)?, settings)
    }

    fn start(name: &'static str, wires: Wires, settings: &Settings) -> Result<Self, Refusal> {
        let (door, poller) = (&wires.sockets.door, wires.sockets.poller.clone());
        let (mut invitation, bell) = (door.address, door.bell.clone());
        invitation.secret = door.secret;
        let shared = Arc::new(Shared {
            wires: Mutex::new(wires),
            busy: false.into(),
            driven: false.into(),
            detour: false.into(),
            stopping: false.into(),
            process: std::process::id(),
            timeout: peer_timeout(settings),
        });
        let attended = shared.clone();
        let attendant =
            thread::Builder::new().name(format!("tiercoll-{name}")).spawn(move || attended.attend(&bell))?;
        drain_at_exit(&shared);
        Ok(Self { shared, attendant: Mutex::new(Some(attendant)), poller, name, invitation })
    }

    /// The transport's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Where it listens, for ends that have the same secret.
    pub fn address(&self) -> Address {
        let mut address = self.invitation;
        address.secret = Secret::default();
        address
    }

    /// Where it listens, with its secret.
    pub fn invitation(&self) -> Address {
        self.invitation
    }

    /// What it has done so far.
    pub fn counters(&self) -> Counters {
        self.shared.lock().counters()
    }

    pub(super) fn wires(&self) -> MutexGuard<'_, Wires> {
        self.shared.lock()
    }

    /// From now on, a peer's first message under a tag opens that tag, unless it has been closed.
    pub fn open_tags_on_arrival(&self) {
        self.shared.lock().matching.closed.get_or_insert_default();
    }

    /// Starts to take messages under `tag`, which must come before any peer uses it. If the tag is abandoned,
    /// here or elsewhere, `relays` are told so. Opening it again only replaces them.
    pub fn open(&self, tag: u64, relays: Vec<Address>) {
        self.shared.lock().matching.open(tag, relays);
    }

    /// Starts to send `from`. It is done when `peer` can get it with no further call by this process.
    ///
    /// # Safety
    /// `from` stays readable and unchanged until the transfer has ended or its tag is abandoned or closed.
    pub unsafe fn send(
        &self,
        peer: &Address,
        tag: u64,
        signature: Signature,
        from: Span,
    ) -> Result<Ticket, Failure> {
        self.begin(peer, |wires| {
            // SAFETY: the caller's promise.
            unsafe { wires.write_ahead(peer.identity, tag, signature, from) };
            wires.matching.send(peer.identity, tag, signature, from)
        })
    }

    /// Starts to receive the next message from `peer`. It connects too, so that it learns if `peer` is dead.
    ///
    /// # Safety
    /// `to` stays writable and otherwise untouched for as long.
    pub unsafe fn receive(&self, peer: &Address, tag: u64, to: Span) -> Result<Ticket, Failure> {
        self.begin(peer, |wires| wires.matching.receive(peer.identity, tag, to))
    }

    #[inline(always)]
    fn begin(
        &self,
        peer: &Address,
        begin: impl FnOnce(&mut Wires) -> Result<Ticket, Failure>,
    ) -> Result<Ticket, Failure> {
        let mut wires = self.shared.lock();
        let ticket = begin(&mut wires)?;
        wires.reach(peer);
        wires.settle();
        self.shared.busy.store(true, Relaxed);
        Ok(ticket)
    }

    /// Advances all transfers, and gives this one's outcome if it has ended.
    pub fn test(&self, ticket: Ticket) -> Poll<Result<Carried, Failure>> {
        let mut wires = self.shared.lock();
        if let Some(peer) = wires.matching.awaited(ticket) {
            wires.advance(Some(peer));
            self.shared.driven.store(true, Relaxed);
        }
        let outcome = wires.matching.collect(ticket);
        if wires.take_detour() {
            self.shared.detour.store(true, Relaxed);
        }
        self.shared.busy.store(wires.matching.has_transfers(), Relaxed);
        outcome
    }

    /// Whether a long message has had to go by socket instead of RDMA, since this last said so.
    pub(super) fn take_detour(&self) -> bool {
        self.shared.detour.load(Relaxed) && self.shared.detour.swap(false, Relaxed)
    }

    /// Advances all transfers, unless there are none or somebody else is seeing to it.
    #[inline]
    pub fn progress(&self) {
        let shared = &*self.shared;
        if shared.busy.load(Relaxed)
            && !shared.driven.swap(false, Relaxed)
            && let Ok(mut wires) = shared.wires.try_lock()
        {
            wires.advance(None);
            shared.busy.store(wires.matching.has_transfers(), Relaxed);
        }
    }

    /// A sender whose next message under `tag` has no receive yet, and the message's length. This is how a
    /// server finds its clients. The address is good for this network only.
    pub fn probe(&self, tag: u64) -> Result<Option<(Address, usize)>, Failure> {
        let mut wires = self.shared.lock();
        wires.advance(None);
        Ok(wires.matching.probe(tag)?.map(|(peer, len)| (Address::new(peer, &[]), len)))
    }

    /// Sleeps until a socket needs attention, or for `time`. For waits that may be long.
    pub fn pause(&self, time: Duration) {
        let mut wires = self.shared.lock();
        wires.sockets.watch_all();
        wires.settle();
        drop(wires);
        sleep_on(&self.poller, time);
    }

    /// Fails every transfer of `tag`, now and later, here and at its peers. On return none of its buffers is
    /// touched again.
    pub fn abandon(&self, tag: u64, why: &str) {
        let mut wires = self.shared.lock();
        wires.matching.abort(tag, why);
        wires.settle();
        while wires.matching.is_in_use(tag) {
            wires.advance(None);
            drop(wires);
            thread::sleep(TICK / 100);
            wires = self.shared.lock();
        }
    }

    /// Forgets `tag` and its tickets. If a transfer is still under way, it abandons the tag first.
    pub fn close(&self, tag: u64) {
        if self.shared.lock().matching.is_in_use(tag) {
            self.abandon(tag, "a rank left with messages under way");
        }
        let mut wires = self.shared.lock();
        wires.matching.close(tag);
        wires.settle();
    }

    /// Closes the connections to `peer` for good.
    pub fn disconnect(&self, peer: Identity) {
        let mut wires = self.shared.lock();
        wires.matching.disconnect(peer, "was disconnected".into());
        wires.settle();
    }

    /// Waits until the peers' hosts have what was sent, then stops listening. Dropping it does the same.
    pub fn shut_down(&self) {
        let Some(attendant) = self.attendant.lock().unwrap().take() else { return };
        if self.shared.process != std::process::id() {
            return std::mem::forget((attendant, self.shared.clone()));
        }
        self.shared.drain();
        self.shared.stopping.store(true, Relaxed);
        self.shared.lock().sockets.door.close();
        let _ = attendant.join();
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl Shared {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Wires> {
        self.wires.lock().unwrap()
    }

    fn attend(&self, bell: &OwnedFd) {
        let mut last = Instant::now();
        while !self.stopping.load(Relaxed) {
            sleep_on(bell, TICK.saturating_sub(last.elapsed()));
            let mut wires = self.lock();
            wires.advance_all();
            if last.elapsed() >= TICK {
                last = Instant::now();
                wires.tick();
            }
        }
    }

    /// A socket that is closed with unread input throws its unsent output away, and so does any queue pair.
    fn drain(&self) {
        let start = Instant::now();
        while start.elapsed() < self.timeout
            && self.wires.lock().is_ok_and(|mut wires| {
                wires.advance_all();
                !wires.is_drained()
            })
        {
            thread::sleep(TICK / 100);
        }
    }
}

/// Has `shared` drained if the process exits without dropping it.
fn drain_at_exit(shared: &Arc<Shared>) {
    static LIVE: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
    extern "C" fn drain_all() {
        // The lock may be held for ever in a forked child.
        let live = LIVE.try_lock().map(|live| live.clone()).unwrap_or_default();
        for shared in live.iter().filter_map(Weak::upgrade) {
            if shared.process == std::process::id() && !shared.stopping.load(Relaxed) {
                shared.drain();
            }
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler is ours, and the C library runs it before it unloads this library.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(drain_all) });
    let mut live = LIVE.lock().unwrap();
    live.retain(|shared| shared.strong_count() > 0);
    live.push(Arc::downgrade(shared));
}
