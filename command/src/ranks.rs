//! Starts the ranks of jobs without MPI: `tiercoll run -n`, and `tiercoll with-id`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, Stdio};

use rustix::process::Signal;
use tiercoll::text::printable;
use tiercoll::{Settings, UniqueId};

use crate::Outcome;
use crate::children::Children;

/// What to run.
#[derive(clap::Args)]
pub struct Arguments {
    /// What starts the ranks. Each must get TIERCOLL_UNIQUE_ID from it, and TIERCOLL_RANK and TIERCOLL_RANKS
    /// unless it is srun or torchrun
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// `words` as a command that has `id` in its environment, and gets `signal` if this process ends first.
fn member(words: &[OsString], id: &UniqueId, signal: Signal) -> Command {
    let (mut command, parent) = (Command::new(&words[0]), rustix::process::getpid());
    command.args(&words[1..]).env("TIERCOLL_UNIQUE_ID", id.to_string());
    let tie = move || {
        rustix::process::set_parent_process_death_signal(Some(signal))?;
        if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(tie) };
    command
}

/// Runs `ranks` copies of a program on this host. Rank 0 gets the standard input.
pub fn local(words: &[OsString], ranks: usize, mut settings: Settings) -> Outcome {
    let loopback = settings.tcp_interfaces.is_empty().then_some(("TIERCOLL_TCP_INTERFACES", "lo"));
    settings.tcp_interfaces.extend(loopback.map(|(_, name)| name.parse()).transpose()?);
    let id = UniqueId::lasting(&settings)?;
    let children = Children::start(ranks, |rank| {
        let mut command = member(words, &id, Signal::KILL);
        command.env("TIERCOLL_RANKS", ranks.to_string()).envs(loopback);
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        Ok(command)
    });
    children?.wait()
}

/// Runs a command with a new unique id in its environment, and serves that id until the command ends.
pub fn with_id(Arguments { command }: Arguments) -> Outcome {
    let id = UniqueId::lasting(&Settings::from_env()?)?;
    let status = member(&command, &id, Signal::TERM)
        .status()
        .map_err(|error| format!("cannot run {}: {error}", printable(&command[0].to_string_lossy())))?;
    Ok(ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8))
}
