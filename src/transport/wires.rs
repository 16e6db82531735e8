//! Joins the matching of a network to what carries its frames.

use std::io;

use super::Counters;
use super::address::{Address, Identity, Secret};
use super::frame::EAGER;
use super::matching::Matching;
use super::network::peer_timeout;
use super::tcp::Sockets;
use crate::Settings;

/// A wait for one peer reads its socket directly, and asks the poller about the others once in this many turns.
const POLLER_PERIOD: u32 = 4;

/// All that a network's lock guards.
pub struct Wires {
    pub matching: Matching,
    pub sockets: Sockets,
    turn: u32,
}

impl Wires {
    pub fn tcp(settings: &Settings, secret: Secret) -> io::Result<Self> {
        let sockets = Sockets::open(&settings.tcp_interfaces, secret, peer_timeout(settings))?;
        Ok(Self { matching: Matching::new(EAGER), sockets, turn: 0 })
    }

    pub fn counters(&self) -> Counters {
        let (connections, refused) = (self.sockets.connections() as u64, self.sockets.door.refused);
        Counters { connections, refused, ..self.matching.counters }
    }

    pub fn reach(&mut self, peer: &Address) {
        self.sockets.reach(peer, &mut self.matching);
    }

    /// Carries out the matching's orders, and those that follow from them.
    pub fn settle(&mut self) {
        loop {
            while let Some(order) = self.matching.orders.pop_front() {
                self.sockets.obey(order, &mut self.matching);
            }
            self.sockets.flush(&mut self.matching);
            if self.matching.orders.is_empty() {
                return;
            }
        }
    }

    /// One turn of a wait, which may be for one peer above all.
    pub fn advance(&mut self, awaited: Option<Identity>) {
        self.turn = self.turn.wrapping_add(1);
        let awaited = awaited.filter(|_| !self.turn.is_multiple_of(POLLER_PERIOD));
        if !awaited.is_some_and(|peer| self.sockets.attend(peer, &mut self.matching)) {
            self.sockets.advance(&mut self.matching);
        }
        self.settle();
    }

    /// A turn that leaves nothing out.
    pub fn advance_all(&mut self) {
        self.sockets.advance(&mut self.matching);
        self.settle();
    }

    pub fn tick(&mut self) {
        self.sockets.tick(&mut self.matching);
        self.matching.tick();
        self.settle();
    }

    pub fn is_drained(&mut self) -> bool {
        self.sockets.is_drained()
    }
}
