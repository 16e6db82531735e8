//! How a target applies other nodes' requests: one at a time, in fixed memory, and trusting none of their numbers.

use std::sync::Arc;
use std::task::Poll;

use rustc_hash::FxHashSet;

use super::endpoint::{FAREWELL, GET, INLINE, PAYLOADS, PUT, REPLIES, REQUESTS, Refusal, Request};
use super::region::Region;
use super::{Heap, Kind, signal, within};
use crate::transport::{Address, Carried, Failure, Identity, Network, Ticket};
use crate::{Signature, Span};

/// How many transfers one turn ends at most, so that a stream of requests does not keep the caller from its own wait.
const TURN: usize = 64;

/// What the transfer under way carries. A region stays mapped meanwhile, even if the program frees it.
enum Stage {
    Request,
    /// The payload of a put, which goes nowhere if the put was refused.
    Payload(Request, Option<Arc<Region>>),
    Reply {
        _source: Option<Arc<Region>>,
    },
}

pub struct Server {
    network: Arc<Network>,
    inbox: Box<[u8]>,
    current: Option<(Address, Ticket, Stage)>,
    /// The origins that are yet to be told of an invalid put.
    refused: FxHashSet<Identity>,
    /// The origins that it has heard from, and the processes that have ended on purpose.
    pub heard: FxHashSet<Identity>,
    pub departed: FxHashSet<Identity>,
}

/// The region `id`, if other ranks may use it at any time.
fn exposed(heap: &Heap, id: u64) -> Result<Arc<Region>, Refusal> {
    let region = heap.named(id).ok_or(Refusal::Freed)?;
    if region.kind == Kind::Buffer { Err(Refusal::Invalid) } else { Ok(region) }
}

/// The memory that a put or a get is about.
fn locate(heap: &Heap, request: &Request) -> Result<(Option<Arc<Region>>, Span), Refusal> {
    if (request.allocation, request.len) == (0, 0) {
        return Ok((None, Span::EMPTY));
    }
    let region = exposed(heap, request.allocation)?;
    let span =
        within(region.span(), request.offset as usize, request.len as usize).ok_or(Refusal::Invalid)?;
    Ok((Some(region), span))
}

impl Server {
    pub fn new(network: Arc<Network>) -> Self {
        let inbox = vec![0; size_of::<Request>() + INLINE].into();
        Self {
            network,
            inbox,
            current: None,
            refused: FxHashSet::default(),
            heard: FxHashSet::default(),
            departed: FxHashSet::default(),
        }
    }

    /// Takes a turn. True if no request is left.
    pub fn advance(&mut self, heap: &Heap) -> bool {
        for _ in 0..TURN {
            let Some((origin, ticket, stage)) = self.current.take() else {
                let Ok(Some((origin, _))) = self.network.probe(REQUESTS) else { return true };
                let inbox = Span::new(self.inbox.as_mut_ptr() as usize, self.inbox.len());
                // SAFETY: the inbox is left alone until the transfer has ended, and outlives it: see `drop`.
                self.begin(origin, unsafe { self.network.receive(&origin, REQUESTS, inbox) }, Stage::Request);
                continue;
            };
            match (self.network.test(ticket), stage) {
                (Poll::Pending, stage) => {
                    self.current = Some((origin, ticket, stage));
                    return false;
                }
                (Poll::Ready(Ok(carried)), Stage::Request) => self.obey(heap, origin, carried),
                (Poll::Ready(Ok(carried)), Stage::Payload(request, Some(_))) => {
                    self.conclude(heap, origin, &request, carried.len);
                }
                (Poll::Ready(_), _) => {}
            }
        }
        false
    }

    fn begin(&mut self, origin: Address, started: Result<Ticket, Failure>, stage: Stage) {
        match started {
            Ok(ticket) => self.current = Some((origin, ticket, stage)),
            // A request that its dead origin had only announced would be found again and again.
            Err(_) if matches!(stage, Stage::Request) => {
                _ = self.network.forget_lost(|it| it != origin.identity())
            }
            Err(_) => {}
        }
    }

    /// Acts on the request in the inbox.
    fn obey(&mut self, heap: &Heap, origin: Address, carried: Carried) {
        self.heard.insert(origin.identity());
        let Some((head, tail)) =
            self.inbox.get(..carried.len).and_then(|it| it.split_at_checked(size_of::<Request>()))
        else {
            return self.refuse(origin, Refusal::Invalid);
        };
        let request: Request = bytemuck::pod_read_unaligned(head);
        let (inline, located) = (Span::new(tail.as_ptr() as usize, tail.len()), locate(heap, &request));
        let (refusal, (region, span)) = (located.as_ref().err().copied(), located.unwrap_or_default());
        if request.action == PUT && refusal == Some(Refusal::Freed) {
            // The data goes nowhere, but its signal may lie in another allocation, and be awaited.
            self.conclude(heap, origin, &request, request.len as usize);
        }
        match request.action {
            PUT if request.len > INLINE as u64 => {
                refusal.inspect(|&refusal| self.refuse(origin, refusal));
                // SAFETY: the stage keeps the region, and the origin answers for the bytes' being free to write.
                let started = unsafe { self.network.receive(&origin, PAYLOADS, span) };
                self.begin(origin, started, Stage::Payload(request, region));
            }
            PUT if refusal.is_none() && inline.len() == span.len() => {
                // SAFETY: as above, and the inbox is apart from the region.
                unsafe { crate::shm::copy(span, inline) };
                self.conclude(heap, origin, &request, inline.len());
            }
            GET => {
                let refusal = refusal.or(self.refused.remove(&origin.identity()).then_some(Refusal::Invalid));
                let verdict = Signature { call: refusal.map_or(0, |refusal| refusal as u32), bytes: 0 };
                // SAFETY: the stage keeps the region.
                let started = unsafe { self.network.send(&origin, REPLIES, verdict, span) };
                self.begin(origin, started, Stage::Reply { _source: region });
            }
            FAREWELL => _ = self.departed.insert(origin.identity()),
            _ => self.refuse(origin, refusal.unwrap_or(Refusal::Invalid)),
        }
    }

    /// Ends a put whose payload of `len` bytes has landed.
    fn conclude(&mut self, heap: &Heap, origin: Address, request: &Request, len: usize) {
        let signal = || {
            let region = exposed(heap, request.signals)?;
            // SAFETY: the region is held, and the origin answers for the word's being a signal.
            let signal = unsafe { signal::at(region.span(), request.signal as usize) };
            signal.map(|signal| request.update().apply(signal)).ok_or(Refusal::Invalid)
        };
        if len as u64 != request.len {
            self.refuse(origin, Refusal::Invalid);
        } else if request.signals != 0 {
            signal().unwrap_or_else(|refusal| self.refuse(origin, refusal));
        }
    }

    /// A put to a part that is freed is no error, as within a node, where it goes to pages that nobody reads.
    fn refuse(&mut self, origin: Address, refusal: Refusal) {
        if refusal == Refusal::Invalid {
            self.refused.insert(origin.identity());
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((origin, ticket, _)) = &self.current {
            self.network.disconnect(origin.identity());
            while self.network.test(*ticket).is_pending() {
                std::thread::yield_now();
            }
        }
    }
}
