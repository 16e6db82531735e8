//! The ranks that this command starts as its own children.

use std::io;
use std::process::{Child, Command, ExitCode};

use rustix::process::{WaitId, WaitIdOptions};

use crate::Outcome;

/// Ranks that end when this is dropped.
pub struct Children(Vec<Child>);

impl Children {
    /// Starts what `command` gives for each of `ranks` ranks.
    pub fn start(ranks: usize, mut command: impl FnMut(usize) -> io::Result<Command>) -> Outcome<Self> {
        let mut children = Self(Vec::new());
        for rank in 0..ranks {
            let child = command(rank).and_then(|mut it| it.env("TIERCOLL_RANK", rank.to_string()).spawn());
            children.0.push(child.map_err(|error| format!("cannot start rank {rank}: {error}"))?);
        }
        Ok(children)
    }

    /// Waits until all have ended, or one has failed.
    pub fn wait(mut self) -> Outcome {
        let mut ended = vec![false; self.0.len()];
        while ended.contains(&false) {
            let any_child =
                || rustix::process::waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            rustix::io::retry_on_intr(any_child)?;
            for (rank, child) in self.0.iter_mut().enumerate() {
                match child.try_wait()? {
                    Some(status) if status.success() => ended[rank] = true,
                    // It has said why.
                    Some(status) if status.code() == Some(1) => return Ok(ExitCode::FAILURE),
                    Some(status) => return Err(format!("rank {rank} ended with {status}").into()),
                    None => {}
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop(child.kill()));
        self.0.iter_mut().for_each(|child| drop(child.wait()));
    }
}
