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
    /// Time collectives, on local ranks or under mpirun beside the MPI's own
    Bench(command::bench::Arguments),
    /// Find the fastest algorithms for these ranks, and write a rule file
    Tune(command::tune::Arguments),
    /// Run the algorithms on a described machine, check their results, and print simulated times
    Simulate(command::simulate::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => command::run::main(arguments),
        Command::Info(arguments) => command::info::main(arguments),
        Command::Bench(arguments) => command::bench::main(arguments),
        Command::Tune(arguments) => command::tune::main(arguments),
        Command::Simulate(arguments) => command::simulate::main(arguments),
    };
    outcome.unwrap_or_else(|error| {
        tiercoll::text::say(error);
        ExitCode::FAILURE
    })
}
