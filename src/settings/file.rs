//! Configuration and rule files: TOML with a `version`, and one key for each setting.
//!
//! Users keep these files, so every release opens every earlier version.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{ALL, Setting, Settings};
use crate::text::{Mistake, choose, printable};

/// The latest version of the file format.
pub const FILE_VERSION: u32 = 1;
/// The largest file, in bytes.
const LARGEST: u64 = 1 << 20;

/// Lays the settings and rules of the file at `path` over `settings`. The error is a message for the user.
pub fn read_file(settings: &mut Settings, path: &Path) -> Result<(), String> {
    let name = printable(&path.to_string_lossy());
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_string(&mut text));
    if read.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > LARGEST {
        return Err(format!("{name} is larger than {} MiB, the limit for a file of rules", LARGEST >> 20));
    }
    let before = settings.rules_file.take();
    let outcome = Document::new(&name, &text).apply(settings);
    let folder = path.parent().unwrap_or(Path::new(""));
    settings.rules_file = settings.rules_file.take().map(|named| folder.join(named)).or(before);
    outcome
}

struct Document<'a> {
    name: &'a str,
    text: &'a str,
    /// Where each line starts.
    lines: Vec<usize>,
}

impl<'a> Document<'a> {
    fn new(name: &'a str, text: &'a str) -> Self {
        let lines = [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect();
        Self { name, text, lines }
    }

    fn line(&self, offset: usize) -> usize {
        self.lines.partition_point(|&start| start <= offset)
    }

    fn origin(&self, offset: usize) -> String {
        format!("{}:{}", self.name, self.line(offset))
    }

    fn refuse(&self, span: std::ops::Range<usize>, why: String) -> String {
        let start = self.lines[self.line(span.start) - 1];
        let line = self.text[start..].lines().next().unwrap_or_default();
        let part = line.get(span.start - start..(span.end - start).min(line.len())).unwrap_or(line);
        format!("{}: {}", self.origin(span.start), Mistake::within(line, part, why))
    }

    fn apply(&self, settings: &mut Settings) -> Result<(), String> {
        let table = DeTable::parse(self.text).map_err(|error| {
            self.refuse(error.span().unwrap_or_default(), format!("not valid TOML: {}", error.message()))
        })?;
        if table.get_ref().is_empty() {
            return Ok(());
        }
        let is_version = |key: &str| key.eq_ignore_ascii_case("version");
        let Some((_, version)) = table.get_ref().iter().find(|(key, _)| is_version(key.get_ref())) else {
            return Err(format!("{}: the file must start with `version = {FILE_VERSION}`", self.name));
        };
        if !self.scalar(version)?.parse().is_ok_and(|version| (1..=FILE_VERSION).contains(&version)) {
            let why = format!("this release of tiercoll reads files of version {FILE_VERSION}");
            return Err(self.refuse(version.span(), why));
        }
        let mut seen = Vec::new();
        for (key, value) in table.get_ref().iter().filter(|(key, _)| !is_version(key.get_ref())) {
            let setting = choose("setting", key.get_ref(), ALL.iter().map(|setting| (setting.name, setting)))
                .map_err(|why| self.refuse(key.span(), why))?;
            if seen.contains(&setting.name) {
                return Err(self.refuse(key.span(), format!("`{}` is set twice", setting.name)));
            }
            seen.push(setting.name);
            self.set(settings, setting, value)?;
        }
        Ok(())
    }

    fn set(
        &self,
        settings: &mut Settings,
        setting: &Setting,
        value: &Spanned<DeValue>,
    ) -> Result<(), String> {
        let origin = self.origin(value.span().start);
        let DeValue::Array(items) = value.get_ref() else {
            return setting.set(settings, &self.scalar(value)?, &origin);
        };
        if setting.name != "rules" {
            let words = items.iter().map(|item| self.scalar(item)).collect::<Result<Vec<_>, _>>()?;
            return setting.set(settings, &words.join(","), &origin);
        }
        // Each rule has a line of its own to be traced to, and the first has precedence.
        let mut rules = Vec::new();
        for item in items.iter() {
            let mut one = Settings::default();
            setting.set(&mut one, &self.scalar(item)?, &self.origin(item.span().start))?;
            rules.append(&mut one.rules);
            if rules.len() > crate::rules::MOST_RULES {
                return Err(format!("{origin}: there are more than {} rules", crate::rules::MOST_RULES));
            }
        }
        settings.rules.splice(..0, rules);
        settings.origins.insert(setting.name, origin);
        Ok(())
    }

    /// A single value as the text that its variable would hold.
    fn scalar(&self, value: &Spanned<DeValue>) -> Result<String, String> {
        match value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) => {
                Ok(self.text[value.span()].replace('_', ""))
            }
            _ => Err(self.refuse(
                value.span(),
                "expected a string, a number or a switch; rules are a list: rules = [\"bcast:@host\"]".into(),
            )),
        }
    }
}
