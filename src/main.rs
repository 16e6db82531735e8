//! The `tiercoll` command.

mod command;

use std::process::ExitCode;

use clap::Parser;

/// Hierarchical collectives for MPI and native programs.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Show this machine's topology, the facilities found, the algorithms and the settings
    Info(command::info::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Info(arguments) => command::info::main(arguments),
    };
    outcome.unwrap_or_else(|error| {
        tiercoll::text::say(error);
        ExitCode::FAILURE
    })
}
