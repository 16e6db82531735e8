//! The engine's side of the `sharp` algorithm, and the aggregation node.
//!
//! A list of processes finds the trees and times them once, in `survey`. A team opens a group for a lane when a call
//! first needs one, in `groups`, so a team that offloads nothing holds nothing. Each step ends with an agreement of
//! the whole team.

mod client;
mod groups;
mod key;
mod obstacle;
mod server;
mod survey;
mod switches;
mod target;
mod tether;

pub use client::usage;
pub(crate) use groups::Groups;
pub use key::Key;
pub use server::Server;
pub(crate) use survey::{Site, Trees, survey};
pub use target::Target;
pub use tiercoll_sharp::lobby::Usage;
pub use tiercoll_sharp::{Quotas, Share};
