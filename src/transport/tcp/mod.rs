//! Frames over sockets. Connections are made when first needed, and belong to the process.

mod discovery;
mod door;
mod handshake;
mod interfaces;
mod peer;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

pub use discovery::discover;
use door::{Door, Standing};
pub use interfaces::Interface;
use peer::{Peer, Rail};
use reader::{End, READ_AHEAD};
use rustc_hash::FxHashMap;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use smallvec::SmallVec;

use super::Ticket;
use super::address::{Address, Identity, RAILS, Secret};
use super::frame::{Body, Frame};
use super::matching::{Matching, Order};
use super::parser::{Mail, Sink};

/// The poller's token for the door. A connection's is its peer's identity plus its rail.
const DOOR: u64 = 0;
/// The most events taken at once.
const EVENTS: usize = 32;

/// The tokens that `poller` has events for, without waiting.
fn ready(poller: &OwnedFd) -> SmallVec<[(u64, EventFlags); EVENTS]> {
    let mut events = [MaybeUninit::<epoll::Event>::uninit(); EVENTS];
    let events = epoll::wait(poller, &mut events, Some(&Timespec::default()));
    events
        .map(|(events, _)| events.iter().map(|event| (event.data.u64(), event.flags)).collect())
        .unwrap_or_default()
}

/// All the sockets of one network.
pub struct Sockets {
    pub door: Door,
    /// Readable when [`advance`](Self::advance) has work.
    pub poller: Arc<OwnedFd>,
    /// Present if there is an RDMA wire to collect it.
    pub mail: Option<Mail>,
    peers: FxHashMap<Identity, Box<Peer>>,
    /// The peers that were given frames since the last flush.
    addressed: Vec<Identity>,
    ahead: Box<[u8]>,
    timeout: Duration,
}

impl Sockets {
    pub fn open(rails: &[Interface], secret: Secret, timeout: Duration) -> io::Result<Self> {
        let door = Door::open(&interfaces::choose(&rails[..rails.len().min(RAILS)])?, secret, timeout)?;
        let poller = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        epoll::add(&poller, &door.bell, EventData::new_u64(DOOR), EventFlags::IN)?;
        let (peers, ahead) = (FxHashMap::default(), vec![0; READ_AHEAD].into());
        Ok(Self { door, poller, mail: None, peers, addressed: Vec::new(), ahead, timeout })
    }

    pub fn connections(&self) -> usize {
        self.peers.values().map(|peer| peer.connections()).sum()
    }

    /// Connects to `address`, unless that has been seen to.
    pub fn reach(&mut self, address: &Address, matching: &mut Matching) {
        if self.peers.get(&address.identity).is_some_and(|peer| peer.called)
            || !address.is_callable()
            || matching.is_lost(address.identity)
        {
            return;
        }
        let peer = self.peers.entry(address.identity).or_default();
        peer.called = true;
        self.door.call(address, |rail| peer.rails[rail].socket.is_none());
        self.take_outcomes(matching);
    }

    /// Queues a frame with a payload of its own. It is dropped if the peer is gone.
    pub fn tell(&mut self, identity: Identity, frame: Frame, payload: Vec<u8>) {
        if let Some(peer) = self.address(identity) {
            peer.rails[0].writer.push(frame, Body::Owned(payload));
        }
    }

    fn address(&mut self, identity: Identity) -> Option<&mut Peer> {
        if self.addressed.last() != Some(&identity) {
            self.addressed.push(identity);
        }
        self.peers.get_mut(&identity).map(Box::as_mut)
    }

    pub fn obey(&mut self, order: Order, matching: &mut Matching) {
        match order {
            Order::Say(peer, frame) => self.tell(peer, frame, Vec::new()),
            Order::Offer(job) | Order::Pull(job, _) => self.tell(job.peer, job.frame, Vec::new()),
            Order::Tell(address, frame, text) => {
                self.reach(&address, matching);
                self.tell(address.identity, frame, text);
            }
            Order::Eager(job) => {
                if let Some(peer) = self.address(job.peer) {
                    peer.rails[0].writer.push(job.frame, Body::Lent(job.ticket, job.span));
                }
            }
            Order::Push(job, _) => {
                if let Some(peer) = self.address(job.peer) {
                    peer.long.push_back((job, 0));
                }
            }
            Order::Release(_) => {}
            Order::Recall(identity, ticket) => {
                self.recall(identity, ticket);
                matching.released(ticket);
            }
            Order::Disconnect(identity) => self.remove(identity),
        }
    }

    /// Lets go of a send's buffer.
    pub fn recall(&mut self, identity: Identity, ticket: Ticket) {
        if let Some(peer) = self.peers.get_mut(&identity) {
            peer.long.retain(|(job, _)| job.ticket != ticket);
            peer.rails.iter_mut().for_each(|rail| rail.writer.recall(ticket));
        }
    }

    /// Writes the frames that were queued.
    pub fn flush(&mut self, matching: &mut Matching) {
        for identity in self.addressed.drain(..) {
            if let Some(peer) = self.peers.get_mut(&identity) {
                peer.flush(identity, &self.poller, matching);
            }
        }
    }

    /// Reads from one peer without asking the poller. False if that is not all there is to do for the peer.
    pub fn attend(&mut self, identity: Identity, matching: &mut Matching) -> bool {
        let simple = |peer: &Peer| peer.rails[0].socket.is_some() && !peer.has_output();
        self.peers.get(&identity).is_some_and(|peer| simple(peer)) && {
            self.read(identity, 0, matching);
            true
        }
    }

    /// Serves every socket that is ready.
    pub fn advance(&mut self, matching: &mut Matching) {
        for (token, flags) in ready(&self.poller) {
            let (identity, rail) = (token & !(RAILS as u64 - 1), token as usize % RAILS);
            if token == DOOR {
                self.answer(matching);
            } else if flags != EventFlags::OUT {
                self.read(identity, rail, matching);
            }
            if flags.contains(EventFlags::OUT) {
                self.address(identity);
            }
        }
    }

    fn read(&mut self, identity: Identity, rail: usize, matching: &mut Matching) {
        let Some(peer) = self.peers.get_mut(&identity) else { return };
        let Rail { socket: Some(socket), parser, .. } = &mut peer.rails[rail] else { return };
        let mut sink = Sink { peer: identity, matching, mail: self.mail.as_mut() };
        match reader::read(socket, parser, &mut self.ahead, &mut sink) {
            Ok(()) => {}
            Err(End::Closed) => {
                let _ = epoll::delete(&self.poller, &*socket);
                peer.rails[rail].socket = None;
                peer.end("has ended, or has closed its connection".into());
                self.review(identity, matching);
            }
            Err(End::Failed(error)) => self.lose(identity, format!("no longer answers: {error}"), matching),
            Err(End::Malformed(what)) => {
                self.remove(identity);
                matching.refuse(identity, what);
            }
        }
    }

    /// Gives up an ending peer once nothing more can come from it.
    fn review(&mut self, identity: Identity, matching: &mut Matching) {
        if let Some(peer) = self.peers.get(&identity).filter(|peer| peer.connections() == 0)
            && let Some(why) = peer.ending.clone().filter(|_| !self.door.is_calling(identity))
        {
            self.lose(identity, why, matching);
        }
    }

    fn lose(&mut self, identity: Identity, why: String, matching: &mut Matching) {
        self.remove(identity);
        matching.lose(identity, why);
    }

    fn remove(&mut self, identity: Identity) {
        self.door.hang_up(identity);
        // Closing alone would leave a socket in the poller while a forked child has a copy.
        for socket in self
            .peers
            .remove(&identity)
            .into_iter()
            .flat_map(|peer| peer.rails)
            .filter_map(|rail| rail.socket)
        {
            let _ = epoll::delete(&self.poller, &socket);
        }
    }

    fn answer(&mut self, matching: &mut Matching) {
        self.door.answer(|identity, rail| match self.peers.get(&identity) {
            Some(peer) if peer.ending.is_some() => Standing::Lost,
            Some(peer) if peer.rails[rail].socket.is_some() => Standing::Connected,
            _ if matching.is_lost(identity) => Standing::Lost,
            _ => Standing::Welcome,
        });
        self.take_outcomes(matching);
    }

    fn take_outcomes(&mut self, matching: &mut Matching) {
        while let Some((identity, rail, outcome)) = self.door.next_outcome() {
            let peer = self.peers.entry(identity).or_default();
            let watched = outcome.and_then(|socket| {
                let added = epoll::add(
                    &self.poller,
                    &socket,
                    EventData::new_u64(identity + rail as u64),
                    EventFlags::IN,
                );
                added
                    .map(|()| socket)
                    .map_err(|error| format!("has a connection that cannot be polled: {error}"))
            });
            match watched {
                Ok(socket) => {
                    peer.rails[rail].socket = Some(socket);
                    if let Some(why) = peer.ending.clone() {
                        peer.end(why);
                    }
                    self.addressed.push(identity);
                }
                Err(_) if peer.rails[rail].socket.is_some() => {}
                Err(why) if rail == 0 => peer.end(why),
                Err(why) => tracing::warn!(rail, "doing without a rail to a peer that {why}"),
            }
            self.review(identity, matching);
        }
    }

    /// Lets a tick pass.
    pub fn tick(&mut self, matching: &mut Matching) {
        self.door.tick();
        self.answer(matching);
        let timeout = self.timeout;
        let ignored = |(&identity, peer): (&Identity, &mut Box<Peer>)| {
            peer.rails.iter_mut().any(|rail| rail.is_ignored(timeout)).then_some(identity)
        };
        for identity in self.peers.iter_mut().filter_map(ignored).collect::<Vec<_>>() {
            self.lose(identity, format!("has not answered for {timeout:?}"), matching);
        }
    }

    /// Whether the peers' hosts have all that was meant for them.
    pub fn is_drained(&mut self) -> bool {
        self.peers
            .values_mut()
            .all(|peer| !peer.has_output() && peer.rails.iter_mut().all(Rail::is_delivered))
    }
}
