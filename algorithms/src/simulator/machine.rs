//! The description of what is simulated.

use std::collections::HashMap;

use super::costs::Costs;
use super::costs::Distance::{self, *};
use crate::{Location, Placement, Shape, Tree};

/// A team's ranks on their nodes, and how fast those are. All simulated ranks share its tables.
#[derive(Clone, Debug)]
pub struct Machine {
    locations: Vec<Location>,
    placement: Placement,
    trees: Vec<Tree>,
    /// For each rank, the numbers of its cache, NUMA node, host and switch, all counted together.
    groups: Vec<[u32; 4]>,
    /// The time model's figures.
    pub costs: Costs,
    /// Whether the team has agreed that cross-memory attach works.
    pub single_copy: bool,
    /// A rank whose every [`fetch`](crate::Board::fetch) is refused all the same, and whose buffers are not fit
    /// for [`mapped`](crate::node::mapped).
    pub refuses: Option<usize>,
    /// The most waits and moves of a run of bytes before a simulation gives up, which bounds its time.
    pub budget: u64,
}

impl Machine {
    /// A machine with one rank at each location.
    pub fn new(locations: Vec<Location>) -> Self {
        let placement = Placement::new(&locations);
        let tree = |node| {
            let members = placement.ranks_on(node).iter().map(|&rank| locations[rank as usize]);
            Tree::new(&members.collect::<Vec<_>>())
        };
        let trees = (0..placement.nodes()).map(tree).collect();
        let mut numbers = HashMap::new();
        let groups = locations.iter().map(|at| {
            let names = [
                (0, at.host, at.numa, at.cache),
                (1, at.host, at.numa, 0),
                (2, at.host, 0, 0),
                (3, at.switch, 0, 0),
            ];
            names.map(|name| {
                let next = numbers.len() as u32;
                *numbers.entry(name).or_insert(next)
            })
        });
        let (groups, costs) = (groups.collect(), Costs::default());
        Self {
            locations,
            placement,
            trees,
            groups,
            costs,
            single_copy: true,
            refuses: None,
            budget: u64::MAX,
        }
    }

    /// Each rank on the host of the given number.
    pub fn on_hosts(hosts: impl IntoIterator<Item = usize>) -> Self {
        Self::new(
            hosts.into_iter().map(|host| Location { host: host as u64, ..Location::default() }).collect(),
        )
    }

    /// Nodes of the given sizes, each with a run of consecutive ranks.
    pub fn blocked(sizes: &[usize]) -> Self {
        Self::on_hosts(sizes.iter().enumerate().flat_map(|(host, &size)| std::iter::repeat_n(host, size)))
    }

    /// `ranks` ranks dealt in turn to `nodes` nodes.
    pub fn round_robin(nodes: usize, ranks: usize) -> Self {
        Self::on_hosts((0..ranks).map(|rank| rank % nodes))
    }

    /// Where each rank is.
    pub fn locations(&self) -> &[Location] {
        &self.locations
    }

    /// The team's placement table.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The team's shape.
    pub fn shape(&self) -> Shape {
        self.placement.shape(self.single_copy)
    }

    pub(super) fn tree(&self, node: usize) -> &Tree {
        &self.trees[node]
    }

    /// The ranks on the node of `rank`, in member order.
    pub(super) fn neighbours(&self, rank: usize) -> &[u32] {
        self.placement.ranks_on(self.placement.node_of(rank))
    }

    pub(super) fn distance(&self, one: usize, other: usize) -> Distance {
        let shared = (0..4).find(|&level| self.groups[one][level] == self.groups[other][level]);
        shared.map_or(Cluster, |level| [Cache, Numa, Host, Switch][level])
    }

    /// The number of the port by which data that goes `distance`, past a cache, enters or leaves the group of `rank`.
    pub(super) fn port(&self, rank: usize, distance: Distance, outward: bool) -> usize {
        2 * self.groups[rank][distance as usize - 1] as usize + usize::from(outward)
    }

    pub(super) fn ports(&self) -> usize {
        self.groups.as_flattened().iter().max().map_or(0, |&last| 2 * (last as usize + 1))
    }
}
