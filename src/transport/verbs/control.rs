//! What two processes' RDMA wires say to each other about themselves, and what their adapters say.

use bytemuck::{bytes_of, cast_slice, pod_collect_to_vec, try_pod_read_unaligned};

use super::lane::{Item, Lane, Message};
use super::pair::{Card, Pair};
use super::rail::Event;
use super::ring::{CELLS, Inbox, Outbox};
use super::{Peer, Verbs};
use crate::transport::frame::{Body, Frame, Kind, note};
use crate::transport::matching::Matching;
use crate::transport::tcp::Sockets;
use crate::transport::{Identity, RAILS, Ticket};

/// How many small sends make a peer a frequent one.
pub const FREQUENT: u32 = 16;
/// How many peers get a ring. Each costs every poll a look.
const RINGS: usize = 16;

/// The `number` of a [`Kind::Verbs`] frame.
#[derive(Clone, Copy)]
pub enum Step {
    /// By socket: the payload is the card of each of the sender's pairs, on its `total` rails in turn.
    Cards,
    /// By socket: its pairs can receive.
    Ready,
    /// By socket: the payload is a window on a ring for the receiver to write.
    Ring,
    /// `total` cells of that ring are free again.
    Freed,
    /// By socket, behind the abort of a tag: it wants a fence on each lane for its ticket `total`.
    Fence,
    /// One of those fences.
    Fenced,
    /// Nothing but a request whose completion answers for those before it.
    Nothing,
}

impl Step {
    const ALL: [Self; 7] =
        [Self::Cards, Self::Ready, Self::Ring, Self::Freed, Self::Fence, Self::Fenced, Self::Nothing];

    pub fn frame(self, total: usize) -> Frame {
        Frame::new(Kind::Verbs, 0, self as u32, total)
    }

    /// The step as a send, behind all else on its lane if it is `last`.
    pub fn item(self, total: usize, last: bool) -> Item {
        Item::Frame(Message { last, ..Message::new(self.frame(total), Body::Owned(Vec::new())) })
    }
}

impl Verbs {
    /// Makes this end's pairs for a peer that has none, and tells it of them.
    pub fn reach(&mut self, identity: Identity, sockets: &mut Sockets, matching: &mut Matching) {
        if self.peers.contains_key(&identity) || matching.is_lost(identity) {
            return;
        }
        let mut peer = Box::<Peer>::default();
        for (index, rail) in (0..self.pairs).flat_map(|_| self.rails.iter().enumerate()) {
            match Pair::new(rail, self.path) {
                Ok(pair) => peer.lanes.push(Lane::new(pair, index)),
                Err(error) => {
                    return self.fail(identity, index, &format!("no queue pair: {error}"), sockets, matching);
                }
            }
        }
        let cards: Vec<Card> = peer.lanes.iter().map(|lane| lane.pair.card).collect();
        sockets.tell(identity, Step::Cards.frame(self.rails.len()), cast_slice(&cards).to_vec());
        self.peers.insert(identity, peer);
    }

    /// Gives a peer up, and tells it so by socket.
    #[cold]
    pub(super) fn fail(
        &self,
        peer: Identity,
        rail: usize,
        what: &str,
        sockets: &mut Sockets,
        matching: &mut Matching,
    ) {
        if !matching.is_lost(peer) {
            let way = format!("through {}: {what}", self.rails[rail].port.name());
            sockets.tell(
                peer,
                Frame::new(Kind::Broken, 0, 0, 0),
                note(&format!("it cannot reach this rank {way}")),
            );
            matching.lose(peer, format!("cannot be reached {way}"));
        }
    }

    pub(super) fn fail_all(&self, rail: usize, what: &str, sockets: &mut Sockets, matching: &mut Matching) {
        for (&identity, _) in
            self.peers.iter().filter(|(_, peer)| peer.lanes.iter().any(|lane| lane.rail == rail))
        {
            self.fail(identity, rail, what, sockets, matching);
        }
    }

    /// Acts on a [`Kind::Verbs`] frame.
    pub fn hear(
        &mut self,
        identity: Identity,
        frame: &Frame,
        payload: &[u8],
        sockets: &mut Sockets,
        matching: &mut Matching,
    ) {
        self.reach(identity, sockets, matching);
        let Some(peer) = self.peers.get_mut(&identity) else { return };
        let total = frame.total as usize;
        match Step::ALL.get(frame.number as usize) {
            Some(Step::Cards)
                if !peer.connected
                    && (1..=RAILS).contains(&total)
                    && !payload.is_empty()
                    && payload.len().is_multiple_of(total * size_of::<Card>()) =>
            {
                // Both ends keep the rails that both have, and as many pairs on each as both have.
                let (cards, rails): (Vec<Card>, _) =
                    (pod_collect_to_vec(payload), total.min(self.rails.len()));
                peer.lanes.retain(|lane| lane.rail < rails);
                peer.lanes.truncate(cards.len() / total * rails);
                peer.connected = true;
                self.owners.extend(peer.keys(identity));
                for (lane, card) in
                    peer.lanes.iter().zip(cards.chunks(total).flat_map(|round| &round[..rails]))
                {
                    let rail = lane.rail;
                    if let Err(error) = lane.pair.connect(&self.rails[rail], self.path, card) {
                        return self.fail(identity, rail, &format!("no path: {error}"), sockets, matching);
                    }
                }
                sockets.tell(identity, Step::Ready.frame(0), Vec::new());
            }
            Some(Step::Ready) if peer.connected => {
                peer.ready = true;
                matching.orders.extend(peer.deferred.drain(..));
            }
            Some(Step::Ring) if peer.lanes[0].outbox.is_none() => {
                peer.lanes[0].outbox = try_pod_read_unaligned(payload).ok().map(Outbox::new);
            }
            Some(Step::Freed) => peer.lanes[0].credit(total),
            Some(Step::Fence) if peer.ready => {
                peer.lanes.iter_mut().for_each(|lane| lane.waiting.push_back(Step::Fenced.item(total, true)));
            }
            Some(Step::Fenced) => self.windows.fenced(identity, Ticket(total), matching),
            Some(Step::Nothing) => {}
            _ => matching.refuse(identity, "an RDMA frame out of turn"),
        }
        self.address(identity);
    }

    /// Gives a frequent peer a ring, if there is one to give.
    pub(super) fn befriend(&mut self, identity: Identity, sockets: &mut Sockets) {
        if let Some(peer) = self.peers.get_mut(&identity).filter(|_| self.friends.len() < RINGS)
            && let Ok(inbox) = Inbox::new(&self.rails[0])
        {
            sockets.tell(identity, Step::Ring.frame(0), bytes_of(&inbox.window()).to_vec());
            peer.lanes[0].inbox = Some(inbox);
            self.friends.push(identity);
        }
    }

    /// Lets a tick pass.
    pub fn tick(&mut self, sockets: &mut Sockets, matching: &mut Matching) {
        for index in 0..self.rails.len() {
            while let Some((port, event)) = self.rails[index].event() {
                // The ports of one adapter share its events.
                for other in 0..self.rails.len() {
                    let its = &self.rails[other].port;
                    if its.device == self.rails[index].port.device
                        && port.is_none_or(|port| port == its.number)
                    {
                        self.notice(other, &event, sockets, matching);
                    }
                }
            }
            if let Some(down) = &mut self.rails[index].down {
                *down += 1;
                if *down >= self.down_patience {
                    self.fail_all(index, "the port is down", sockets, matching);
                }
            }
        }
        for peer in self.windows.tick() {
            matching.disconnect(peer, "did not stop using the buffers of a failed call".into());
        }
        // A stopped pair is kept until the receives that it had taken from the shared queue have come back.
        for peer in std::mem::replace(&mut self.retired, std::mem::take(&mut self.retiring)) {
            for mut lane in peer.lanes {
                lane.complete(u64::MAX, &mut self.rails[lane.rail], drop);
            }
        }
    }

    fn notice(&mut self, rail: usize, event: &Event, sockets: &mut Sockets, matching: &mut Matching) {
        match event {
            Event::PortDown => _ = self.rails[rail].down.get_or_insert(0),
            Event::PortUp => self.rails[rail].down = None,
            Event::Pair(number, what) => {
                if let Some(&(peer, _)) = self.owners.get(&(rail, *number)) {
                    self.fail(peer, rail, what, sockets, matching);
                }
            }
            Event::Fatal(what) => self.fail_all(rail, what, sockets, matching),
        }
    }
}

impl Lane {
    /// Counts cells of the peer's ring as free again.
    pub(super) fn credit(&mut self, cells: usize) {
        if let Some(outbox) = &mut self.outbox {
            outbox.free = (outbox.free as usize).saturating_add(cells).min(CELLS as usize) as u32;
        }
    }
}
