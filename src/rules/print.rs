//! Rules as the text that parses back to them.

use std::fmt;

use tiercoll_algorithms::Parameters;

use super::{Ranges, Rule};
use crate::text::short_size;

fn joined<T>(items: &[T], show: impl Fn(&T) -> String) -> Option<String> {
    (!items.is_empty()).then(|| items.iter().map(show).collect::<Vec<_>>().join(","))
}

impl Ranges {
    fn as_sizes(&self) -> Option<String> {
        // A size must start with a digit to be told from a collective.
        let start = |low: usize| if low == usize::MAX { low.to_string() } else { short_size(low) };
        joined(&self.0, |range| format!("{}-{}", start(*range.start()), short_size(*range.end())))
            .filter(|_| !self.is_all())
    }

    fn as_counts(&self) -> Option<String> {
        let show = |range: &std::ops::RangeInclusive<usize>| match (*range.start(), *range.end()) {
            (low, high) if low == high => low.to_string(),
            (low, usize::MAX) => format!("{low}-inf"),
            (low, high) => format!("{low}-{high}"),
        };
        joined(&self.0, show).filter(|_| !self.is_all())
    }
}

impl Rule {
    /// What it does, without its conditions: `@tree:radix=4`.
    pub fn action(&self) -> String {
        let Some(plan) = self.plan else { return "@host".into() };
        let Parameters { radix, leaders, segment, threshold, .. } = plan.parameters;
        let counts = [("radix", radix), ("leaders", leaders)].map(|(key, count)| (key, count.to_string()));
        let sizes =
            [("segment", segment), ("threshold", threshold)].map(|(key, size)| (key, short_size(size)));
        let set = counts.into_iter().chain(sizes).filter(|(_, value)| value != "0");
        set.fold(format!("@{}", plan.algorithm.info().name), |text, (key, value)| {
            format!("{text}:{key}={value}")
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keyed = |key: &str, value: Option<String>| value.map(|value| format!("{key}={value}"));
        let fields = [
            joined(&self.collectives, ToString::to_string),
            self.bytes.as_sizes(),
            self.ranks.as_counts().map(|ranks| format!("[{ranks}]")),
            keyed("nodes", self.nodes.as_counts()),
            keyed("ranks_per_node", self.ranks_per_node.as_counts()),
            keyed("cache", self.shared_cache.map(|shared| if shared { "shared" } else { "split" }.into())),
            keyed("level", self.level.map(|level| level.name().into())),
            keyed("type", joined(&self.elements, ToString::to_string)),
            keyed("op", joined(&self.operations, ToString::to_string)),
            keyed("memory", joined(&self.memory, |kind| kind.name().into())),
            Some(self.action()),
        ];
        out.write_str(&fields.into_iter().flatten().collect::<Vec<_>>().join(":"))
    }
}
