//! The agreed table of where a team's ranks are.

use std::hash::BuildHasher;
use std::iter::once;
use std::ops::{Range, RangeInclusive};

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Where one rank runs. The numbers are only ever compared for equality.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// The switch that its host hangs from.
    pub switch: u64,
    /// Its host.
    pub host: u64,
    /// Its NUMA node within the host.
    pub numa: u32,
    /// Its last-level cache within the host.
    pub cache: u32,
}

impl Location {
    /// The NUMA node or cache of a rank that may run in several.
    pub const UNKNOWN: u32 = u32::MAX;
}

/// What rules and preconditions may know of a team. It is the same on all its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The number of ranks.
    pub ranks: usize,
    /// The number of nodes.
    pub nodes: usize,
    /// The most ranks on one node.
    pub ranks_per_node: usize,
    /// Whether each node, and each switch, holds a run of consecutive ranks.
    pub blocked: bool,
    /// Whether the ranks of each node may read each other's private memory.
    pub single_copy: bool,
    /// Whether the ranks of each node are known to share one last-level cache.
    pub shared_cache: bool,
}

/// A team's ranks by node. Nodes are numbered switch by switch, and then in the order of their lowest ranks.
#[derive(Clone, Debug)]
pub struct Placement {
    /// For each rank, its node and its number there.
    seats: Vec<(u32, u32)>,
    /// The ranks, node by node.
    ranks: Vec<u32>,
    /// Where each node starts in `ranks`, and where the last ends.
    starts: Vec<u32>,
    /// For each node, its switch.
    switches: Vec<u32>,
    /// The first node of each switch, and the number of nodes.
    switch_starts: Vec<u32>,
    /// The fewest and the most ranks on a node.
    crowding: RangeInclusive<usize>,
    /// Whether `ranks` ascends.
    blocked: bool,
    shared_cache: bool,
}

impl Placement {
    /// Builds the table from each rank's location, in linear time.
    pub fn new(locations: &[Location]) -> Self {
        Self::of(locations.len(), |rank| locations[rank])
    }

    /// Like [`new`](Self::new), for `count` ranks whose locations are stored in some other form.
    pub fn of(count: usize, locate: impl Fn(usize) -> Location) -> Self {
        // Fresh pages cost more than the work, so each table first serves another purpose.
        let Hosts { mut seats, sizes, mut switches, switch_sizes, shared_cache } = Hosts::of(count, locate);

        // A counting sort of the nodes by switch.
        let switch_starts = summed(once(0).chain(switch_sizes).collect());
        let (mut free, mut starts) = (switch_starts.clone(), vec![0; switches.len() + 1]);
        let mut unsorted = switches.iter();
        for rank in 0..count {
            let lowest = seats[rank].0 as usize;
            if lowest == rank {
                let node = &mut free[*unsorted.next().expect("each host has a switch") as usize];
                (seats[rank].0, starts[*node as usize + 1]) = (*node, sizes[rank]);
                *node += 1;
            } else {
                seats[rank].0 = seats[lowest].0;
            }
        }
        for (switch, nodes) in (0..).zip(switch_starts.windows(2)) {
            switches[nodes[0] as usize..nodes[1] as usize].fill(switch);
        }
        let size = |size: Option<u32>| size.map_or(0, |size| size as usize);
        let crowding = size(starts[1..].iter().copied().min())..=size(starts.iter().copied().max());

        let (starts, mut ranks) = (summed(starts), sizes);
        for (rank, &(node, member)) in (0..).zip(&seats) {
            ranks[(starts[node as usize] + member) as usize] = rank;
        }
        let blocked = ranks.is_sorted();
        Self { seats, ranks, starts, switches, switch_starts, crowding, blocked, shared_cache }
    }

    /// The number of ranks.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.seats.len()
    }

    /// The number of nodes.
    #[inline]
    pub fn nodes(&self) -> usize {
        self.switches.len()
    }

    /// The node that `rank` is on.
    #[inline]
    pub fn node_of(&self, rank: usize) -> usize {
        self.seats[rank].0 as usize
    }

    /// The number of `rank` among the members of its node's board.
    #[inline]
    pub fn member_of(&self, rank: usize) -> usize {
        self.seats[rank].1 as usize
    }

    /// The ranks on `node`, ascending.
    #[inline]
    pub fn ranks_on(&self, node: usize) -> &[u32] {
        &self.ranks[self.starts[node] as usize..self.starts[node + 1] as usize]
    }

    /// How many ranks the nodes before `node` have. `node` may be the number of nodes.
    #[inline]
    pub fn ranks_before(&self, node: usize) -> usize {
        self.starts[node] as usize
    }

    /// The fewest ranks on one node.
    #[inline]
    pub fn fewest(&self) -> usize {
        *self.crowding.start()
    }

    /// The most ranks on one node.
    #[inline]
    pub fn most(&self) -> usize {
        *self.crowding.end()
    }

    /// See [`Shape::blocked`].
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// The number of switches.
    #[inline]
    pub fn switches(&self) -> usize {
        self.switch_starts.len() - 1
    }

    /// The nodes that hang from `switch`.
    #[inline]
    pub fn nodes_on(&self, switch: usize) -> Range<usize> {
        self.switch_starts[switch] as usize..self.switch_starts[switch + 1] as usize
    }

    /// The switch that `node` hangs from. Switches are numbered in the order of their lowest nodes.
    pub fn switch_of(&self, node: usize) -> usize {
        self.switches[node] as usize
    }

    /// The team's shape, given whether cross-memory attach works throughout.
    pub fn shape(&self, single_copy: bool) -> Shape {
        Shape {
            ranks: self.ranks(),
            nodes: self.nodes(),
            ranks_per_node: self.most(),
            blocked: self.blocked,
            shared_cache: self.shared_cache,
            single_copy,
        }
    }
}

/// The ranks by host, where a host is known by its lowest rank.
struct Hosts {
    /// For each rank, its host and its number there.
    seats: Vec<(u32, u32)>,
    /// How many ranks each host has, and 0 for the ranks that are not one's lowest.
    sizes: Vec<u32>,
    /// The switch of one host after another, and how many hosts each switch has.
    switches: Vec<u32>,
    switch_sizes: Vec<u32>,
    shared_cache: bool,
}

impl Hosts {
    fn of(count: usize, locate: impl Fn(usize) -> Location) -> Self {
        let (mut hosts, mut switch_numbers) = (HashTable::with_capacity(count), FxHashMap::default());
        let host_of = |rank: &u32| locate(*rank as usize).host;
        let hash = |rank: &u32| FxBuildHasher.hash_one(host_of(rank));
        let (mut seats, mut sizes) = (Vec::with_capacity(count), vec![0; count]);
        let (mut switches, mut switch_sizes, mut shared_cache) =
            (Vec::with_capacity(count), Vec::new(), true);
        for rank in 0..count as u32 {
            let Location { switch, host, cache, .. } = locate(rank as usize);
            let lowest =
                *hosts.entry(hash(&rank), |other| host_of(other) == host, hash).or_insert(rank).get();
            if lowest == rank {
                let number = *switch_numbers.entry(switch).or_insert_with(|| {
                    switch_sizes.push(0);
                    switch_sizes.len() - 1
                });
                switches.push(number as u32);
                switch_sizes[number] += 1;
            }
            seats.push((lowest, sizes[lowest as usize]));
            sizes[lowest as usize] += 1;
            shared_cache &= cache != Location::UNKNOWN && cache == locate(lowest as usize).cache;
        }
        Self { seats, sizes, switches, switch_sizes, shared_cache }
    }
}

/// Each number with all those before it added.
fn summed(mut numbers: Vec<u32>) -> Vec<u32> {
    let mut sum = 0;
    for number in &mut numbers {
        sum += *number;
        *number = sum;
    }
    numbers
}
