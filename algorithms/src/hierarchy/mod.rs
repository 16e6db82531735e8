//! Collectives in levels: within each node, across the nodes, and within each node again.
//!
//! A few members of each node are its [`Leaders`]. The leaders with the same number make a *lane*, a
//! [`Group`](crate::network::Group) in which a [`network`](crate::network) algorithm runs on that lane's share of the
//! data. The node stages group members by cache and NUMA node, and groups list nodes switch by switch. All of it
//! comes from the [`Placement`](crate::Placement), so any layout will do.

pub(crate) mod blocks;
pub(crate) mod prefix;
pub(crate) mod staged;
pub(crate) mod stages;
pub(crate) mod switches;
pub mod vector;

mod leaders;
mod outline;
mod pairs;
mod pipeline;

pub use leaders::Leaders;
pub use outline::{Outline, Stage};
pub(crate) use pairs::Pairs;
pub use pipeline::{apart, join};

use crate::{Limits, Order, SLOT, Shape};

/// The limits of a hierarchy whose network stage keeps `order` among the nodes.
pub fn limits(shape: &Shape, order: Order) -> Option<Limits> {
    let in_order = shape.blocked && shape.ranks_per_node <= stages::FLAT;
    (shape.nodes > 1).then_some(Limits {
        order: if in_order { order } else { Order::Any },
        element: if shape.ranks_per_node == 1 { usize::MAX } else { SLOT },
    })
}
