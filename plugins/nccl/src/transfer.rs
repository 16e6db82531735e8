//! A net comm: messages in one direction between two ends.
//!
//! Each of NCCL's tags has a tag of its own on the network, whose messages match receives in order. So a send finds
//! the oldest buffer with its tag, and never has to be declined because its receive is not the oldest.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use tiercoll::transport::{Address, Failure, Flush, Network, Ticket};
use tiercoll::{Signature, Span};

use crate::abi::{Code, GROUP, Opaque, REQUESTS};
use crate::device::Device;
use crate::log::{self, Fault, Result};
use crate::requests::Requests;

/// How many tests of a request pass between looks at whether the other end has been closed.
const SUSPICION: u32 = 1024;

/// The tag that an end abandons as it closes, with its count of messages for a reason.
pub fn farewell(base: u64) -> u64 {
    base.wrapping_sub(1)
}

pub struct Comm {
    pub device: &'static Device,
    pub network: Arc<Network>,
    peer: Address,
    /// The tag of the caller's greeting, from which the others are derived.
    base: u64,
    sends: bool,
    state: Mutex<State>,
    /// The messages that have been found done, and their bytes.
    messages: AtomicU64,
    bytes: AtomicU64,
    flushes: AtomicU64,
}

struct State {
    /// NCCL's tags that have been used.
    tags: Vec<c_int>,
    requests: Requests<Request>,
}

/// One buffer of a send or a receive, as NCCL gives it.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub span: Span,
    pub tag: c_int,
    pub registration: Opaque,
}

impl Buffer {
    pub const EMPTY: Self = Self { span: Span::EMPTY, tag: 0, registration: std::ptr::null_mut() };
}

struct Request {
    /// The comm, which owns the request and is not moved while it has any.
    comm: *const Comm,
    /// Each buffer's ticket until it is done, when the buffer is cut to its message.
    buffers: [(Option<Ticket>, Buffer); GROUP],
    count: usize,
    flush: Option<Flush>,
    polls: u32,
    fault: Option<Fault>,
}

// SAFETY: a comm may be used from any thread.
unsafe impl Send for Request {}

impl Comm {
    pub fn new(
        device: &'static Device,
        network: Arc<Network>,
        peer: Address,
        base: u64,
        sends: bool,
    ) -> Self {
        network.open(farewell(base), vec![peer]);
        // A receiver's flushes come on top of its receives.
        let requests = Requests::new(if sends { GROUP * REQUESTS } else { 2 * REQUESTS });
        let (state, (messages, bytes, flushes)) =
            (Mutex::new(State { tags: Vec::new(), requests }), Default::default());
        Self { device, network, peer, base, sends, state, messages, bytes, flushes }
    }

    fn tag(&self, tag: c_int) -> u64 {
        self.base.wrapping_add(1 + u64::from(tag as u32))
    }

    #[cold]
    pub fn explain(&self, failure: Failure) -> Fault {
        let host =
            self.peer.sockets().next().map(|socket| format!(" at {}", socket.ip())).unwrap_or_default();
        Code::REMOTE.because(format!("{} through {}{host}: {failure}", self.role(), self.device))
    }

    fn role(&self) -> &'static str {
        if self.sends { "sending" } else { "receiving" }
    }

    fn request(&self, count: usize) -> Request {
        Request {
            comm: self,
            buffers: [(None, Buffer::EMPTY); GROUP],
            count,
            flush: None,
            polls: 0,
            fault: None,
        }
    }

    /// Starts to send from or to receive into `buffers`.
    ///
    /// # Safety
    /// They stay valid until the request is done, they are [recalled](Self::recall) or the comm is dropped.
    #[inline]
    pub unsafe fn start(&self, buffers: &[Buffer]) -> Result<Option<Opaque>> {
        let State { tags, requests } = &mut *self.state.lock().unwrap();
        requests.start(|| {
            let mut request = self.request(buffers.len());
            for (&buffer @ Buffer { span, tag, .. }, place) in buffers.iter().zip(&mut request.buffers) {
                if !tags.contains(&tag) {
                    tags.push(tag);
                    self.network.open(self.tag(tag), Vec::new());
                }
                // SAFETY: the caller's promise, and the drop closes the tag.
                let ticket = unsafe {
                    match self.sends {
                        true => self.network.send(&self.peer, self.tag(tag), Signature::default(), span),
                        false => self.network.receive(&self.peer, self.tag(tag), span),
                    }
                };
                *place = (Some(ticket.map_err(|failure| self.explain(failure))?), buffer);
            }
            Ok(request)
        })
    }

    /// Fails the requests that use `registration`, and lets go of their buffers. When NCCL aborts, it frees the
    /// memory between deregistering it and closing the comm.
    pub fn recall(&self, registration: Opaque) {
        let mut tags = BTreeSet::new();
        self.state.lock().unwrap().requests.each(|request| {
            let using = request
                .buffers
                .iter()
                .filter(|(ticket, it)| ticket.is_some() && it.registration == registration);
            tags.extend(using.map(|(_, buffer)| buffer.tag));
        });
        tags.into_iter().for_each(|tag| self.network.close(self.tag(tag)));
    }

    /// Starts to make what has been received at `address` visible to its GPU, if that takes anything.
    pub fn flush(&self, address: usize) -> Result<Option<Opaque>> {
        let flush =
            self.device.flushes.then(|| self.network.flush(address)).transpose().map_err(cannot_flush)?;
        let Some(flush) = flush.flatten() else { return Ok(None) };
        self.flushes.fetch_add(1, Relaxed);
        let request = self
            .state
            .lock()
            .unwrap()
            .requests
            .start(|| Ok(Request { flush: Some(flush), ..self.request(0) }))?;
        // Here a null request would say that there is nothing to wait for.
        request.map(Some).ok_or_else(|| Code::USAGE.because("too many flushes at once"))
    }

    /// Whether the other end has been closed, and all that it took part in has been found done here.
    #[cold]
    fn is_deserted(&self) -> bool {
        let heard = self.network.probe(farewell(self.base));
        matches!(heard, Err(Failure::Abandoned(count)) if count.parse().unwrap_or(0) <= self.messages.load(Relaxed))
    }
}

fn cannot_flush(error: std::io::Error) -> Fault {
    Code::SYSTEM.because(format!("cannot flush a receive: {error}"))
}

impl Request {
    #[inline]
    fn poll(&mut self, comm: &Comm) -> Poll<Result> {
        if let Some(flush) = &self.flush {
            return comm.network.test_flush(flush).map_err(cannot_flush);
        }
        self.polls = self.polls.wrapping_add(1);
        let (deserted, mut done) = (self.polls.is_multiple_of(SUSPICION) && comm.is_deserted(), true);
        for (ticket, Buffer { span, .. }) in &mut self.buffers[..self.count] {
            let Some(pending) = *ticket else { continue };
            let Poll::Ready(carried) = comm.network.test(pending).map_err(|failure| comm.explain(failure))?
            else {
                done = false;
                continue;
            };
            let len = span.len();
            if carried.len > len {
                let why = format!(
                    "a message of {} bytes came for a receive of {len}; the ranks' calls may differ",
                    carried.len
                );
                return Poll::Ready(Err(Code::USAGE.because(why)));
            }
            (*ticket, *span) = (None, span.part(0, carried.len));
            comm.messages.fetch_add(1, Relaxed);
            comm.bytes.fetch_add(carried.len as u64, Relaxed);
        }
        match (done, deserted) {
            (true, _) => Poll::Ready(Ok(())),
            (false, true) => {
                Poll::Ready(Err(comm.explain(Failure::Abandoned("the peer has closed its end".into()))))
            }
            (false, false) => Poll::Pending,
        }
    }
}

/// Advances everything on the request's network. Once it is done, it gives `report` each buffer's index and length.
///
/// # Safety
/// A comm that is alive and has not moved gave the request, which has not been found done.
#[inline]
pub unsafe fn test(request: Opaque, mut report: impl FnMut(usize, usize)) -> Poll<Result> {
    let poll = |request: &mut Request| {
        request.fault.clone().map_or(Ok(()), Err)?;
        // SAFETY: the caller's promise.
        let outcome = std::task::ready!(request.poll(unsafe { &*request.comm }));
        outcome.inspect_err(|fault| request.fault = Some(fault.clone()))?;
        request.buffers[..request.count]
            .iter()
            .enumerate()
            .for_each(|(index, (_, it))| report(index, it.span.len()));
        Poll::Ready(Ok(()))
    };
    // SAFETY: the caller's promise.
    unsafe { Requests::test(request, poll) }
}

impl Drop for Comm {
    /// Tells the other end how many messages there were, which may still be on their way, and that no more come.
    fn drop(&mut self) {
        let tags = std::mem::take(&mut self.state.get_mut().unwrap().tags);
        tags.into_iter().for_each(|tag| self.network.close(self.tag(tag)));
        let [messages, bytes, flushes] =
            [&self.messages, &self.bytes, &self.flushes].map(|count| count.load(Relaxed));
        self.network.abandon(farewell(self.base), &messages.to_string());
        self.network.close(farewell(self.base));
        self.network.close(self.base);
        let (role, transport) = (self.role(), self.network.name());
        let counters = self.network.counters();
        let (width, staged) = (counters.width, counters.staged);
        log::info(format_args!(
            "closed a comm after {role} {messages} messages, {bytes} bytes, {flushes} flushes over {transport} on {width} connections, which have staged {staged} bytes"
        ));
    }
}
