//! The `tiercoll` command.

mod command;

use std::process::ExitCode;

use clap::Parser;

/// Hierarchical collectives for MPI and native programs.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run an MPI program with tiercoll loaded; it goes after the launcher
    Run(command::run::Arguments),
    /// Show this machine's topology, the facilities found, the algorithms and the settings
    Info(command::info::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => command::run::main(arguments),
        Command::Info(arguments) => command::info::main(arguments),
    };
    outcome.unwrap_or_else(|error| {
        tiercoll::text::say(error);
        ExitCode::FAILURE
    })
}
