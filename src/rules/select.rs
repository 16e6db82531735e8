//! The rules as they stand for one team, resolved once so that a call only compares a few numbers.

use std::collections::BTreeSet;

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

/// One size range of one rule.
struct Entry {
    smallest: usize,
    largest: usize,
    limits: Limits,
    /// The sets of element types and of operations, by number, of a rule that names either.
    only: Option<(u32, u32)>,
    plan: Option<Plan>,
    /// The rule's place among the user's rules and then the built-in ones.
    rule: u32,
}

impl Entry {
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
            _ if !self.fits(shape) => None,
            Some(plan) => (plan.algorithm.info().limits)(shape),
            // The host keeps rank order, but no particular one.
            None => Some(Limits { order: Order::Ranks, ..Limits::NONE }),
        }
    }
}

/// One team's rules, by collective.
pub struct Selector {
    entries: [Vec<Entry>; Collective::ALL.len()],
    reproducible: bool,
}

impl Selector {
    /// Keeps the user's and the built-in rules that can apply to a team of `shape`.
    pub fn new(settings: &Settings, shape: &Shape) -> Self {
        Self::of(settings, |rule| rule.limits(shape))
    }

    /// Keeps the user's rules for calls on GPUs, if there are any.
    pub(crate) fn for_devices(settings: &Settings, shape: &Shape) -> Option<Self> {
        let limits = |rule: &Rule| rule.limits_anywhere(shape).filter(|_| rule.is_for_devices());
        settings.rules.iter().any(Rule::is_for_devices).then(|| Self::of(settings, limits))
    }

    fn of(settings: &Settings, limits: impl Fn(&Rule) -> Option<Limits>) -> Self {
        let mut entries = Collective::ALL.map(|_| Vec::new());
        for (number, rule) in (0..).zip(settings.rules.iter().chain(BUILT_IN.iter())) {
            let Some(limits) = limits(rule) else { continue };
            let sets = (bits(&rule.elements, |element| element as u8), bits(&rule.operations, |op| op as u8));
            for collective in Collective::ALL.into_iter().filter(|&collective| rule.is_about(collective)) {
                entries[collective as usize].extend(rule.bytes.0.iter().map(|range| Entry {
                    smallest: *range.start(),
                    largest: *range.end(),
                    limits,
                    only: rule.is_typed().then_some(sets),
                    plan: rule.plan,
                    rule: number,
                }));
            }
        }
        Self { entries, reproducible: settings.reproducible }
    }

    /// The rule that decides a call. `settings` are those that the selector was made from.
    pub fn deciding<'a>(&self, settings: &'a Settings, query: &Query) -> Option<&'a Rule> {
        settings.rules.iter().chain(BUILT_IN.iter()).nth(self.matching(query).next()?.rule as usize)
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
