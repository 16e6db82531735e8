//! Teams that the program has freed, kept whole for the next communicator of the same processes.

use std::sync::{Arc, Mutex};

use super::Team;

/// How many are kept. Each holds a slot, and across nodes perhaps a communicator of the host's.
const KEPT: usize = 4;

/// The idle teams, latest last. `None` once the process has stopped keeping any.
pub(crate) struct Shelf(Mutex<Option<Vec<Team>>>);

impl Default for Shelf {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Shelf {
    /// Takes the latest team in which this process was `rank` of `ranks`.
    pub(super) fn take(&self, rank: usize, ranks: usize) -> Option<Team> {
        let mut teams = self.0.lock().unwrap();
        let teams = teams.as_mut()?;
        let index = teams.iter().rposition(|team| (team.rank(), team.shape().ranks) == (rank, ranks))?;
        Some(teams.remove(index))
    }

    /// Drops all, and keeps no more. They hold the context that holds them.
    pub fn close(&self) {
        let teams = self.0.lock().unwrap().take();
        drop(teams);
    }
}

impl Team {
    /// Stands for this team and how far its calls have come, and is never 0. If a rank has missed a call, what the
    /// others sent is still there, and the team's next user would take it for its own.
    pub(super) fn label(&self) -> u64 {
        // The name is odd and random.
        self.0.name ^ self.0.stalls.calls() << 1
    }

    /// Ends this rank's use of the team, like dropping it. If all its ranks do so after the same calls, and then join
    /// a team of the same processes in the same order, they get this one back.
    pub fn shelve(self) {
        let team = &*self.0;
        // Groups on aggregation trees count against quotas that other teams want.
        let is_idle = Arc::strong_count(&self.0) == 1 && team.queue.is_empty() && team.groups.is_unused();
        if is_idle && team.board.is_some() && team.gpu.is_none() && team.failure.get().is_none() {
            let context = team.context.clone();
            let mut teams = context.shelf.0.lock().unwrap();
            let Some(kept) = teams.as_mut() else { return };
            let oldest = (kept.len() == KEPT).then(|| kept.remove(0));
            kept.push(self);
            drop(teams);
            drop(oldest);
        }
    }
}
