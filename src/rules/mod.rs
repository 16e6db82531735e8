//! The rule table: which algorithm runs which call.

mod parse;
mod print;
mod select;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub(crate) use parse::MOST_RULES;
pub use parse::{collective, element, operation, parse};
pub use select::{Query, Selector};
use tiercoll_algorithms::{Algorithm, Collective, Plan, Shape, Within};
use tiercoll_kernels::{Element, Op};

/// The numbers that a rule is about. Both ends of a range belong to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranges(pub Vec<RangeInclusive<usize>>);

impl Ranges {
    /// Whether one of the ranges holds `number`.
    pub fn contains(&self, number: usize) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }

    /// Whether it is written as every number.
    pub fn is_all(&self) -> bool {
        *self == Self::default()
    }
}

impl Default for Ranges {
    fn default() -> Self {
        (0..=usize::MAX).into()
    }
}

impl From<RangeInclusive<usize>> for Ranges {
    fn from(range: RangeInclusive<usize>) -> Self {
        Self(vec![range])
    }
}

/// Where a call's buffers are, as its ranks have agreed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// In main memory.
    Host,
    /// On an NVIDIA GPU.
    Cuda,
}

impl MemoryKind {
    /// Every kind.
    pub const ALL: [Self; 2] = [Self::Host, Self::Cuda];

    /// Its name in rules.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Cuda => "cuda",
        }
    }
}

/// A level of the hierarchy that a rule is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Among the ranks of one node, whether or not the team has other nodes.
    Node,
    /// Between nodes.
    Network,
}

impl Level {
    /// Every level.
    pub const ALL: [Self; 2] = [Self::Node, Self::Network];

    /// Its name in rules.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Network => "network",
        }
    }
}

/// A condition on a call and its team, and what to do when it holds. An empty list sets no condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// The collectives that it names.
    pub collectives: Vec<Collective>,
    /// The call's agreed size.
    pub bytes: Ranges,
    /// The team's ranks.
    pub ranks: Ranges,
    /// The team's nodes.
    pub nodes: Ranges,
    /// The most ranks on one node.
    pub ranks_per_node: Ranges,
    /// Whether the ranks of each node share their last-level cache, if it says.
    pub shared_cache: Option<bool>,
    /// The level, if it names one.
    pub level: Option<Level>,
    /// The element type of a predefined reduction.
    pub elements: Vec<Element>,
    /// The operation of a predefined reduction.
    pub operations: Vec<Op>,
    /// Where the buffers are.
    pub memory: Vec<MemoryKind>,
    /// What to run, or `None` to leave the call to the host.
    pub plan: Option<Plan>,
    /// Where it was written, in words.
    pub origin: String,
}

/// Whether a list of a rule lets `value` through.
fn admits<T: PartialEq>(list: &[T], value: T) -> bool {
    list.is_empty() || list.contains(&value)
}

impl Rule {
    /// Whether it can apply to `collective`: one that it names, or with none named, any that it makes sense for.
    pub fn is_about(&self, collective: Collective) -> bool {
        admits(&self.collectives, collective)
            && (collective.has_size() || self.bytes.is_all())
            && (collective.reduces() || !self.is_typed())
            && self.plan.is_none_or(|plan| plan.algorithm.info().collectives.contains(&collective))
    }

    /// The stage that it chooses within each node of a team that has several, if it is such a rule.
    pub fn node_stage(&self) -> Option<Within> {
        match (self.level?, self.plan?.algorithm) {
            (Level::Node, Algorithm::Flat) => Some(Within::Flat),
            (Level::Node, Algorithm::Tree) => Some(Within::Tree),
            _ => None,
        }
    }

    /// Whether it gives calls to the aggregation trees.
    pub fn offloads(&self) -> bool {
        self.plan.is_some_and(|plan| plan.algorithm == Algorithm::Sharp)
    }

    /// Whether it names a type or an operation.
    fn is_typed(&self) -> bool {
        !self.elements.is_empty() || !self.operations.is_empty()
    }

    /// Whether a team of `shape` meets its conditions.
    pub fn fits(&self, shape: &Shape) -> bool {
        self.ranks.contains(shape.ranks)
            && self.nodes.contains(shape.nodes)
            && self.ranks_per_node.contains(shape.ranks_per_node)
            && self.shared_cache.is_none_or(|shared| shared == shape.shared_cache)
    }

    /// Whether it is about calls on GPUs alone. Such a call otherwise follows the rules for main memory.
    pub fn is_for_devices(&self) -> bool {
        !admits(&self.memory, MemoryKind::Host)
    }
}

/// The built-in table. Each rule's origin quotes the comment above it.
pub static BUILT_IN: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let (mut rules, mut comment, mut in_comment) = (Vec::new(), "", false);
    for (number, line) in (1..).zip(include_str!("builtin.rules").lines()) {
        match line.strip_prefix('#') {
            Some(text) if !in_comment => comment = text.trim().trim_end_matches('.'),
            Some(_) => {}
            None => {
                let parsed = parse(line).unwrap_or_else(|why| panic!("built-in rules, line {number}: {why}"));
                let origin = format!("built-in, line {number} ({comment})");
                rules.extend(parsed.into_iter().map(|rule| Rule { origin: origin.clone(), ..rule }));
            }
        }
        in_comment = line.starts_with('#');
    }
    rules
});
