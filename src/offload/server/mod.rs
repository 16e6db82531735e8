//! The aggregation node: one thread that takes turns with its groups and its lobby.

mod group;
mod requests;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use group::Group;
use requests::Requests;
use tiercoll_algorithms::Result;
use tiercoll_sharp::lobby::{self, Reply, Request, Usage};
use tiercoll_sharp::{Ledger, Quotas, Refusal};

use super::{Key, client};
use crate::Settings;
use crate::transport::{Identity, Interface, LOBBY, Network, Transport};

/// How often the node looks for processes that it can forget.
const SWEEP: Duration = Duration::from_millis(100);

/// An aggregation node that is listening.
pub struct Server {
    network: Network,
    ledger: RefCell<Ledger>,
    failed: Cell<u64>,
    /// The peers dropped for their requests.
    dropped: Cell<u64>,
}

/// What a node has while it serves.
#[derive(Default)]
struct Service<'a> {
    groups: HashMap<u64, Group<'a>>,
    /// The processes that have said hello and are still connected. The node learns if one of these dies.
    greeted: HashSet<Identity>,
}

impl Server {
    /// Listens at `socket` for holders of `key`.
    pub fn new(
        settings: &Settings,
        transport: Transport,
        socket: SocketAddr,
        key: Key,
        quotas: Quotas,
    ) -> Result<Self> {
        let network = client::open(settings, transport, Interface::Socket(socket), key)?;
        Ok(Self { network, ledger: Ledger::new(quotas).into(), failed: 0.into(), dropped: 0.into() })
    }

    /// Where it listens.
    pub fn socket(&self) -> SocketAddr {
        self.network.address().sockets().next().expect("a network has a listener")
    }

    /// Its statistics.
    pub fn usage(&self) -> Usage {
        let counters = self.network.counters();
        Usage {
            ledger: self.ledger.borrow().clone(),
            failed: self.failed.get(),
            connections: counters.connections,
            held: counters.held,
            strangers: counters.refused,
            malformed: counters.malformed + self.dropped.get(),
        }
    }

    /// Serves until `stop` is set, and then tells the hosts of its groups.
    pub fn serve(&self, stop: &AtomicBool) {
        // Nothing wakes a sleeper for RDMA, so there it stays awake for longer, and then only naps.
        let (awake, nap) = match self.network.name() == Transport::Verbs.name() {
            true => (Duration::from_millis(100), Duration::from_micros(200)),
            false => (Duration::from_micros(50), Duration::from_millis(10)),
        };
        let (mut service, mut requests) = (Service::default(), Requests::default());
        let (mut collected, mut active, mut swept) = (0, Instant::now(), Instant::now());
        while !stop.load(Relaxed) {
            let dropped = requests.turn(&self.network, |peer, request| service.answer(self, peer, request));
            self.dropped.set(self.dropped.get() + dropped);
            service.turn(self);

            let now = Instant::now();
            if now - swept > SWEEP {
                swept = now;
                service.forget(self, &requests);
            }
            if std::mem::replace(&mut collected, self.network.collected()) != collected {
                active = now;
            } else if now - active > awake {
                self.network.pause(nap);
            }
        }
        for (tag, group) in &service.groups {
            self.network.abandon(*tag, &format!("{} was stopped", group.name));
        }
        self.network.shut_down();
        // An adapter may still have the lobby's buffers, and the process is about to end.
        std::mem::forget(requests);
    }
}

impl<'a> Service<'a> {
    fn answer(&mut self, server: &'a Server, peer: Identity, request: &[u8]) -> Reply {
        match Request::parse(request)? {
            Request::Hello(_) => drop(self.greeted.insert(peer)),
            Request::Open(group) => self.open(server, group)?,
            Request::Usage => return Ok(Some(server.usage())),
        }
        Ok(None)
    }

    fn open(&mut self, server: &'a Server, group: lobby::Group) -> std::result::Result<(), Refusal> {
        let own = server.network.address().identity();
        let is_watched = |peer: lobby::Contact| match peer.socket {
            Some(socket) => socket.port() != 0 && peer.identity != own,
            None => self.greeted.contains(&peer.identity),
        };
        if group.tag == LOBBY || self.groups.contains_key(&group.tag) || !group.peers().all(is_watched) {
            return Err(Refusal::Request);
        }
        let grant = server.ledger.borrow_mut().admit(group.job, &group.place());
        tracing::debug!(job = group.job, children = group.children.len(), ?grant, "a group was asked for");
        self.groups.insert(group.tag, Group::start(server, group, grant?));
        Ok(())
    }

    fn turn(&mut self, server: &Server) {
        for (_, group) in self.groups.extract_if(|_, group| group.has_ended(server)) {
            server.ledger.borrow_mut().release(group.grant);
        }
    }

    /// Drops all that is kept of processes that are gone, once nothing names them.
    fn forget(&mut self, server: &Server, requests: &Requests) {
        let named =
            |peer| requests.has(peer) || self.groups.values().any(|group| group.peers.contains(&peer));
        for peer in server.network.forget_lost(named) {
            self.greeted.remove(&peer);
        }
    }
}
