//! Joins the matching of a network to what carries its frames: sockets, and perhaps queue pairs before them.

use super::Counters;
use super::address::{Address, Identity, Secret};
use super::frame::EAGER;
use super::matching::Matching;
use super::obstacle::Refusal;
use super::tcp::{Sockets, Tuning};
use super::verbs::{self, Verbs};
use crate::{Settings, Signature, Span};

/// A wait for one peer reads its socket directly, and looks at the others once in this many turns.
const POLLER_PERIOD: u32 = 4;
/// The same where there is little to find: if there is no other, or beside RDMA.
const LONG_POLLER_PERIOD: u32 = 64;
/// How many batches of completions a thorough turn takes at most.
const BATCHES: usize = 64;

/// All that a network's lock guards.
pub struct Wires {
    pub verbs: Option<Verbs>,
    pub sockets: Sockets,
    pub matching: Matching,
    turn: u32,
    /// How many unregistered buffers have been owned up to.
    detours: u64,
}

impl Wires {
    pub fn tcp(settings: &Settings, secret: Secret) -> Result<Self, Refusal> {
        let sockets = Sockets::open(&settings.tcp_interfaces, secret, Tuning::of(settings))?;
        Ok(Self { verbs: None, sockets, matching: Matching::new(EAGER), turn: 0, detours: 0 })
    }

    pub fn verbs(settings: &Settings, secret: Secret) -> Result<Self, Refusal> {
        let verbs = Some(Verbs::open(settings)?);
        let first = settings.tcp_interfaces.get(..1).unwrap_or_default();
        let mut sockets = Sockets::open(first, secret, Tuning { connections: 1, ..Tuning::of(settings) })?;
        (sockets.mail, sockets.door.rdma) = (Some(Vec::new()), true);
        Ok(Self { verbs, sockets, matching: Matching::new(verbs::EAGER), turn: 0, detours: 0 })
    }

    pub fn counters(&self) -> Counters {
        let (connections, refused) = (self.sockets.connections() as u64, self.sockets.door.refused);
        Counters { connections, refused, ..self.matching.counters }
    }

    /// Whether a buffer could not be registered since this last said so.
    #[inline]
    pub fn take_detour(&mut self) -> bool {
        std::mem::replace(&mut self.detours, self.matching.counters.unregistered) != self.detours
    }

    pub fn reach(&mut self, peer: &Address) {
        self.sockets.reach(peer, &mut self.matching);
        if let Some(verbs) = &mut self.verbs {
            verbs.reach(peer.identity, &mut self.sockets, &mut self.matching);
        }
    }

    /// Puts a short message on a socket before its transfer is recorded, which is then done while it travels.
    /// The [send](Matching::send) must follow at once.
    ///
    /// # Safety
    /// `from` is readable.
    #[inline]
    pub unsafe fn write_ahead(&mut self, peer: Identity, tag: u64, signature: Signature, from: Span) {
        if self.verbs.is_none()
            && self.matching.orders.is_empty()
            && !from.is_empty()
            && let Some(frame) = self.matching.foresee(peer, tag, signature, from.len())
        {
            // SAFETY: the caller's promise.
            let body = unsafe { std::slice::from_raw_parts(from.address() as *const u8, from.len()) };
            self.sockets.write_ahead(peer, frame, body, &mut self.matching);
        }
    }

    /// Carries out the matching's orders, and those that follow from them.
    pub fn settle(&mut self) {
        let Self { verbs, sockets, matching, .. } = self;
        loop {
            while let Some(order) = matching.orders.pop_front() {
                match verbs {
                    Some(verbs) => verbs.obey(order, sockets, matching),
                    None => sockets.obey(order, matching),
                }
            }
            if let Some(verbs) = verbs {
                // Only now, so that a fence goes behind all the work that was ordered before it.
                for (peer, frame, payload) in sockets.mail.as_mut().map(std::mem::take).unwrap_or_default() {
                    verbs.hear(peer, &frame, &payload, sockets, matching);
                }
                verbs.flush(sockets, matching);
            }
            sockets.flush(matching);
            if matching.orders.is_empty() {
                return;
            }
        }
    }

    /// One turn of a wait, which may be for one peer above all.
    #[inline(always)]
    pub fn advance(&mut self, awaited: Option<Identity>) {
        let Self { verbs, sockets, matching, turn, .. } = self;
        *turn = turn.wrapping_add(1);
        let polls = match verbs {
            Some(verbs) => {
                verbs.advance(sockets, matching);
                turn.is_multiple_of(LONG_POLLER_PERIOD) || awaited.is_some_and(|peer| !verbs.is_ready(peer))
            }
            None => {
                turn.is_multiple_of(if sockets.has_one_connection() {
                    LONG_POLLER_PERIOD
                } else {
                    POLLER_PERIOD
                }) || !awaited.is_some_and(|peer| sockets.attend(peer, matching))
            }
        };
        if polls {
            sockets.advance(matching);
        }
        if !(verbs.is_none() && matching.orders.is_empty() && sockets.is_flushed()) {
            self.settle();
        }
    }

    /// A turn that leaves nothing out.
    pub fn advance_all(&mut self) {
        let Self { verbs, sockets, matching, .. } = self;
        sockets.advance(matching);
        if let Some(verbs) = verbs {
            (0..BATCHES).all(|_| verbs.advance(sockets, matching));
        }
        self.settle();
    }

    pub fn tick(&mut self) {
        self.sockets.tick(&mut self.matching);
        if let Some(verbs) = &mut self.verbs {
            verbs.tick(&mut self.sockets, &mut self.matching);
        }
        self.matching.tick();
        self.settle();
    }

    pub fn is_drained(&mut self) -> bool {
        self.verbs.as_mut().is_none_or(|verbs| verbs.is_drained(&self.matching)) && self.sockets.is_drained()
    }
}
