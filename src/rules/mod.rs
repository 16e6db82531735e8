//! The rule table: which algorithm runs which call.

mod parse;
mod select;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub use parse::parse;
pub use select::{Query, Selector};
use tiercoll_algorithms::{Collective, Plan};

/// A condition on a call and its team, and what to do when it holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// The collectives that it is about.
    pub collectives: Vec<Collective>,
    /// The call's agreed size.
    pub bytes: RangeInclusive<usize>,
    /// The team's ranks.
    pub ranks: RangeInclusive<usize>,
    /// The team's nodes.
    pub nodes: RangeInclusive<usize>,
    /// The most ranks on one node.
    pub ranks_per_node: RangeInclusive<usize>,
    /// What to run, or `None` to leave the call to the host.
    pub plan: Option<Plan>,
}

/// The built-in table.
pub static BUILT_IN: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let lines = include_str!("builtin.rules").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(|line| parse(line).expect("the built-in rules are valid")).collect()
});
