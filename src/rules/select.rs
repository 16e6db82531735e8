//! The rules as they stand for one team, resolved once so that a call only compares a few numbers.

use std::collections::BTreeSet;

use tiercoll_algorithms::{Call, Collective, Limits, Order, Plan, Shape, Within};
use tiercoll_kernels::{Element, Op};

use super::{BUILT_IN, Level, Rule};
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

/// One size range of one rule.
#[derive(Clone, Copy)]
struct Entry {
    smallest: usize,
    largest: usize,
    limits: Limits,
    /// The sets of element types and of operations, by number, of a rule that names either.
    only: Option<(u32, u32)>,
    plan: Option<Plan>,
    /// The rule's place among the user's rules and then the built-in ones.
    rule: u32,
    /// The place of the rule that chose the stage within each node, if one did.
    within: Option<u32>,
}

impl Entry {
    /// This entry of a hierarchy, where it meets the entry `node` that chooses its stage `within` each node.
    fn combined(&self, collective: Collective, node: &Self, within: Within) -> Option<Self> {
        let mut plan = self.plan.filter(|plan| plan.algorithm.has_node_stage(collective))?;
        (plan.parameters.within, plan.parameters.leaders) = (within, 1);
        let (smallest, largest) = (self.smallest.max(node.smallest), self.largest.min(node.largest));
        let (ours, theirs) = (self.limits, node.limits);
        let limits =
            Limits { order: ours.order.min(theirs.order), element: ours.element.min(theirs.element) };
        let only =
            self.only.into_iter().chain(node.only).reduce(|one, other| (one.0 & other.0, one.1 & other.1));
        let entry = Self {
            smallest,
            largest,
            limits,
            only,
            plan: Some(plan),
            rule: self.rule,
            within: Some(node.rule),
        };
        (smallest <= largest).then_some(entry)
    }

    #[inline]
    fn takes(&self, predefined: Option<(Element, Op)>) -> bool {
        self.only.is_none_or(|(elements, operations)| {
            predefined
                .is_some_and(|(element, op)| (elements >> element as u8) & (operations >> op as u8) & 1 == 1)
        })
    }
}

/// The members of a rule's list as a set of bits; an empty list has them all.
fn bits<T: Copy>(list: &[T], number: fn(T) -> u8) -> u32 {
    list.iter().map(|&item| 1 << number(item)).reduce(|set, bit| set | bit).unwrap_or(u32::MAX)
}

const _: () = assert!(Element::ALL.len() <= 32 && Op::ALL.len() <= 32);

impl Rule {
    /// The reductions on main memory that it can take on a team of `shape`, or `None` if it does not apply there.
    pub fn limits(&self, shape: &Shape) -> Option<Limits> {
        self.limits_anywhere(shape).filter(|_| !self.is_for_devices())
    }

    pub(crate) fn limits_anywhere(&self, shape: &Shape) -> Option<Limits> {
        match self.plan {
            _ if !self.fits(shape)
                || self.level.is_some_and(|level| (level == Level::Node) != (shape.nodes == 1)) =>
            {
                None
            }
            Some(plan) => (plan.algorithm.info().limits)(shape),
            // The host keeps rank order, but no particular one.
            None => Some(Limits { order: Order::Ranks, ..Limits::NONE }),
        }
    }

    /// Like [`limits`](Self::limits), as the stage within each node of a team that has several.
    fn stage_limits(&self, shape: &Shape) -> Option<Limits> {
        let plan =
            self.plan.filter(|_| self.node_stage().is_some() && shape.nodes > 1 && self.fits(shape))?;
        (plan.algorithm.info().limits)(&Shape { ranks: shape.ranks_per_node, nodes: 1, ..*shape })
    }

    /// Its entries for `collective`, as the rule at place `number`.
    fn entries(&self, number: u32, collective: Collective, limits: Limits) -> impl Iterator<Item = Entry> {
        let sets = (bits(&self.elements, |element| element as u8), bits(&self.operations, |op| op as u8));
        let ranges = if self.is_about(collective) { &self.bytes.0[..] } else { &[] };
        ranges.iter().map(move |range| Entry {
            smallest: *range.start(),
            largest: *range.end(),
            limits,
            only: self.is_typed().then_some(sets),
            plan: self.plan,
            rule: number,
            within: None,
        })
    }
}

/// All rules, in the order that they are tried.
fn in_order(settings: &Settings) -> impl Iterator<Item = &Rule> {
    settings.rules.iter().chain(BUILT_IN.iter())
}

/// One team's rules, by collective.
pub struct Selector {
    entries: [Vec<Entry>; Collective::ALL.len()],
    reproducible: bool,
}

impl Selector {
    /// Keeps the user's and the built-in rules that can apply to a team of `shape`.
    pub fn new(settings: &Settings, shape: &Shape) -> Self {
        Self::of(settings, shape, |rule| rule.limits(shape))
    }

    /// Keeps the user's rules for calls on GPUs, if there are any.
    pub(crate) fn for_devices(settings: &Settings, shape: &Shape) -> Option<Self> {
        let limits = |rule: &Rule| rule.limits_anywhere(shape).filter(|_| rule.is_for_devices());
        settings.rules.iter().any(Rule::is_for_devices).then(|| Self::of(settings, shape, limits))
    }

    fn of<'a>(settings: &'a Settings, shape: &Shape, limits: impl Fn(&Rule) -> Option<Limits>) -> Self {
        let is_usable = |(_, rule): &(u32, &Rule)| settings.sharp.is_some() || !rule.offloads();
        let rules = || (0..).zip(in_order(settings)).filter(is_usable);
        let whole: Vec<_> =
            rules().filter_map(|(number, rule)| Some((number, rule, limits(rule)?))).collect();
        let stage = |(number, rule): (u32, &'a Rule)| {
            Some((number, rule, rule.stage_limits(shape)?, rule.node_stage()?))
        };
        let stages: Vec<_> = rules().filter(|(_, rule)| !rule.is_for_devices()).filter_map(stage).collect();
        let entries = Collective::ALL.map(|collective| {
            let mut entries = Vec::new();
            for entry in
                whole.iter().flat_map(|&(number, rule, limits)| rule.entries(number, collective, limits))
            {
                for &(number, rule, limits, within) in &stages {
                    let nodes = rule.entries(number, collective, limits);
                    entries.extend(nodes.filter_map(|node| entry.combined(collective, &node, within)));
                }
                entries.push(entry);
            }
            entries
        });
        Self { entries, reproducible: settings.reproducible }
    }

    /// The rule that decides a call. `settings` are those that the selector was made from.
    pub fn deciding<'a>(&self, settings: &'a Settings, query: &Query) -> Option<&'a Rule> {
        in_order(settings).nth(self.matching(query).next()?.rule as usize)
    }

    /// Like [`deciding`](Self::deciding), for the stage within each node of a team that has several.
    pub fn deciding_within<'a>(&self, settings: &'a Settings, query: &Query) -> Option<&'a Rule> {
        in_order(settings).nth(self.matching(query).next()?.within? as usize)
    }

    /// The sizes at which the choice for `collective` may change: each is the first past a boundary.
    pub fn boundaries(&self, collective: Collective) -> Vec<usize> {
        let entries = self.entries[collective as usize].iter();
        let ends = entries.flat_map(|entry| [entry.smallest, entry.largest.wrapping_add(1)]);
        ends.filter(|&size| size > 0).collect::<BTreeSet<_>>().into_iter().collect()
    }

    #[inline]
    fn matching(&self, query: &Query) -> impl Iterator<Item = &Entry> {
        let order = match query.commutes {
            _ if self.reproducible && query.collective.reduces() => Order::LeftFold,
            true => Order::Any,
            false => Order::Ranks,
        };
        let Query { bytes, element, predefined, .. } = *query;
        self.entries[query.collective as usize].iter().filter(move |entry| {
            entry.smallest <= bytes
                && bytes <= entry.largest
                && entry.limits.allow(order, element)
                && entry.takes(predefined)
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
