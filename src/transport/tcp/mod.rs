//! Frames over sockets. Connections are made when first needed, and belong to the process.

mod discovery;
mod door;
mod handshake;
mod interfaces;
mod peer;
mod reader;
#[cfg(test)]
mod tests;
mod tuning;
mod writer;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

pub use discovery::discover;
use door::{Door, Standing};
pub use interfaces::Interface;
use peer::{Connection, Peer};
use reader::{End, READ_AHEAD};
use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use smallvec::SmallVec;
pub use tuning::Tuning;

use super::Ticket;
use super::address::{Address, Identity, RAILS, SLOTS, Secret};
use super::frame::{Body, Frame};
use super::matching::{Matching, Order};
use super::parser::{Mail, Sink};

/// The poller's token for the door. A connection's is its peer's identity plus its slot.
const DOOR: u64 = 0;
/// The most events taken at once.
const EVENTS: usize = 32;
/// The most peers whose sockets are kept out of the poller. Each costs every look at the poller a read.
const FAVOURITES: usize = 2;

/// The tokens that `poller` has events for, without waiting.
fn ready(poller: &OwnedFd) -> SmallVec<[(u64, EventFlags); EVENTS]> {
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; EVENTS];
    // SAFETY: the array has that many elements. The call of rustix leaves an argument unset, which valgrind reports.
    let count = unsafe { libc::epoll_wait(poller.as_raw_fd(), events.as_mut_ptr(), EVENTS as _, 0) };
    let events = events.iter().take(count.max(0) as usize);
    events.map(|event| (event.u64, EventFlags::from_bits_retain(event.events))).collect()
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
    /// The peers that have been waited for in this tick, and whose first socket is not in the poller: there the
    /// kernel would wake the poller for each packet, before it could be read.
    favourites: SmallVec<[Identity; FAVOURITES]>,
    ahead: Box<[u8]>,
}

impl Sockets {
    pub fn open(rails: &[Interface], secret: Secret, tuning: Tuning) -> io::Result<Self> {
        let door = Door::open(&interfaces::choose(&rails[..rails.len().min(RAILS)])?, secret, tuning)?;
        let poller = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        epoll::add(&poller, &door.bell, EventData::new_u64(DOOR), EventFlags::IN)?;
        let (peers, ahead) = (FxHashMap::default(), vec![0; READ_AHEAD].into());
        Ok(Self {
            door,
            poller,
            mail: None,
            peers,
            addressed: Vec::new(),
            favourites: SmallVec::new(),
            ahead,
        })
    }

    pub fn connections(&self) -> usize {
        self.peers.values().map(|peer| peer.open()).sum()
    }

    #[inline]
    pub fn has_one_connection(&self) -> bool {
        self.peers.len() == 1 && self.peers.values().all(|peer| peer.connections.len() == 1)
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
        self.door.call(address, |slot| !peer.is_open(slot));
        self.take_outcomes(matching);
    }

    /// Queues a frame with a payload of its own. It is dropped if the peer is gone.
    pub fn tell(&mut self, identity: Identity, frame: Frame, payload: Vec<u8>) {
        if let Some(peer) = self.address(identity) {
            peer.connections[0].writer.push(frame, Body::Owned(payload));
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
                    peer.connections[0].writer.push(job.frame, Body::Lent(job.ticket, job.span));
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

    /// Puts a short message on its way, if it can. Its [order](Order::Eager) must be the next for the peer.
    #[inline]
    pub fn write_ahead(&mut self, identity: Identity, frame: Frame, body: &[u8], matching: &mut Matching) {
        if let Some(peer) = self.peers.get_mut(&identity) {
            peer.write_ahead(frame, body, &mut matching.counters);
        }
    }

    /// Whether a [flush](Self::flush) has nothing to do.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.addressed.is_empty()
    }

    /// Lets go of a send's buffer.
    pub fn recall(&mut self, identity: Identity, ticket: Ticket) {
        if let Some(peer) = self.peers.get_mut(&identity) {
            peer.long.retain(|(job, _)| job.ticket != ticket);
            peer.connections.iter_mut().for_each(|connection| connection.writer.recall(ticket));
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

    /// Serves one peer without asking the poller. False if that is not all there is to do for the peer.
    #[inline(always)]
    pub fn attend(&mut self, identity: Identity, matching: &mut Matching) -> bool {
        let Some(peer) = self.peers.get_mut(&identity).filter(|peer| peer.is_open(0)) else { return false };
        let (is_alone, has_output) = (peer.connections.len() == 1, peer.has_output());
        if !self.favourites.contains(&identity)
            && is_alone
            && self.favourites.len() < FAVOURITES
            && peer.connections[0].watch(identity, &self.poller, None).is_ok()
        {
            self.favourites.push(identity);
        }
        if has_output {
            if !(is_alone && self.favourites.contains(&identity)) {
                return false;
            }
            self.address(identity);
        }
        self.read(identity, 0, matching);
        true
    }

    /// Puts the favourites back into the poller. One that it has no room for stays a favourite.
    pub fn watch_all(&mut self) {
        self.favourites.retain(|&mut identity| {
            self.addressed.push(identity);
            let first = self.peers.get_mut(&identity).map(|peer| &mut peer.connections[0]);
            first.is_some_and(|first| first.watch(identity, &self.poller, Some(EventFlags::IN)).is_err())
        });
    }

    /// Serves every socket that is ready.
    pub fn advance(&mut self, matching: &mut Matching) {
        for identity in self.favourites.clone() {
            self.read(identity, 0, matching);
            self.address(identity);
        }
        for (token, flags) in ready(&self.poller) {
            let (identity, slot) = (token & !(SLOTS as u64 - 1), token as usize % SLOTS);
            if token == DOOR {
                self.answer(matching);
            } else if flags != EventFlags::OUT {
                self.read(identity, slot, matching);
            }
            if flags.contains(EventFlags::OUT) {
                self.address(identity);
            }
        }
    }

    #[inline(always)]
    fn read(&mut self, identity: Identity, slot: usize, matching: &mut Matching) {
        let Some(peer) = self.peers.get_mut(&identity) else { return };
        let Connection { socket: Some(socket), parser, .. } = peer.connection(slot) else { return };
        let mut sink = Sink { peer: identity, matching, mail: self.mail.as_mut() };
        if let Err(end) = reader::read(socket, parser, &mut self.ahead, &mut sink) {
            self.stop_reading(identity, slot, end, matching);
        }
    }

    #[cold]
    fn stop_reading(&mut self, identity: Identity, slot: usize, end: End, matching: &mut Matching) {
        match end {
            End::Closed => {
                if let Some(peer) = self.peers.get_mut(&identity) {
                    peer.connection(slot).close(&self.poller);
                    peer.end("has ended, or has closed its connection".into());
                }
                self.review(identity, matching);
            }
            End::Failed(error) => self.lose(identity, format!("no longer answers: {error}"), matching),
            End::Malformed(what) => {
                self.remove(identity);
                matching.refuse(identity, what);
            }
        }
    }

    /// Gives up an ending peer once nothing more can come from it.
    fn review(&mut self, identity: Identity, matching: &mut Matching) {
        if let Some(peer) = self.peers.get(&identity).filter(|peer| peer.open() == 0)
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
        self.favourites.retain(|favourite| *favourite != identity);
        if let Some(mut peer) = self.peers.remove(&identity) {
            peer.connections.iter_mut().for_each(|connection| connection.close(&self.poller));
        }
    }

    fn answer(&mut self, matching: &mut Matching) {
        self.door.answer(|identity, slot| match self.peers.get(&identity) {
            Some(peer) if peer.ending.is_some() => Standing::Lost,
            Some(peer) if peer.is_open(slot) => Standing::Connected,
            _ if matching.is_lost(identity) => Standing::Lost,
            _ => Standing::Welcome,
        });
        self.take_outcomes(matching);
    }

    fn take_outcomes(&mut self, matching: &mut Matching) {
        while let Some((identity, slot, outcome)) = self.door.next_outcome() {
            let peer = self.peers.entry(identity).or_default();
            let watched = outcome.and_then(|socket| {
                let connection = peer.connection(slot);
                connection.close(&self.poller);
                connection.socket = Some(socket);
                connection.watch(identity, &self.poller, Some(EventFlags::IN)).map_err(|error| {
                    connection.close(&self.poller);
                    format!("has a connection that cannot be polled: {error}")
                })
            });
            match watched {
                Ok(()) => {
                    if let Some(why) = peer.ending.clone() {
                        peer.end(why);
                    }
                    self.addressed.push(identity);
                }
                Err(_) if peer.is_open(slot) => {}
                Err(why) if slot == 0 => peer.end(why),
                Err(why) => {
                    tracing::warn!(rail = slot % RAILS, "doing without a connection to a peer that {why}")
                }
            }
            self.review(identity, matching);
        }
    }

    /// Lets a tick pass.
    pub fn tick(&mut self, matching: &mut Matching) {
        self.door.tick();
        self.answer(matching);
        self.watch_all();
        let timeout = self.door.tuning.timeout;
        let ignored = |(&identity, peer): (&Identity, &mut Box<Peer>)| {
            peer.connections.iter_mut().any(|it| it.is_ignored(timeout)).then_some(identity)
        };
        for identity in self.peers.iter_mut().filter_map(ignored).collect::<Vec<_>>() {
            self.lose(identity, format!("has not answered for {timeout:?}"), matching);
        }
    }

    /// Whether the peers' hosts have all that was meant for them.
    pub fn is_drained(&mut self) -> bool {
        self.peers
            .values_mut()
            .all(|peer| !peer.has_output() && peer.connections.iter_mut().all(Connection::is_delivered))
    }
}
