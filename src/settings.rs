//! What users set.

use std::hash::Hash;

use crate::rules::{self, Rule};

/// The settings of one process.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The user's rules, which come before the built-in ones.
    pub rules: Vec<Rule>,
    /// Whether floating-point results must not depend on placement, count or rules.
    pub reproducible: bool,
    /// Whether a thread advances non-blocking calls.
    pub progress_thread: bool,
    /// Where the report goes: `1` for the terminal, or a file.
    pub report: Option<String>,
    /// Stands in for the host's identity.
    pub host_id: Option<String>,
}

impl Settings {
    /// Reads the `TIERCOLL_` variables. The error is a message for the user.
    pub fn from_env() -> Result<Self, String> {
        let read =
            |name: &str| std::env::var(format!("TIERCOLL_{name}")).ok().filter(|value| !value.is_empty());
        Ok(Self {
            rules: rules::parse(&read("RULES").unwrap_or_default())
                .map_err(|why| format!("TIERCOLL_RULES: {why}"))?,
            reproducible: read("REPRODUCIBLE").is_some_and(|value| value != "0"),
            progress_thread: read("PROGRESS_THREAD").is_some_and(|value| value != "0"),
            report: read("REPORT").filter(|value| value != "0"),
            host_id: read("HOST_ID"),
        })
    }

    /// The settings that all ranks of a team must share.
    pub(crate) fn job_wide(&self) -> impl Hash {
        (&self.rules, self.reproducible)
    }
}
