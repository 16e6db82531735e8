//! The subcommands, one module each.

pub mod info;
mod linkage;
pub mod run;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use tiercoll::Settings;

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
