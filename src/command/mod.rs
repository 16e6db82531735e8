//! The subcommands, one module each.

pub mod bench;
pub mod info;
mod linkage;
pub mod run;
pub mod simulate;
pub mod tune;

mod measure;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use tiercoll::rules::Rule;
use tiercoll::text::printable;
use tiercoll::{Plan, Settings};

/// A subcommand's result. The error is a message for the user.
pub type Outcome<T = ExitCode> = Result<T, Box<dyn std::error::Error>>;

/// The settings that a job started from here would have.
fn settings() -> Outcome<Settings> {
    let settings = Settings::from_env()?;
    tiercoll::settings::warn_of_unknown_variables(&settings);
    Ok(settings)
}

/// Writes `text` to standard output. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Outcome {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Fails now, rather than after a long measurement, if `path` cannot be written. It changes no file.
fn check_writable(path: &Path) -> Outcome<()> {
    let existed = path.symlink_metadata().is_ok();
    File::options().append(true).create(true).open(path).map_err(|error| unwritable(path, error))?;
    Ok(if existed { Ok(()) } else { std::fs::remove_file(path) }?)
}

fn write(path: &Path, text: &str) -> Outcome<()> {
    Ok(std::fs::write(path, text).map_err(|error| unwritable(path, error))?)
}

fn unwritable(path: &Path, error: std::io::Error) -> String {
    format!("cannot write {}: {error}", printable(&path.to_string_lossy()))
}

/// Reads an algorithm and its parameters as a rule gives them, such as `flat:segment=8k`.
fn plan(text: &str) -> Result<Plan, String> {
    let rules = tiercoll::rules::parse(&format!("@{}", text.trim().trim_start_matches('@')));
    match rules.map_err(|mistake| mistake.why)?[..] {
        [Rule { plan: None, .. }] => Err("`host` is not one of tiercoll's algorithms".into()),
        [ref rule @ Rule { plan: Some(plan), .. }] if rule.to_string() == rule.action() => Ok(plan),
        _ => Err("give one algorithm and its parameters, with no conditions".into()),
    }
}
