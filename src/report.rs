//! What ran, and why anything did not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use serde::Serialize;
use tiercoll_algorithms::{Algorithm, Collective};

use crate::Settings;

/// Why a call or a facility was given up, in words for the report.
pub type Reason = &'static str;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Kind {
    collective: &'static str,
    algorithm: &'static str,
    transport: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    kind: Kind,
    calls: u64,
    bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Fallback {
    facility: &'static str,
    reason: Reason,
}

/// This process's counts. Nothing is counted unless a report was asked for.
pub struct Report {
    target: Option<String>,
    rows: Mutex<BTreeMap<Kind, (u64, u64)>>,
    fallbacks: Mutex<BTreeSet<Fallback>>,
}

impl Report {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { target: settings.report.clone(), rows: Mutex::default(), fallbacks: Mutex::default() }
    }

    /// Whether calls are being counted.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.target.is_some()
    }

    fn count(&self, kind: Kind, bytes: usize) {
        let mut rows = self.rows.lock().unwrap();
        let row = rows.entry(kind).or_default();
        *row = (row.0 + 1, row.1 + bytes as u64);
    }

    pub(crate) fn served(
        &self,
        collective: Collective,
        algorithm: Algorithm,
        transport: &'static str,
        bytes: usize,
    ) {
        self.count(
            Kind { collective: collective.name(), algorithm: algorithm.info().name, transport, reason: None },
            bytes,
        );
    }

    /// Counts a call that was left to the host.
    #[inline]
    pub fn left_to_host(&self, collective: Collective, reason: Reason, bytes: usize) {
        if self.is_on() {
            let kind = Kind {
                collective: collective.name(),
                algorithm: "host",
                transport: "host",
                reason: Some(reason),
            };
            self.count(kind, bytes);
        }
    }

    /// Notes that the ranks agreed to do without a facility.
    pub fn fell_back(&self, facility: &'static str, reason: Reason) {
        self.fallbacks.lock().unwrap().insert(Fallback { facility, reason });
    }

    /// Prints or writes the report, if one was asked for. The job's rank 0 calls it at the end.
    pub fn deliver(&self) {
        let Some(target) = &self.target else { return };
        let rows: Vec<Row> = self
            .rows
            .lock()
            .unwrap()
            .iter()
            .map(|(&kind, &(calls, bytes))| Row { kind, calls, bytes })
            .collect();
        let json = serde_json::json!({ "rows": rows, "fallbacks": *self.fallbacks.lock().unwrap() });
        if target == "1" {
            eprintln!("{json:#}");
        } else if let Err(error) = std::fs::write(target, format!("{json:#}\n")) {
            eprintln!("tiercoll: cannot write the report to {target}: {error}\n{json:#}");
        }
    }
}
