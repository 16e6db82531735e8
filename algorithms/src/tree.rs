//! Nested groups of a node's members, and the tree that they make around any root.

use std::ops::Range;

use smallvec::SmallVec;

use crate::Location;

/// The most parts in one group: no member reads more than this many others at one level.
const FAN: usize = 8;

/// A node's members, grouped by cache, then by NUMA node, with large groups split further.
#[derive(Clone, Debug)]
pub struct Tree {
    /// The members, with each group's members next to each other.
    order: Vec<usize>,
    /// For each member, its place in `order`.
    places: Vec<usize>,
    /// For each level from single members up to all of them, and each place, the places of its group.
    levels: Vec<Vec<Range<usize>>>,
}

/// A member's neighbours in the tree around one root.
#[derive(Clone, Debug, Default)]
pub struct Relatives {
    /// The member above; none for the root.
    pub parent: Option<usize>,
    /// The members below, nearest first, each with the places that its subtree covers.
    pub children: SmallVec<[(usize, Range<usize>); 3 * FAN]>,
    /// The places that this member's own subtree covers.
    pub covers: Range<usize>,
}

impl Tree {
    /// Groups the members of one node, given in member order.
    pub fn new(members: &[Location]) -> Self {
        let mut order: Vec<usize> = (0..members.len()).collect();
        order.sort_by_key(|&member| (members[member].numa, members[member].cache));
        let mut places = vec![0; order.len()];
        for (place, &member) in order.iter().enumerate() {
            places[member] = place;
        }

        let mut groups: Vec<Range<usize>> = (0..order.len()).map(|place| place..place + 1).collect();
        let mut levels = vec![groups.clone()];
        // Members are told apart by NUMA node and cache, then by NUMA node, then not at all.
        for (numa, cache) in [(true, true), (true, false), (false, false)] {
            let domain_of = |group: &Range<usize>| {
                let at = &members[order[group.start]];
                (numa.then_some(at.numa), cache.then_some(at.cache))
            };
            loop {
                let merged: Vec<Range<usize>> = groups
                    .chunk_by(|one, other| domain_of(one) == domain_of(other))
                    .flat_map(|alike| alike.chunks(alike.len().div_ceil(alike.len().div_ceil(FAN))))
                    .map(|parts| parts[0].start..parts[parts.len() - 1].end)
                    .collect();
                if merged.len() == groups.len() {
                    break;
                }
                levels.push(merged.iter().flat_map(|group| group.clone().map(|_| group.clone())).collect());
                groups = merged;
            }
        }
        Self { order, places, levels }
    }

    /// The members, with those that are near each other next to each other.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// The place of `member` in [`order`](Self::order).
    pub fn place_of(&self, member: usize) -> usize {
        self.places[member]
    }

    /// The neighbours of `member` when `root` leads every group that it is in, and first members lead the rest.
    pub fn relatives(&self, member: usize, root: usize) -> Relatives {
        let (place, root) = (self.places[member], self.places[root]);
        let leader = |group: &Range<usize>| if group.contains(&root) { root } else { group.start };
        let mut relatives = Relatives { covers: place..place + 1, ..Relatives::default() };
        for (parts, groups) in self.levels.iter().zip(&self.levels[1..]) {
            let group = &groups[place];
            if leader(group) != place {
                relatives.parent = Some(self.order[leader(group)]);
                break;
            }
            let mut next = group.start;
            while next < group.end {
                let part = &parts[next];
                if !part.contains(&place) {
                    relatives.children.push((self.order[part.start], part.clone()));
                }
                next = part.end;
            }
            relatives.covers = group.clone();
        }
        relatives
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_enters_each_cache_and_numa_node_once() {
        // Dealt round-robin over 2 NUMA nodes of 4 caches each.
        let at = |member: u32| Location { numa: member % 2, cache: member % 8, ..Location::default() };
        let members: Vec<Location> = (0..128).map(at).collect();
        let tree = Tree::new(&members);
        for root in 0..128 {
            let edges: Vec<(Location, Location)> = (0..128)
                .filter_map(|member| Some((members[member], members[tree.relatives(member, root).parent?])))
                .collect();
            assert_eq!(edges.len(), 127);
            assert_eq!(edges.iter().filter(|(child, parent)| child.numa != parent.numa).count(), 1);
            assert_eq!(edges.iter().filter(|(child, parent)| child.cache != parent.cache).count(), 7);
            assert!(tree.relatives(root, root).children.len() <= 2 * FAN);
        }
    }
}
