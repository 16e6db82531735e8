//! Frames over InfiniBand or RoCE, on reliable connections that are made when first needed.
//!
//! Each peer also has a socket. It admits only the job, carries the pairs' addresses and the reasons for
//! failures, shows when the peer has died, and takes a long message whose buffer cannot be registered.

mod control;
mod lane;
mod lasting;
mod library;
mod pair;
mod port;
mod rail;
mod ring;
#[cfg(all(test, feature = "rdma-tests"))]
mod tests;
mod windows;

use control::{FREQUENT, Step};
use ibverbs_sys::ibv_wc;
use lane::{Item, Lane, Message};
pub use library::guard_against_fork;
use library::{text, verbs};
use pair::Path;
use rail::{RECEIVE, Rail};
use ring::{CELL, CELLS, HEAD};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};
use windows::Windows;

use super::frame::{Body, Malformed};
use super::matching::{Matching, Order};
use super::network::{peer_timeout, ticks};
use super::obstacle::{Obstacle, Refusal};
use super::parser::{Parser, Sink};
use super::tcp::Sockets;
use super::{Identity, Ticket};
use crate::Settings;

/// The longest message that is copied through slots. Below this, registering its buffers would cost more.
pub const EAGER: usize = 32 << 10;
/// The most completions taken at once.
const BATCH: usize = 16;

#[derive(Default)]
struct Peer {
    /// Its queue pairs, on the rails in turn. The first carries all but long messages.
    lanes: Vec<Lane>,
    /// Whether its pairs are known, and whether they can receive.
    connected: bool,
    ready: bool,
    /// What waits for that.
    deferred: Vec<Order>,
    small_sends: u32,
}

impl Peer {
    /// Its entries among the [`owners`](Verbs::owners).
    fn keys(&self, identity: Identity) -> impl Iterator<Item = ((usize, u32), (Identity, usize))> {
        self.lanes
            .iter()
            .enumerate()
            .map(move |(index, lane)| ((lane.rail, lane.pair.card.number), (identity, index)))
    }
}

/// All the queue pairs of one network. What uses a rail is declared, and so dropped, before it.
pub struct Verbs {
    peers: FxHashMap<Identity, Box<Peer>>,
    /// The peers that were disconnected during this tick, and during the last.
    retiring: Vec<Peer>,
    retired: Vec<Peer>,
    windows: Windows,
    /// What flushes read into.
    sink: Option<rail::Pages>,
    rails: Vec<Rail>,
    /// The peer and the lane of each connected pair, by its rail and number.
    owners: FxHashMap<(usize, u32), (Identity, usize)>,
    /// How many pairs a peer gets on each rail.
    pairs: usize,
    /// The peers that have a ring here.
    friends: Vec<Identity>,
    /// The peers with items to post.
    addressed: Vec<Identity>,
    path: Path,
    /// The ticks that a port may be down. The adapter's retries bridge a shorter gap.
    down_patience: u64,
}

impl Verbs {
    pub fn open(settings: &Settings) -> Result<Self, Refusal> {
        library::load().map_err(|error| Obstacle::NoLibrary.because(error))?;
        let open = |port: port::Port| {
            let gid = port.gid(settings.verbs_gid_index.map(|index| index.0 as u8));
            let partition = port.partition(settings.verbs_partition_key.map(|key| key.0));
            let (gid, partition) =
                gid.and_then(|gid| Ok((gid, partition?))).map_err(|why| Obstacle::NoPath.because(why))?;
            let name = port.name();
            Rail::open(port, gid, partition, settings).map_err(|error| {
                match getrlimit(Resource::Memlock).current {
                    Some(limit) if matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM)) => {
                        Obstacle::LockedMemory
                            .because(format!("{name}: {error}, with ulimit -l at {} KiB", limit >> 10))
                    }
                    _ => Obstacle::NoResources.because(format!("{name}: {error}")),
                }
            })
        };
        let ports = port::choose(settings).map_err(|why| Obstacle::NoDevice.because(why))?;
        let (peers, retiring, retired, owners, friends, addressed) = Default::default();
        let (rails, path) = (ports.into_iter().map(open).collect::<Result<_, _>>()?, Path::new(settings));
        let down_patience = ticks(peer_timeout(settings) / 2);
        Ok(Self {
            peers,
            retiring,
            retired,
            windows: Windows::new(settings.verbs_split),
            pairs: settings.connections.0.max(1).into(),
            sink: None,
            rails,
            owners,
            friends,
            addressed,
            path,
            down_patience,
        })
    }

    /// The port of each rail.
    pub fn ports(&self) -> Vec<String> {
        self.rails.iter().map(|rail| rail.port.name()).collect()
    }

    /// Whether the socket has done its part in reaching `peer`.
    pub fn is_ready(&self, peer: Identity) -> bool {
        self.peers.get(&peer).is_some_and(|peer| peer.ready)
    }

    fn address(&mut self, identity: Identity) {
        if !self.addressed.contains(&identity) {
            self.addressed.push(identity);
        }
    }

    /// Carries an order out, or has the sockets do so.
    pub fn obey(&mut self, order: Order, sockets: &mut Sockets, matching: &mut Matching) {
        let identity = match order {
            Order::Tell(..) | Order::Push(_, None) => return sockets.obey(order, matching),
            Order::Release(ticket) => return self.release(ticket, matching),
            Order::Recall(identity, ticket) => return self.recall(identity, ticket, sockets, matching),
            Order::Disconnect(identity) => {
                self.disconnect(identity, matching);
                return sockets.obey(order, matching);
            }
            Order::Say(identity, _) => identity,
            Order::Eager(job) | Order::Offer(job) | Order::Push(job, _) | Order::Pull(job, _) => {
                // A deferred order may have been overtaken by its transfer's end.
                if matching.target(job.ticket).is_none() {
                    return matching.withdraw(&order);
                }
                job.peer
            }
        };
        let Some(peer) = self.peers.get_mut(&identity) else { return };
        if !peer.ready {
            return peer.deferred.push(order);
        }
        let (lanes, rails) = (&mut peer.lanes[..], &self.rails[..]);
        let mut send = |frame, body| lanes[0].waiting.push_back(Item::Frame(Message::new(frame, body)));
        match order {
            Order::Say(_, frame) => send(frame, Body::Owned(Vec::new())),
            Order::Eager(job) => send(job.frame, Body::Lent(job.ticket, job.span)),
            Order::Offer(job) => self.windows.offer(job, lanes, rails, matching),
            Order::Push(job, Some(window)) | Order::Pull(job, window)
                if self.windows.carry(job, window, lanes, rails, matching) => {}
            _ => sockets.obey(order, matching),
        }
        self.address(identity);
    }

    fn release(&mut self, ticket: Ticket, matching: &mut Matching) {
        // Only a peer that breaks the protocol can end a transfer while our adapter is still at work on it.
        if let Some(peer) = self.windows.worked_for(ticket) {
            matching.disconnect(peer, "ended a transfer that was still under way".into());
        }
        self.windows.release(ticket);
    }

    fn recall(&mut self, identity: Identity, ticket: Ticket, sockets: &mut Sockets, matching: &mut Matching) {
        sockets.recall(identity, ticket);
        let lanes = self.peers.get_mut(&identity).map(|peer| &mut peer.lanes[..]).unwrap_or_default();
        lanes.iter_mut().for_each(|lane| lane.recall(ticket));
        if self.windows.recall(ticket, lanes.len(), matching) {
            sockets.tell(identity, Step::Fence.frame(ticket.0), Vec::new());
        }
    }

    fn disconnect(&mut self, identity: Identity, matching: &mut Matching) {
        let Some(peer) = self.peers.remove(&identity) else { return };
        for lane in &peer.lanes {
            lane.pair.stop();
            self.owners.remove(&(lane.rail, lane.pair.card.number));
        }
        self.friends.retain(|&friend| friend != identity);
        self.windows.disconnect(identity, matching);
        self.retiring.push(*peer);
    }

    /// Posts what has been queued. A peer for which there is no room stays on the list.
    pub fn flush(&mut self, sockets: &mut Sockets, matching: &mut Matching) {
        let mut addressed = std::mem::take(&mut self.addressed);
        addressed.retain(|&identity| {
            let Some(peer) = self.peers.get_mut(&identity).filter(|peer| peer.ready) else { return false };
            let mut lanes = peer.lanes.iter_mut().enumerate().filter(|(_, lane)| !lane.waiting.is_empty());
            let failed = lanes.find_map(|(index, lane)| {
                Some((lane.rail, lane.post(&mut self.rails[lane.rail], index, matching).err()?))
            });
            let Some((rail, error)) = failed else {
                return peer.lanes.iter().any(|lane| !lane.waiting.is_empty());
            };
            peer.ready = false;
            self.fail(identity, rail, &format!("cannot post: {error}"), sockets, matching);
            false
        });
        self.addressed = addressed;
    }

    /// Takes what has come, and what has completed. Says whether there was anything.
    pub fn advance(&mut self, sockets: &mut Sockets, matching: &mut Matching) -> bool {
        let mut found = false;
        for index in 0..self.friends.len() {
            found |= self.read_ring(self.friends[index], sockets, matching);
        }
        let mut completions = [ibv_wc::default(); BATCH];
        for rail in 0..self.rails.len() {
            match self.rails[rail].poll(&mut completions) {
                Ok(count) => {
                    completions[..count].iter().for_each(|done| self.complete(rail, done, sockets, matching));
                    found |= count > 0;
                }
                Err(error) => self.fail_all(rail, &error.to_string(), sockets, matching),
            }
        }
        found
    }

    fn read_ring(&mut self, identity: Identity, sockets: &mut Sockets, matching: &mut Matching) -> bool {
        let Some(lane) = self.peers.get_mut(&identity).map(|peer| &mut peer.lanes[0]) else { return false };
        let mut found = false;
        for _ in 0..CELLS {
            let Some(cell) = lane.inbox.as_mut().and_then(|inbox| inbox.take()) else { break };
            lane.credit(cell.freed().into());
            let mut sink = Sink { peer: identity, matching, mail: sockets.mail.as_mut() };
            let digested = Parser::default().digest(cell.frame(), &mut sink);
            refuse_if_malformed(identity, digested, matching);
            found = true;
        }
        // Where traffic goes both ways, the cells that go back say this for free.
        if let Some(inbox) = lane.inbox.as_mut().filter(|inbox| u32::from(inbox.freed) >= CELLS / 2) {
            lane.waiting.push_back(Step::Freed.item(std::mem::take(&mut inbox.freed).into(), false));
            self.address(identity);
        }
        found
    }

    fn complete(&mut self, rail: usize, done: &ibv_wc, sockets: &mut Sockets, matching: &mut Matching) {
        let slot = (done.wr_id() & RECEIVE != 0).then_some((done.wr_id() & !RECEIVE) as usize);
        if let Some(&(identity, lane)) = self.owners.get(&(rail, done.qp_num)) {
            match (done.error(), slot) {
                (Some((status, _)), _) => {
                    // SAFETY: the library has a constant string for every status.
                    let what = unsafe { text((verbs().ibv_wc_status_str)(status)) };
                    self.fail(identity, rail, &what, sockets, matching);
                    // A later success would retire this request as if it had worked.
                    self.owners.remove(&(rail, done.qp_num));
                }
                (None, Some(slot)) => self.receive(identity, lane, slot, done.len(), sockets, matching),
                (None, None) => self.retire(identity, lane, done.wr_id(), matching),
            }
        }
        if let Some(Err(error)) = slot.map(|slot| self.rails[rail].receive_into(slot)) {
            self.fail_all(rail, &format!("cannot post a receive: {error}"), sockets, matching);
        }
    }

    fn receive(
        &mut self,
        identity: Identity,
        lane: usize,
        slot: usize,
        len: usize,
        sockets: &mut Sockets,
        matching: &mut Matching,
    ) {
        let Some(peer) = self.peers.get_mut(&identity) else { return };
        let lane = &mut peer.lanes[lane];
        let entry = self.rails[lane.rail].slot(slot, len);
        // SAFETY: the slot is the rail's, and the adapter does not have it back yet.
        let bytes = unsafe { std::slice::from_raw_parts(entry.addr as *const u8, entry.length as usize) };
        let mut sink = Sink { peer: identity, matching, mail: sockets.mail.as_mut() };
        if !refuse_if_malformed(identity, lane.parser.digest(bytes, &mut sink), matching) {
            self.owners.remove(&(lane.rail, lane.pair.card.number));
        } else if HEAD + len <= CELL && peer.small_sends < FREQUENT {
            peer.small_sends += 1;
            if peer.small_sends == FREQUENT {
                self.befriend(identity, sockets);
            }
        }
    }

    fn retire(&mut self, identity: Identity, lane: usize, identifier: u64, matching: &mut Matching) {
        let Some(peer) = self.peers.get_mut(&identity) else { return };
        let (lane, mut replies) = (&mut peer.lanes[lane], Vec::new());
        lane.complete(identifier, &mut self.rails[lane.rail], |ticket| {
            replies.extend(self.windows.finish_one(ticket, matching));
        });
        if !replies.is_empty() {
            peer.lanes[0].waiting.extend(replies);
            self.address(identity);
        }
    }

    /// Whether the peers' adapters have all that was meant for them. It asks for the completions that tell.
    pub fn is_drained(&mut self, matching: &Matching) -> bool {
        let mut drained = true;
        for (&identity, peer) in self.peers.iter_mut().filter(|(identity, _)| !matching.is_lost(**identity)) {
            for lane in peer.lanes.iter_mut().filter(|lane| lane.silent > 0 && lane.waiting.is_empty()) {
                lane.waiting.push_back(Step::Nothing.item(0, true));
                self.addressed.push(identity);
            }
            drained &= peer.lanes.iter().all(Lane::is_idle);
        }
        drained
    }
}

/// Gives `peer` up if what it sent was malformed. True if it was not.
fn refuse_if_malformed(peer: Identity, digested: Result<(), Malformed>, matching: &mut Matching) -> bool {
    digested.map_err(|what| matching.refuse(peer, what)).is_ok()
}
