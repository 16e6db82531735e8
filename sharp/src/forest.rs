//! Arranges a list of nodes into parallel trees over a team's hosts.

use std::ops::Range;

/// The most children of one node.
pub const MOST_CHILDREN: usize = 1024;

/// Equal trees, each over all hosts. Nodes are numbered tree by tree, and within a tree from its root down.
///
/// A node's children are consecutive, so hosts on one switch tend to share a leaf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forest {
    /// How many nodes each level of one tree has, from the root down, and then the number of hosts.
    widths: Vec<usize>,
    trees: usize,
}

/// One node's place in its tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    /// The node above it.
    pub parent: Option<usize>,
    /// Its children, which are hosts if it is a leaf and nodes if not.
    pub children: Range<usize>,
    /// Whether it is a leaf.
    pub is_leaf: bool,
    /// The first host below it, which speaks for the group when it is set up.
    pub first_host: usize,
}

impl Forest {
    /// As many trees as `nodes` are enough for, with at most `radix` children to a node, or with as few more as will
    /// make one tree. `None` if that takes more than [`MOST_CHILDREN`].
    pub fn new(nodes: usize, hosts: usize, radix: usize) -> Option<Self> {
        (radix.clamp(2, MOST_CHILDREN)..=MOST_CHILDREN).find_map(|radix| {
            let mut widths = vec![hosts.div_ceil(radix), hosts];
            while widths[0] > 1 {
                widths.insert(0, widths[0].div_ceil(radix));
            }
            let trees = nodes / (widths.iter().sum::<usize>() - hosts);
            (trees > 0).then_some(Self { widths, trees })
        })
    }

    /// The number of trees.
    pub fn trees(&self) -> usize {
        self.trees
    }

    /// The levels of nodes in a tree.
    pub fn levels(&self) -> usize {
        self.widths.len() - 1
    }

    /// How many of the nodes are used.
    pub fn nodes(&self) -> usize {
        self.number(self.trees, 0, 0)
    }

    fn number(&self, tree: usize, level: usize, index: usize) -> usize {
        let above = |level: usize| self.widths[..level].iter().sum::<usize>();
        tree * above(self.levels()) + above(level) + index
    }

    /// The first child of node `index` of `level`, within the level below.
    fn first_child(&self, level: usize, index: usize) -> usize {
        (index * self.widths[level + 1]).div_ceil(self.widths[level])
    }

    /// The node of `level` that has `child` of the level below.
    fn above(&self, tree: usize, level: usize, child: usize) -> usize {
        self.number(tree, level, child * self.widths[level] / self.widths[level + 1])
    }

    /// The leaf of `host` in each tree.
    pub fn leaves(&self, host: usize) -> Vec<usize> {
        (0..self.trees).map(|tree| self.above(tree, self.levels() - 1, host)).collect()
    }

    /// The place of `node`, which is one of those used.
    pub fn branch(&self, node: usize) -> Branch {
        let tree = node / self.number(1, 0, 0);
        let level = (0..self.levels()).rfind(|&level| self.number(tree, level, 0) <= node).unwrap_or(0);
        let (index, is_leaf) = (node - self.number(tree, level, 0), level + 1 == self.levels());
        let below = if is_leaf { 0 } else { self.number(tree, level + 1, 0) };
        Branch {
            parent: level.checked_sub(1).map(|level| self.above(tree, level, index)),
            children: below + self.first_child(level, index)..below + self.first_child(level, index + 1),
            is_leaf,
            first_host: (level..self.levels()).fold(index, |index, level| self.first_child(level, index)),
        }
    }
}
