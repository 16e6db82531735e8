//! The `tiercoll` command. Each subcommand is a module.

mod aggregate;
mod bench;
mod children;
mod cliffs;
mod explain;
mod info;
mod linkage;
mod measure;
mod plans;
mod ranks;
mod rules;
mod run;
mod simulate;
mod status;
mod tune;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use tiercoll::Settings;
use tiercoll::text::printable;

/// Hierarchical collectives for MPI and native programs.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run an MPI program with tiercoll loaded; it goes after the launcher. With -n, start local ranks without MPI
    Run(run::Arguments),
    /// Run a command that starts ranks without MPI, with a new unique id in its environment
    WithId(ranks::Arguments),
    /// Show this machine's topology, the facilities found, the algorithms and the settings
    Info(info::Arguments),
    /// Time collectives, on local ranks or under mpirun beside the MPI's own
    Bench(bench::Arguments),
    /// Find the fastest algorithms for these ranks, and write a rule file
    Tune(tune::Arguments),
    /// Show which algorithm a call gets at each level, and by which rule
    Explain(explain::Arguments),
    /// Check or list the rules
    Rules(rules::Arguments),
    /// Show this user's jobs on this node: who is in which collective, and waiting for whom
    Status(status::Arguments),
    /// Run the algorithms on a described machine, check their results, and print simulated times
    Simulate(simulate::Arguments),
    /// Serve as an aggregation node, to which jobs offload their reductions
    Aggregate(aggregate::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::main(arguments),
        Command::WithId(arguments) => ranks::with_id(arguments),
        Command::Info(arguments) => info::main(arguments),
        Command::Aggregate(arguments) => aggregate::main(arguments),
        Command::Bench(arguments) => bench::main(arguments),
        Command::Tune(arguments) => tune::main(arguments),
        Command::Explain(arguments) => explain::main(arguments),
        Command::Rules(arguments) => rules::main(arguments),
        Command::Status(arguments) => status::main(arguments),
        Command::Simulate(arguments) => simulate::main(arguments),
    };
    outcome.unwrap_or_else(|error| {
        tiercoll::text::say_before_ending(error);
        ExitCode::FAILURE
    })
}

/// A subcommand's result. The error is a message for the user.
type Outcome<T = ExitCode> = Result<T, Box<dyn std::error::Error>>;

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
