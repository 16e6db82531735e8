//! What ran, and why anything did not.

mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;
pub use summary::{Bucket, Fallback, Late, Row, Summary};
use tiercoll_algorithms::{Algorithm, Collective};

use crate::Settings;
use crate::settings::Destination;
use crate::text::{printable, say};

/// Why a call or a facility was given up, in words for the report.
pub type Reason = &'static str;

/// What the calls in one row of the report have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Kind {
    /// The collective's name.
    pub collective: &'static str,
    /// The algorithm's name, or `host`.
    pub algorithm: &'static str,
    /// The transport's name, or `host`.
    pub transport: &'static str,
    /// Why the calls were left to the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
}

impl Kind {
    pub(crate) fn served(collective: Collective, algorithm: Algorithm, transport: &'static str) -> Self {
        Self { collective: collective.name(), algorithm: algorithm.info().name, transport, reason: None }
    }
}

#[derive(Default)]
struct Tally {
    bytes: u64,
    /// The calls by the least power of two that holds their size.
    sizes: BTreeMap<u64, u64>,
    time: Option<Duration>,
}

#[derive(Default)]
struct Counts {
    rows: BTreeMap<Kind, Tally>,
    fallbacks: BTreeSet<Fallback>,
    /// For each rank, how often it came last, and how long it kept the first one waiting.
    late: BTreeMap<usize, (u64, Duration)>,
}

/// This process's counts. Nothing is counted unless a report was asked for.
pub struct Report {
    on: bool,
    destination: Destination,
    counts: Mutex<Counts>,
}

impl Report {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            on: settings.report.is_some() || settings.report_times,
            destination: settings.report.clone().unwrap_or(Destination::Terminal),
            counts: Mutex::default(),
        }
    }

    /// Whether calls are being counted.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.on
    }

    pub(crate) fn count(&self, kind: Kind, bytes: usize) {
        let mut counts = self.counts.lock().unwrap();
        let tally = counts.rows.entry(kind).or_default();
        tally.bytes += bytes as u64;
        *tally.sizes.entry(if bytes == 0 { 0 } else { (bytes as u64).next_power_of_two() }).or_default() += 1;
    }

    /// Adds the time of a call that is already counted, for which the first rank waited `delay` on rank `last`.
    pub(crate) fn timed(&self, kind: Kind, time: Duration, last: usize, delay: Duration) {
        let mut counts = self.counts.lock().unwrap();
        if let Some(tally) = counts.rows.get_mut(&kind) {
            *tally.time.get_or_insert_default() += time;
        }
        let late = counts.late.entry(last).or_default();
        *late = (late.0 + 1, late.1 + delay);
    }

    /// Counts a call that was left to the host.
    #[inline]
    pub fn left_to_host(&self, collective: Collective, reason: Reason, bytes: usize) {
        if self.is_on() {
            let collective = collective.name();
            self.count(
                Kind { collective, algorithm: "host", transport: "host", reason: Some(reason) },
                bytes,
            );
        }
    }

    /// Notes that the ranks agreed to do without a facility.
    pub fn fell_back(&self, facility: &'static str, reason: Reason) {
        if self.counts.lock().unwrap().fallbacks.insert(Fallback { facility, reason }) {
            tracing::info!(facility, reason, "doing without");
        }
    }

    /// The report as it stands.
    pub fn summary(&self) -> Summary {
        let counts = self.counts.lock().unwrap();
        let row = |(&kind, tally): (&Kind, &Tally)| Row {
            kind,
            calls: tally.sizes.values().sum(),
            bytes: tally.bytes,
            sizes: tally.sizes.iter().map(|(&up_to, &calls)| Bucket { up_to, calls }).collect(),
            seconds: tally.time.map(|time| time.as_secs_f64()),
        };
        let late = counts.late.iter();
        let mut late: Vec<Late> =
            late.map(|(&rank, &(calls, delay))| Late { rank, calls, seconds: delay.as_secs_f64() }).collect();
        late.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let fallbacks = counts.fallbacks.iter().copied().collect();
        Summary { rows: counts.rows.iter().map(row).collect(), fallbacks, late }
    }

    /// Prints or writes the report, if one was asked for. The job's rank 0 calls it at the end.
    pub fn deliver(&self) {
        if !self.on {
            return;
        }
        let summary = self.summary();
        if let Destination::File(path) = &self.destination {
            let json = serde_json::to_string_pretty(&summary).expect("a summary is plain data");
            match std::fs::write(path, json + "\n") {
                Ok(()) => return,
                Err(error) => {
                    say(format_args!(
                        "cannot write the report to {}: {error}",
                        printable(&path.to_string_lossy())
                    ));
                }
            }
        }
        say(summary.to_string().trim_end());
    }
}
