//! What a plan does at each level, in words for `tiercoll explain`.

use super::leaders::count;
use super::stages::is_flat;
use crate::Algorithm::*;
use crate::Collective::{self, *};
use crate::{Algorithm, Plan, Shape};

/// What happens at one level.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    /// The algorithm that it is, or a word for it.
    pub name: &'static str,
    /// One sentence.
    pub summary: &'static str,
}

/// The levels below the network, for a team whose nodes have equally many ranks.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    /// How many ranks of each node use the network, or 0 if every rank does.
    pub leaders: usize,
    /// Among the nodes of one switch.
    pub switch: Stage,
    /// Among the ranks of one node.
    pub node: Stage,
}

const fn stage(name: &'static str, summary: &'static str) -> Stage {
    Stage { name, summary }
}

impl Algorithm {
    /// Whether it does `collective` in the [`vector`](super::vector) hierarchy, whose node stage a rule can choose.
    pub fn has_node_stage(self, collective: Collective) -> bool {
        matches!(collective, Barrier | Bcast | Reduce | Allreduce) && self.has_levels()
    }

    fn has_levels(self) -> bool {
        !matches!(self, Ordered | LeftFold | GatheredFold)
    }
}

impl Outline {
    /// The levels of a call on several nodes, or `None` if the plan treats all ranks alike.
    pub fn of(
        plan: &Plan,
        shape: &Shape,
        collective: Collective,
        bytes: usize,
        element: usize,
    ) -> Option<Self> {
        let (algorithm, wanted) = (plan.algorithm, plan.parameters.leaders as usize);
        let wanted = match algorithm {
            _ if !algorithm.has_levels() => return None,
            _ if algorithm.has_node_stage(collective) => wanted,
            Ring => wanted,
            Hybrid if !collective.is_rooted() => wanted.max(1),
            _ => 1,
        };
        let leaders = count(collective, bytes, element, wanted, shape.ranks_per_node);
        let node = match algorithm {
            Direct => stage("@pairwise", "Blocks within the node stream through shared memory."),
            Hybrid => {
                stage("@pairwise", "Leaders collect and hand out the small blocks through shared memory.")
            }
            RecursiveDoubling => {
                stage("@chain", "The leader learns the node's total, and the node then scans.")
            }
            _ if leaders > 1 => {
                stage("slices", "Each leader has a slice, which it takes from or gives to every rank.")
            }
            _ if is_flat(plan.parameters.within, shape.ranks_per_node) => {
                stage("@flat", "Every rank talks to the leader through shared memory.")
            }
            _ => stage("@tree", "Data streams along a tree over the node's cache and NUMA groups."),
        };
        let switch = match algorithm {
            Dissemination | RecursiveMultiplying => stage(
                "@knomial",
                "A tree joins the switch's nodes, and only its root talks to other switches.",
            ),
            Direct => stage("no stage", "Blocks go straight to their receivers."),
            _ => stage(
                "no stage",
                "The nodes are taken switch by switch, so that most traffic stays within one.",
            ),
        };
        Some(Self { leaders: if algorithm == Direct { 0 } else { leaders }, switch, node })
    }
}
