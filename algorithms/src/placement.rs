//! The agreed table of where a team's ranks are.

use std::collections::HashMap;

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

/// What rules and preconditions may know of a team. It is the same on all its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The number of ranks.
    pub ranks: usize,
    /// The number of nodes.
    pub nodes: usize,
    /// The most ranks on one node.
    pub ranks_per_node: usize,
    /// Whether each node holds a run of consecutive ranks.
    pub blocked: bool,
    /// Whether the ranks of each node may read each other's private memory.
    pub single_copy: bool,
}

/// A team's ranks by node. Nodes are numbered in the order of their lowest ranks.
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
}

impl Placement {
    /// Builds the table from each rank's location, in linear time.
    pub fn new(locations: &[Location]) -> Self {
        fn number(numbers: &mut HashMap<u64, u32>, name: u64) -> u32 {
            let next = numbers.len() as u32;
            *numbers.entry(name).or_insert(next)
        }
        let (mut node_numbers, mut switch_numbers) = (HashMap::new(), HashMap::new());
        let (mut sizes, mut switches) = (Vec::new(), Vec::new());
        let seat = |location: &Location| {
            let node = number(&mut node_numbers, location.host);
            if node as usize == sizes.len() {
                sizes.push(0);
                switches.push(number(&mut switch_numbers, location.switch));
            }
            sizes[node as usize] += 1;
            (node, sizes[node as usize] - 1)
        };
        let seats: Vec<(u32, u32)> = locations.iter().map(seat).collect();

        let mut starts = vec![0];
        for size in sizes {
            starts.push(starts[starts.len() - 1] + size);
        }
        let mut ranks = vec![0; seats.len()];
        for (rank, &(node, member)) in seats.iter().enumerate() {
            ranks[(starts[node as usize] + member) as usize] = rank as u32;
        }
        Self { seats, ranks, starts, switches }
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

    /// The switch that `node` hangs from. Switches are numbered in the order of their lowest nodes.
    pub fn switch_of(&self, node: usize) -> usize {
        self.switches[node] as usize
    }

    /// The team's shape, given whether cross-memory attach works throughout.
    pub fn shape(&self, single_copy: bool) -> Shape {
        Shape {
            ranks: self.ranks(),
            nodes: self.nodes(),
            ranks_per_node: (0..self.nodes()).map(|node| self.ranks_on(node).len()).max().unwrap_or(0),
            blocked: self.ranks.is_sorted(),
            single_copy,
        }
    }
}
