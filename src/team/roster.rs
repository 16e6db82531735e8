//! Who is in a team and what they can do together. Teams of the same processes share one roster.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use tiercoll_algorithms::{Location, Placement, Shape, Tree};

use super::Bootstrap;
use super::accord::Claim;
use super::join::{Inbox, exchange};
use crate::offload::Site;
use crate::rules::Selector;
use crate::shm::{Address, Peer, SharedMemory};
use crate::topology::digest;
use crate::transport::Route;
use crate::{Context, Reason, Settings};

/// How many rosters a process remembers.
const REMEMBERED: usize = 32;
/// How many of them it offers to a new team.
pub(super) const OFFERED: usize = 3;

/// What a process tells a team that does not know it yet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    address: Address,
    switch: u64,
    host: u64,
    numa: u32,
    cache: u32,
    settings: Claim,
    /// A digest of tiercoll's version.
    version: u32,
    /// Its number in the job, where the launcher tells it, or else in the team.
    number: u32,
}

/// How far a rank got with the others on its node.
const UNMAPPED: u8 = 0;
const MAPPED: u8 = 1;
const SINGLE_COPY: u8 = 2;

/// The agreed facts about one list of processes.
pub(crate) struct Roster {
    /// A digest of the processes in rank order.
    pub key: u64,
    pub rank: usize,
    /// Empty for a rank alone.
    numbers: Vec<u32>,
    pub placement: Placement,
    pub shape: Shape,
    /// The tree over this node's members, and their segments.
    pub tree: Tree,
    pub peers: Vec<Arc<Peer>>,
    /// This process's settings, with the team's job-wide ones.
    pub settings: Arc<Settings>,
    pub selector: Selector,
    pub site: Site,
    /// Present if its nodes are joined by one of our own transports.
    pub route: Option<Route>,
}

impl Roster {
    fn new(
        settings: Arc<Settings>,
        key: u64,
        rank: usize,
        locate: impl Fn(usize) -> Location,
        placement: Placement,
        single_copy: bool,
    ) -> Self {
        let neighbours = placement.ranks_on(placement.node_of(rank));
        let tree = Tree::new(&neighbours.iter().map(|&rank| locate(rank as usize)).collect::<Vec<_>>());
        let shape = placement.shape(single_copy);
        Self {
            key,
            rank,
            shape,
            tree,
            peers: Vec::new(),
            numbers: Vec::new(),
            route: None,
            site: Site::default(),
            selector: Selector::new(&settings, &shape),
            settings,
            placement,
        }
    }

    /// The number that messages give the team's `rank`: its number in the job, where that is known.
    pub fn number(&self, rank: usize) -> usize {
        self.numbers.get(rank).map_or(self.settings.rank.unwrap_or(0), |&number| number as usize)
    }

    /// The roster of this process alone.
    pub fn alone(context: &Context) -> Self {
        let placement = Placement::new(&[context.location]);
        Self::new(context.accord.held().settings, 0, 0, |_| context.location, placement, false)
    }

    /// Introduces the processes to each other, and tries each facility. Collective.
    pub(super) fn agree(
        context: &Arc<Context>,
        shared: &SharedMemory,
        bootstrap: &dyn Bootstrap,
        mut inbox: Inbox,
        key: u64,
    ) -> Result<Self, Reason> {
        let Location { switch, host, numa, cache } = context.location;
        let (held, version) = (context.accord.held(), digest(env!("CARGO_PKG_VERSION")) as u32);
        let number = context.settings.rank.unwrap_or(bootstrap.rank()) as u32;
        let cards = inbox.exchange(
            bootstrap,
            Card {
                address: shared.pool.address(),
                switch,
                host,
                numa,
                cache,
                settings: held.claim,
                version,
                number,
            },
        )?;
        let alike = cards.iter().take_while(|card| card.version == version);
        let mut numbers = Vec::with_capacity(cards.len());
        numbers.extend(alike.map(|card| card.number));
        if numbers.len() < cards.len() {
            return Err("the ranks' versions of tiercoll differ");
        }
        let settings = context.accord.settle(bootstrap, held, cards.iter().map(|card| card.settings))?;
        let locate = |rank: usize| {
            let Card { switch, host, numa, cache, .. } = cards[rank];
            Location { switch, host, numa, cache }
        };
        let (placement, rank) = (Placement::of(cards.len(), locate), bootstrap.rank());

        let neighbours = placement.ranks_on(placement.node_of(rank)).iter();
        let peers: std::io::Result<Vec<_>> =
            neighbours.map(|&rank| shared.attach(&cards[rank as usize].address)).collect();
        let reached = match &peers {
            Ok(peers) if peers.iter().all(|peer| peer.probe().is_ok()) => SINGLE_COPY,
            Ok(_) => MAPPED,
            Err(error) => {
                tracing::info!(%error, "cannot map a neighbour's shared memory");
                UNMAPPED
            }
        };
        let reached = exchange(bootstrap, reached)?.into_iter().min().unwrap_or(UNMAPPED);
        let Some(peers) = peers.ok().filter(|_| reached != UNMAPPED) else {
            return Err("a rank could not map its neighbours' shared memory");
        };
        if reached == MAPPED {
            context.report.fell_back("single_copy", "the system refuses cross-memory attach to a rank");
        }
        let route = match placement.nodes() {
            1 => None,
            _ => Route::agree(context, bootstrap, &settings.transports, &numbers)?,
        };
        Ok(Self {
            peers,
            numbers,
            route,
            ..Self::new(settings, key, rank, locate, placement, reached == SINGLE_COPY)
        })
    }
}

/// The rosters that this process used last, latest first.
#[derive(Default)]
pub(crate) struct Rosters(Mutex<VecDeque<Arc<Roster>>>);

impl Rosters {
    /// The latest rosters in which this process was `rank` of `ranks`.
    pub(super) fn candidates(&self, rank: usize, ranks: usize) -> [Option<Arc<Roster>>; OFFERED] {
        let rosters = self.0.lock().unwrap();
        let mut fitting = rosters.iter().filter(|roster| (roster.rank, roster.shape.ranks) == (rank, ranks));
        std::array::from_fn(|_| fitting.next().cloned())
    }

    /// Notes a use of `roster`.
    pub(super) fn remember(&self, roster: &Arc<Roster>) {
        let mut rosters = self.0.lock().unwrap();
        if rosters.front().is_none_or(|latest| !Arc::ptr_eq(latest, roster)) {
            rosters.retain(|other| other.key != roster.key);
            rosters.push_front(roster.clone());
            rosters.truncate(REMEMBERED);
        }
    }
}

#[cfg(test)]
impl Rosters {
    pub fn forget(&self) {
        self.0.lock().unwrap().clear();
    }
}
