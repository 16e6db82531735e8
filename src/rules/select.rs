//! The rules as they stand for one team, resolved once so that a call only compares a few numbers.

use tiercoll_algorithms::{Call, Collective, Limits, Order, Plan, Shape};
use tiercoll_kernels::{Element, Op};

use super::{BUILT_IN, Rule};
use crate::{Reason, Reduction, Settings};

/// What selection may know of a call: only values that are equal on all ranks.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// Which collective.
    pub collective: Collective,
    /// As [`Call::bytes`].
    pub bytes: usize,
    /// As [`Call::element`].
    pub element: usize,
    /// False for a reduction whose operands must stay in rank order.
    pub commutes: bool,
    /// The type and operation of a reduction that has a kernel.
    pub predefined: Option<(Element, Op)>,
}

impl Query {
    /// The query for `call`.
    #[inline]
    pub fn new(call: &Call, reduction: &Reduction) -> Self {
        Self::sized(call.collective, call.bytes, call.element, reduction)
    }

    /// The query for a call whose buffers are not ready yet.
    #[inline]
    pub fn sized(collective: Collective, bytes: usize, element: usize, reduction: &Reduction) -> Self {
        let (commutes, predefined) = match *reduction {
            Reduction::None => (true, None),
            Reduction::Kernel(_, element, op) => (true, Some((element, op))),
            Reduction::Custom(custom) => (custom.commutes(), None),
        };
        Self { collective, bytes, element, commutes, predefined }
    }
}

struct Entry {
    smallest: usize,
    largest: usize,
    limits: Limits,
    plan: Option<Plan>,
}

/// One team's rules, by collective.
pub struct Selector {
    entries: [Vec<Entry>; Collective::ALL.len()],
    reproducible: bool,
}

impl Selector {
    /// Keeps the user's and the built-in rules that can apply to a team of `shape`.
    pub fn new(settings: &Settings, shape: &Shape) -> Self {
        let fits = |rule: &&Rule| {
            rule.ranks.contains(&shape.ranks)
                && rule.nodes.contains(&shape.nodes)
                && rule.ranks_per_node.contains(&shape.ranks_per_node)
        };
        let rules: Vec<&Rule> = settings.rules.iter().chain(BUILT_IN.iter()).filter(fits).collect();
        let entry = |collective: Collective, rule: &Rule| {
            let limits = match rule.plan.map(|plan| plan.algorithm.info()) {
                Some(info) => (info.limits)(shape).filter(|_| info.collectives.contains(&collective))?,
                // The host keeps rank order, but no particular one.
                None => Limits { order: Order::Ranks, ..Limits::NONE },
            };
            Some(Entry { smallest: *rule.bytes.start(), largest: *rule.bytes.end(), limits, plan: rule.plan })
        };
        let entries = Collective::ALL.map(|collective| {
            let about = rules.iter().filter(|rule| rule.collectives.contains(&collective));
            about.filter_map(|rule| entry(collective, rule)).collect()
        });
        Self { entries, reproducible: settings.reproducible }
    }

    #[inline]
    fn matching(&self, query: &Query) -> impl Iterator<Item = &Entry> {
        let order = match query.commutes {
            _ if self.reproducible && query.collective.reduces() => Order::LeftFold,
            true => Order::Any,
            false => Order::Ranks,
        };
        let Query { bytes, element, .. } = *query;
        self.entries[query.collective as usize].iter().filter(move |entry| {
            entry.smallest <= bytes && bytes <= entry.largest && entry.limits.allow(order, element)
        })
    }

    /// The plan of the first rule that matches, or why the call is left to the host.
    #[inline]
    pub fn select(&self, query: &Query) -> Result<&Plan, Reason> {
        self.matching(query).next().ok_or("no rule matches")?.plan.as_ref().ok_or("a rule says @host")
    }

    /// The first plan whose algorithm is not in the set `refused`, for a call that is already ours.
    pub(crate) fn substitute(&self, query: &Query, refused: u64) -> &Plan {
        let mut plans = self.matching(query).filter_map(|entry| entry.plan.as_ref());
        plans.find(|plan| refused & 1 << plan.algorithm as u8 == 0).expect("the built-in table is total")
    }
}
