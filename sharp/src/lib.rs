//! Aggregation trees: each host sends its data once and receives the result once.
//!
//! Our own trees are made of [`Node`]s, arranged in a [`Forest`]. A [`Host`] and a node talk over any
//! [`Link`](tiercoll_algorithms::Link), and neither has a socket or a clock, so both run in the simulator.
//! Groups are set up with the messages of [`lobby`], within the quotas of a [`Ledger`].
//! [`hardware`] does the same operations on SHARP switches.

mod forest;
mod header;
mod host;
mod measurement;
mod node;
mod quota;
mod relay;

pub mod hardware;
pub mod lobby;

pub use forest::{Branch, Forest, MOST_CHILDREN};
pub use header::{Header, Subject};
pub use host::Host;
pub use measurement::{Measurement, Times};
pub use node::{Node, Place};
pub use quota::{Grant, Ledger, Quotas, Refusal, Share};

/// The longest vector that travels with its header, in one message each way.
pub const SMALL: usize = 4 << 10;

/// The bytes in one message of a stream. It is a multiple of every element's size.
pub const FRAGMENT: usize = 64 << 10;
