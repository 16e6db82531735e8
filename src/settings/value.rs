//! The kinds of value that settings have.

use std::path::PathBuf;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

use crate::rules::{self, Rule};
use crate::text::{Mistake, choose, parse_size, printable};

/// A type that a setting can have.
pub trait Value: Sized {
    /// Reads what a user wrote.
    fn parse(text: &str) -> Result<Self, Mistake>;

    /// Text that parses back to this value.
    fn show(&self) -> String;

    /// Takes in `value`, which was found at `origin` and has precedence.
    fn layer(&mut self, value: Self, _origin: &str) {
        *self = value;
    }

    /// Whether `text` switches off an optional setting of this type.
    fn is_off(text: &str) -> bool {
        text.is_empty()
    }
}

/// Whether `text` is empty, or a switch that is off.
pub(crate) fn says_no(text: &str) -> bool {
    text.is_empty() || bool::parse(text) == Ok(false)
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, Mistake> {
        (!T::is_off(text)).then(|| T::parse(text)).transpose()
    }

    fn show(&self) -> String {
        self.as_ref().map(T::show).unwrap_or_default()
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, Mistake> {
        let yes = ["1", "true", "yes", "on", "y"].map(|word| (word, true));
        let no = ["0", "false", "no", "off", "n"].map(|word| (word, false));
        // Words are compared without their hyphens, which would make 1 of -1.
        Ok(choose("switch value", &text.replace('-', "−"), yes.into_iter().chain(no))?)
    }

    fn show(&self) -> String {
        u8::from(*self).to_string()
    }
}

impl Value for usize {
    fn parse(text: &str) -> Result<Self, Mistake> {
        Ok(parse_size(text)?)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, Mistake> {
        Ok(text.into())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

/// Words separated by commas or spaces.
impl Value for Vec<String> {
    fn parse(text: &str) -> Result<Self, Mistake> {
        Ok(text.replace(',', " ").split_whitespace().map(String::from).collect())
    }

    fn show(&self) -> String {
        self.join(",")
    }
}

/// A path, which may start with `~/` since no shell has seen it in a file.
impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, Mistake> {
        Ok(text
            .strip_prefix("~/")
            .zip(std::env::home_dir())
            .map_or(text.into(), |(rest, home)| home.join(rest)))
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

/// A time with its unit, or a number of seconds. Off is zero.
impl Value for Duration {
    fn parse(text: &str) -> Result<Self, Mistake> {
        let seconds = text.parse().ok().and_then(|seconds| Self::try_from_secs_f64(seconds).ok());
        let off = (bool::parse(text) == Ok(false)).then_some(Self::ZERO);
        let found = seconds.or(off).or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
        Ok(found.ok_or_else(|| format!("`{}` is not a time such as 500ms, 30s or 2min", printable(text)))?)
    }

    fn show(&self) -> String {
        if self.is_zero() { "0".into() } else { humantime::format_duration(*self).to_string() }
    }
}

impl Value for Vec<Rule> {
    fn parse(text: &str) -> Result<Self, Mistake> {
        rules::parse(text)
    }

    fn show(&self) -> String {
        self.iter().map(Rule::to_string).collect::<Vec<_>>().join("#")
    }

    fn layer(&mut self, rules: Self, origin: &str) {
        self.splice(..0, rules.into_iter().map(|rule| Rule { origin: origin.into(), ..rule }));
    }
}

/// Where the report goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// To standard error, as a table.
    Terminal,
    /// To a file, as JSON.
    File(PathBuf),
}

impl Value for Destination {
    fn parse(text: &str) -> Result<Self, Mistake> {
        if text.contains('/') || text.to_lowercase().ends_with(".json") {
            return PathBuf::parse(text).map(Self::File);
        }
        let advice = |mistake| format!("give 1, 0 or a file name that ends in .json: {mistake}");
        Ok(bool::parse(text).map(|_| Self::Terminal).map_err(advice)?)
    }

    fn show(&self) -> String {
        match self {
            Self::Terminal => "1".into(),
            Self::File(path) => path.show(),
        }
    }

    fn is_off(text: &str) -> bool {
        says_no(text)
    }
}

/// Which events are logged: a level for all modules, and levels for some.
#[derive(Clone, Debug)]
pub struct LogFilter(Targets);

impl LogFilter {
    /// Starts logging to standard error, unless the program has its own subscriber.
    pub fn install(&self, rank: Option<usize>) {
        use tracing_subscriber::fmt::format::Writer;
        use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
        use tracing_subscriber::prelude::*;

        struct Stamp(Option<usize>);
        impl FormatTime for Stamp {
            fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
                SystemTime.format_time(out)?;
                self.0.iter().try_for_each(|rank| write!(out, " rank {rank}"))
            }
        }
        let lines = tracing_subscriber::fmt::layer()
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .with_timer(Stamp(rank));
        let _ = tracing_subscriber::registry().with(self.0.clone()).with(lines).try_init();
    }
}

impl Value for LogFilter {
    fn parse(text: &str) -> Result<Self, Mistake> {
        use LevelFilter as Level;
        let levels = ["off", "error", "warn", "info", "debug", "trace"];
        let levels = levels.into_iter().zip([
            Level::OFF,
            Level::ERROR,
            Level::WARN,
            Level::INFO,
            Level::DEBUG,
            Level::TRACE,
        ]);
        let level =
            |word| choose("level", word, levels.clone()).map_err(|why| Mistake::within(text, word, why));
        let add = |targets: Targets, part| match str::split_once(part, '=') {
            Some((module, word)) => level(word).map(|level| targets.with_target(module.trim(), level)),
            None => level(part).map(|level| targets.with_default(level)),
        };
        text.split([',', '\n']).try_fold(Targets::new(), add).map(Self)
    }

    fn show(&self) -> String {
        self.0.to_string()
    }

    fn is_off(text: &str) -> bool {
        says_no(text)
    }
}
