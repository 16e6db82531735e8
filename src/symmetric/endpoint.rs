//! A process's one-sided traffic over one network, and how an origin sends it.
//!
//! An operation is a [`Request`], with a short payload behind it or a long one in a message of its own. The target
//! takes each origin's requests in order and ends one before the next, which is all that a fence needs. The tags
//! belong to the process, so a target answers for as long as it lives, whatever it has freed.

use std::sync::{Arc, Mutex};
use std::task::Poll;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::server::Server;
use super::{Heap, Update, vigil};
use crate::team::Roster;
use crate::transport::{Address, Carried, Failure, Identity, LOBBY, Network, Ticket, relays};
use crate::{Context, Signature, Span};

pub const REQUESTS: u64 = LOBBY - 1;
pub const PAYLOADS: u64 = LOBBY - 2;
pub const REPLIES: u64 = LOBBY - 3;
/// Carries nothing. Abandoning it tells the whole job that a rank has died.
pub const ALARM: u64 = LOBBY - 4;

/// The longest payload that travels with its request.
pub const INLINE: usize = 4096;

/// The values of [`Request::action`]. A put that has no allocation only signals, and such a get only is answered.
pub const PUT: u32 = 0;
pub const GET: u32 = 1;
pub const FAREWELL: u32 = 2;

/// What an origin asks of a target.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    pub action: u32,
    /// Whether the signal is added to rather than set.
    pub adds: u32,
    pub allocation: u64,
    pub offset: u64,
    pub len: u64,
    /// The allocation of the signal, or 0 for none.
    pub signals: u64,
    pub signal: u64,
    pub value: u64,
}

impl Request {
    pub fn signalling(self, signals: u64, offset: usize, update: Update) -> Self {
        let (adds, value) = match update {
            Update::Set(value) => (0, value),
            Update::Add(value) => (1, value),
        };
        Self { signals, signal: offset as u64, adds, value, ..self }
    }

    pub fn update(&self) -> Update {
        if self.adds == 0 { Update::Set(self.value) } else { Update::Add(self.value) }
    }
}

/// Why a target did not do as asked, by the number in its reply's signature; 0 is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Freed = 1,
    Invalid = 2,
}

/// A rank on another node.
#[derive(Clone, Copy)]
pub struct Target {
    pub address: Address,
    /// Its number in the job.
    pub number: usize,
}

impl Target {
    pub fn explain(&self, failure: Failure) -> String {
        failure.among(&[self.address], |_| self.number)
    }

    /// What its `reply` says of the request, and of the puts before it.
    fn verdict(&self, reply: Carried) -> Result<(), String> {
        let what = match reply.signature.call {
            0 => return Ok(()),
            code if code == Refusal::Freed as u32 => "has freed its part of the allocation",
            _ => "refused an operation that was not within its symmetric memory",
        };
        Err(format!("rank {} {what}", self.number))
    }
}

#[derive(Default)]
struct Origin {
    /// The targets of the puts that no quiet has yet covered, each with the number of its latest.
    unconfirmed: FxHashMap<Identity, (Target, u64)>,
    puts: u64,
    /// Who may watch this process, and whom it passes an alarm to.
    watchers: FxHashMap<Identity, Address>,
    relays: FxHashMap<Identity, Address>,
}

pub struct Endpoint {
    pub network: Arc<Network>,
    /// Held while an operation's messages are started, so that those of two threads do not interleave.
    origin: Mutex<Origin>,
    pub server: Mutex<Server>,
}

type Started = Result<Ticket, Failure>;

fn span_of(bytes: &[u8]) -> Span {
    Span::new(bytes.as_ptr() as usize, bytes.len())
}

impl Endpoint {
    pub fn open(network: &Arc<Network>) -> Self {
        [REQUESTS, PAYLOADS, REPLIES, ALARM].into_iter().for_each(|tag| network.open(tag, Vec::new()));
        Self {
            network: network.clone(),
            origin: Mutex::default(),
            server: Server::new(network.clone()).into(),
        }
    }

    /// Notes a team whose ranks, at `addresses`, may wait for this one's signals.
    pub fn befriend(&self, roster: &Roster, addresses: &[Address]) {
        let (mut origin, keyed) =
            (self.origin.lock().unwrap(), |address: Address| (address.identity(), address));
        origin.watchers.extend(vigil::watchers(roster).map(|rank| keyed(addresses[rank])));
        origin.relays.extend(relays(addresses, roster.rank).into_iter().map(keyed));
        self.network.open(ALARM, origin.relays.values().copied().collect());
    }

    /// Applies the requests that have come. True if none is left.
    pub fn serve(&self, heap: &Heap) -> bool {
        self.server.try_lock().is_ok_and(|mut server| server.advance(heap))
    }

    /// # Safety
    /// `from` stays readable until the transfer has ended.
    unsafe fn send(&self, to: &Address, tag: u64, from: Span) -> Started {
        // SAFETY: the caller's promise.
        unsafe { self.network.send(to, tag, Signature::default(), from) }
    }

    fn finish(&self, context: &Context, started: Started) -> Result<Carried, Failure> {
        let ticket = started?;
        context.wait_until(|| self.network.test(ticket))
    }

    /// Sends `request` with its payload, and returns once `from` is free again.
    ///
    /// # Safety
    /// `from` is readable.
    pub unsafe fn put(
        &self,
        context: &Context,
        target: Target,
        request: Request,
        from: Span,
    ) -> Result<(), String> {
        let (inline, apart) = if from.len() <= INLINE { (from, None) } else { (Span::EMPTY, Some(from)) };
        let mut message = [0; size_of::<Request>() + INLINE];
        let message = &mut message[..size_of::<Request>() + inline.len()];
        let (head, tail) = message.split_at_mut(size_of::<Request>());
        head.copy_from_slice(bytemuck::bytes_of(&request));
        // SAFETY: the caller's promise, and the tail is as long.
        unsafe { crate::shm::copy(Span::new(tail.as_mut_ptr() as usize, tail.len()), inline) };

        let mut origin = self.origin.lock().unwrap();
        origin.puts += 1;
        let latest = (target, origin.puts);
        origin.unconfirmed.insert(target.address.identity(), latest);
        // SAFETY: both transfers have ended on return.
        let (asked, sent) = unsafe {
            let asked = self.send(&target.address, REQUESTS, span_of(message));
            (asked, apart.map(|from| self.send(&target.address, PAYLOADS, from)))
        };
        drop(origin);
        let (asked, sent) = (self.finish(context, asked), sent.map(|sent| self.finish(context, sent)));
        let outcome = asked.and(sent.transpose());
        outcome.map(drop).or_else(|failure| self.excuse(context, &target, failure))
    }

    /// A put to a rank that has ended on purpose is no error, like one to a part that is freed. That rank may well
    /// have ended because the put had come.
    #[cold]
    fn excuse(&self, context: &Context, target: &Target, failure: Failure) -> Result<(), String> {
        context.wait_until(|| {
            let is_idle = self.serve(&context.symmetric);
            match self.has_departed(target) {
                true => Poll::Ready(Ok(())),
                false if is_idle => Poll::Ready(Err(target.explain(failure.clone()))),
                false => Poll::Pending,
            }
        })
    }

    /// Whether the farewell of `target` has been served.
    pub fn has_departed(&self, target: &Target) -> bool {
        self.server.lock().unwrap().departed.contains(&target.address.identity())
    }

    /// Starts a get.
    ///
    /// # Safety
    /// `request` stays readable and `to` writable until [`hear`](Self::hear) has returned.
    unsafe fn ask(&self, target: &Target, request: &Request, to: Span) -> [Started; 2] {
        let _in_order = self.origin.lock().unwrap();
        // SAFETY: the caller's promise.
        unsafe {
            let reply = self.network.receive(&target.address, REPLIES, to);
            [self.send(&target.address, REQUESTS, span_of(bytemuck::bytes_of(request))), reply]
        }
    }

    fn hear(&self, context: &Context, started: [Started; 2]) -> Result<Carried, Failure> {
        let [asked, reply] = started.map(|started| self.finish(context, started));
        asked.and(reply)
    }

    /// Fills `to` as `request` says.
    ///
    /// # Safety
    /// `to` is writable.
    pub unsafe fn get(
        &self,
        context: &Context,
        target: Target,
        request: Request,
        to: Span,
    ) -> Result<(), String> {
        // SAFETY: both outlive the wait.
        let reply = self.hear(context, unsafe { self.ask(&target, &request, to) });
        target.verdict(reply.map_err(|failure| target.explain(failure))?)
    }

    /// Waits until the targets have applied every put that was made before.
    pub fn quiet(&self, context: &Context) -> Result<(), String> {
        let targets: Vec<_> = self.origin.lock().unwrap().unconfirmed.values().copied().collect();
        let request = Request { action: GET, ..Request::default() };
        // SAFETY: the request outlives the waits, all of which are made.
        let started: Vec<_> =
            targets.iter().map(|it| unsafe { self.ask(&it.0, &request, Span::EMPTY) }).collect();
        let mut outcome = Ok(());
        for ((target, latest), started) in targets.iter().zip(started) {
            outcome = outcome.and(match self.hear(context, started) {
                Ok(reply) => target.verdict(reply),
                Err(failure) => self.excuse(context, target, failure),
            });
            let (mut origin, identity) = (self.origin.lock().unwrap(), target.address.identity());
            if origin.unconfirmed.get(&identity).is_some_and(|now| now.1 == *latest) {
                origin.unconfirmed.remove(&identity);
            }
        }
        outcome
    }

    /// The processes that may be waiting for this one.
    fn acquaintances(&self) -> Vec<Address> {
        let heard = self.server.lock().unwrap().heard.clone();
        let mut all: FxHashMap<_, _> =
            heard.into_iter().map(|origin| (origin, Address::new(origin, &[]))).collect();
        all.extend(&self.origin.lock().unwrap().watchers);
        all.into_values().collect()
    }

    /// Closes the connections of a network that has shut down, so that nobody waits for its answer.
    pub fn hang_up(&self) {
        self.acquaintances().iter().for_each(|peer| self.network.disconnect(peer.identity()));
    }

    /// Tells its acquaintances that this process ends on purpose. The network delivers it as it shuts down.
    pub fn take_leave(&self) {
        static REQUEST: Request = Request {
            action: FAREWELL,
            adds: 0,
            allocation: 0,
            offset: 0,
            len: 0,
            signals: 0,
            signal: 0,
            value: 0,
        };
        for peer in self.acquaintances() {
            // SAFETY: the request lasts for ever. A peer that is gone needs no word.
            let _ = unsafe { self.send(&peer, REQUESTS, span_of(bytemuck::bytes_of(&REQUEST))) };
        }
    }
}
