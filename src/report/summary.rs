//! The report as users get it: JSON, or tables.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::{Kind, Reason};
use crate::text::{counted, size, table, time, volume};

/// How many of the late ranks the table names.
const LATEST: usize = 8;
/// The width of a histogram's longest bar.
const BAR: u64 = 24;

/// One process's report.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The calls, by collective, algorithm and transport.
    pub rows: Vec<Row>,
    /// What the ranks did without.
    pub fallbacks: Vec<Fallback>,
    /// The ranks that came last to timed calls, the costliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub late: Vec<Late>,
}

/// The calls of one kind.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// What they have in common.
    #[serde(flatten)]
    pub kind: Kind,
    /// How many there were.
    pub calls: u64,
    /// The sum of their sizes.
    pub bytes: u64,
    /// A histogram of their sizes.
    pub sizes: Vec<Bucket>,
    /// The time in the blocking ones once all ranks had arrived, if they were timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

/// The calls of more than half of `up_to` bytes, and at most that.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bucket {
    /// A power of two, or 0.
    pub up_to: u64,
    /// How many there were.
    pub calls: u64,
}

/// A facility that the ranks agreed to do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Fallback {
    /// Its name.
    pub facility: &'static str,
    /// Why.
    pub reason: Reason,
}

/// A rank that others waited for.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Late {
    /// Its number in the job.
    pub rank: usize,
    /// The calls to which it came last.
    pub calls: u64,
    /// How long the first rank waited in those calls.
    pub seconds: f64,
}

fn seconds(seconds: f64) -> String {
    time(Duration::from_secs_f64(seconds))
}

impl Summary {
    fn calls(&self) -> String {
        let row = |Row { kind, calls, bytes, seconds: spent, .. }: &Row| {
            let names = [kind.collective, kind.algorithm, kind.transport].map(String::from);
            let numbers = [calls.to_string(), volume(*bytes), spent.map(seconds).unwrap_or_default()];
            names.into_iter().chain(numbers).chain([kind.reason.unwrap_or_default().into()]).collect()
        };
        let headings =
            ["collective", "algorithm", "transport", ">calls", ">bytes", ">time", "left to the host because"];
        table(&headings, self.rows.iter().map(row))
    }

    fn histogram(&self) -> String {
        let sized = self.rows.iter().filter(|row| row.bytes > 0);
        let mut buckets: Vec<_> =
            sized.flat_map(|row| row.sizes.iter().map(move |bucket| (row.kind, *bucket))).collect();
        buckets.sort_by_key(|(kind, bucket)| (kind.collective, bucket.up_to));
        let most = buckets.iter().map(|(_, bucket)| bucket.calls).max().unwrap_or(1);
        let row = |(kind, Bucket { up_to, calls }): (Kind, Bucket)| {
            let bar = "#".repeat((calls * BAR).div_ceil(most) as usize);
            vec![kind.collective.into(), size(up_to as usize), kind.algorithm.into(), calls.to_string(), bar]
        };
        table(&["collective", ">size up to", "algorithm", ">calls", ""], buckets.into_iter().map(row))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = |ours: bool| -> u64 {
            self.rows.iter().filter(|row| row.kind.reason.is_none() == ours).map(|row| row.calls).sum()
        };
        let all = counted((calls(true) + calls(false)) as usize, "collective call");
        writeln!(out, "served {} of rank 0's {all}", calls(true))?;
        let late = |late: &Late| vec![late.rank.to_string(), late.calls.to_string(), seconds(late.seconds)];
        let fallback = |fallback: &Fallback| vec![fallback.facility.into(), fallback.reason.into()];
        let tables = [
            self.calls(),
            self.histogram(),
            table(
                &[">late rank", ">came last", ">kept others waiting"],
                self.late.iter().take(LATEST).map(late),
            ),
            table(&["not used", "because"], self.fallbacks.iter().map(fallback)),
        ];
        tables.iter().filter(|table| !table.is_empty()).try_for_each(|table| write!(out, "\n{table}"))
    }
}
