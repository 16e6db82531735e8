//! Lost peers and abandoned tags.

use rustc_hash::FxHashMap;

use super::{Half, Mailbox, Matching, Order, Stage, Transfer};
use crate::transport::frame::{Frame, Kind, Malformed, note};
use crate::transport::{Address, Identity, Stall, Ticket};

/// The ticks between the loss of a peer and the failure of its transfers. A peer may have ended only because
/// another did, and this lets the first cause arrive.
const GRACE: u32 = 5;

/// Why a transfer did not happen.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The peer is out of reach for good.
    #[error("the peer {why}")]
    Lost {
        /// Who.
        peer: Identity,
        /// The rest of a sentence that starts with the peer's name.
        why: String,
    },
    /// This process or another abandoned the tag, for this reason.
    #[error("{0}")]
    Abandoned(String),
}

impl Failure {
    pub(super) fn closed() -> Self {
        Self::Abandoned("the tag is not open".into())
    }
}

#[derive(Default)]
pub struct Losses {
    /// With the ticks of grace that each has left.
    recent: Vec<(Identity, String, u32)>,
    pub(super) settled: FxHashMap<Identity, String>,
}

impl Losses {
    pub fn check(&self, peer: Identity) -> Result<(), Failure> {
        self.settled.get(&peer).map_or(Ok(()), |why| Err(Failure::Lost { peer, why: why.clone() }))
    }
}

impl Mailbox {
    pub(super) fn check(&self) -> Result<(), Failure> {
        self.failure.clone().map_or(Ok(()), |why| Err(Failure::Abandoned(why)))
    }
}

impl Matching {
    pub fn is_lost(&self, peer: Identity) -> bool {
        self.losses.settled.contains_key(&peer) || self.losses.recent.iter().any(|loss| loss.0 == peer)
    }

    /// The loss of `peer`, once it is settled.
    pub fn check(&self, peer: Identity) -> Result<(), Failure> {
        self.losses.check(peer)
    }

    /// Notes that `peer` is out of reach. The first reason stands.
    pub fn lose(&mut self, peer: Identity, why: String) {
        if !self.is_lost(peer) {
            tracing::debug!(peer, why, "a peer is lost");
            self.losses.recent.push((peer, why, GRACE));
        }
    }

    /// Gives up a peer that has broken the protocol.
    pub fn refuse(&mut self, peer: Identity, what: Malformed) {
        self.counters.malformed += 1;
        self.lose(peer, format!("sent {what}"));
    }

    /// Lets a tick pass.
    pub fn tick(&mut self) {
        let over = |(.., grace): &mut (Identity, String, u32)| {
            *grace -= 1;
            *grace == 0
        };
        for (peer, why, _) in self.losses.recent.extract_if(.., over).collect::<Vec<_>>() {
            self.disconnect(peer, why);
        }
    }

    /// Closes the way to `peer` now, and fails its transfers.
    pub fn disconnect(&mut self, peer: Identity, why: String) {
        self.orders.push_back(Order::Disconnect(peer));
        let why = self.losses.settled.entry(peer).or_insert(why).clone();
        self.recall(|transfer| transfer.peer == peer, &Failure::Lost { peer, why });
    }

    fn recall(&mut self, chosen: impl Fn(&Transfer) -> bool, failure: &Failure) {
        for (&ticket, transfer) in &mut self.transfers {
            if transfer.is_live() && chosen(transfer) {
                transfer.stage = Stage::Recalled(failure.clone());
                if let Some(mailbox) = self.mailboxes.get_mut(&transfer.tag) {
                    mailbox.forget(transfer);
                }
                self.orders.push_back(Order::Recall(transfer.peer, Ticket(ticket)));
            }
        }
    }

    /// Ends a recalled transfer, whose buffer the wire has let go of.
    pub fn released(&mut self, ticket: Ticket) {
        if let Some(transfer) = self.transfers.get_mut(&ticket.0)
            && let Stage::Recalled(failure) = &transfer.stage
        {
            transfer.stage = Stage::Ended(Err(failure.clone()));
        }
    }

    /// Fails the tag's transfers, now and later, and passes the reason on. Each process does so once.
    pub fn abort(&mut self, tag: u64, why: &str) {
        let Some(mailbox) = self.mailboxes.get_mut(&tag).filter(|mailbox| mailbox.failure.is_none()) else {
            return;
        };
        mailbox.failure = Some(why.into());
        let known = mailbox
            .next
            .keys()
            .chain(mailbox.inbound.keys().chain(mailbox.outbound.keys()).map(|key| &key.0));
        let mut told: FxHashMap<_, _> = known.map(|&peer| (peer, Address::new(peer, &[]))).collect();
        told.extend(mailbox.relays.iter().map(|relay| (relay.identity, *relay)));
        for address in told.into_values() {
            self.orders.push_back(Order::Tell(address, Frame::new(Kind::Abort, tag, 0, 0), note(why)));
        }
        self.recall(|transfer| transfer.tag == tag, &Failure::Abandoned(why.into()));
    }

    /// Tells `peer` of a stall under `tag`.
    pub fn tell(&mut self, peer: Address, tag: u64, stall: Stall) {
        let frame = Frame::new(Kind::Stalled, tag, 0, stall.call as usize).signed(stall.signature);
        self.orders.push_back(Order::Tell(peer, frame, Vec::new()));
    }

    /// The latest stall that each peer has told of under `tag`.
    pub fn stalls(&self, tag: u64) -> Result<FxHashMap<Identity, Stall>, Failure> {
        let mailbox = self.mailboxes.get(&tag).ok_or_else(Failure::closed)?;
        mailbox.check().map(|()| mailbox.stalls.clone())
    }

    /// Whether the wire may still touch a buffer of the tag.
    pub fn is_in_use(&self, tag: u64) -> bool {
        self.transfers
            .values()
            .any(|transfer| transfer.tag == tag && !matches!(transfer.stage, Stage::Ended(_)))
    }

    /// Forgets a tag that is not in use.
    pub fn close(&mut self, tag: u64) {
        self.closed.as_mut().map(|closed| closed.insert(tag));
        let Some(mailbox) = self.mailboxes.remove(&tag) else { return };
        self.transfers.retain(|_, transfer| transfer.tag != tag);
        for ((peer, _), half) in mailbox.inbound.into_iter().chain(mailbox.outbound) {
            if let Half::Theirs(frame, payload) = half {
                self.discharge(peer, &frame, &payload);
            }
        }
    }
}
