//! A job's state in words.

use std::fmt;

use super::{Job, Process, Wait};
use crate::text::{counted, printable, runs, size, table, time};

/// `rank 2`, `ranks 0-3,8`.
fn ranks(numbers: &[usize]) -> String {
    format!("rank{} {}", if numbers.len() == 1 { "" } else { "s" }, runs(numbers))
}

impl Wait {
    /// `allreduce of 8 B on 4 ranks`.
    pub fn what(&self) -> String {
        let Some((signature, collective)) = self.call.and_then(|(it, _)| Some((it, it.collective()?))) else {
            return format!("the first collective of a communicator of {} ranks", self.ranks);
        };
        let bytes = if signature.bytes > 0 {
            format!(" of {}", size(signature.bytes as usize))
        } else {
            String::new()
        };
        format!("{collective}{bytes} on {} ranks", self.ranks)
    }

    /// The ranks that it waits for, as far as they are known.
    pub fn awaited(&self) -> Vec<usize> {
        let mut ranks = self.absent.clone();
        ranks.extend(self.call.filter(|_| self.absent.is_empty()).map(|(_, rank)| rank));
        ranks.sort_unstable();
        ranks
    }
}

impl Process {
    /// What it does, in words, for each of its waits or for having none.
    fn doings(&self) -> Vec<(String, Option<&Wait>)> {
        let stopped = if self.stopped { "stopped; " } else { "" };
        let idle =
            if self.started { "not waiting in a collective" } else { "has made no collective call yet" };
        match &self.owner.waits[..] {
            [] => vec![(format!("{stopped}{idle}"), None)],
            waits => waits.iter().map(|wait| (format!("{stopped}in {}", wait.what()), Some(wait))).collect(),
        }
    }
}

impl Job {
    /// One row for each set of ranks that do the same.
    fn table(&self) -> String {
        let mut groups: Vec<(_, Vec<_>)> = Vec::new();
        for process in &self.processes {
            for (doing, wait) in process.doings() {
                let key = (doing, wait.map(Wait::awaited).unwrap_or_default());
                match groups.iter_mut().find(|(other, _)| *other == key) {
                    Some((_, members)) => members.push((process, wait)),
                    None => groups.push((key, vec![(process, wait)])),
                }
            }
        }
        let rows = groups.into_iter().map(|((doing, awaited), members)| {
            let numbers: Vec<usize> = members.iter().filter_map(|(process, _)| process.owner.rank).collect();
            let mut ids: Vec<usize> = members.iter().map(|(process, _)| process.id as usize).collect();
            ids.sort_unstable();
            let more = if ids.len() > 4 { ",…" } else { "" };
            vec![
                runs(&numbers),
                runs(&ids[..ids.len().min(4)]) + more,
                doing,
                members
                    .iter()
                    .filter_map(|(_, wait)| Some((*wait)?.lasted))
                    .max()
                    .map(time)
                    .unwrap_or_default(),
                if awaited.is_empty() { String::new() } else { ranks(&awaited) },
            ]
        });
        table(&["ranks", "processes", "state", ">for", "waiting for"], rows)
    }
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.processes.iter().find(|process| process.started);
        let (name, count) =
            (first.map_or("", |process| &process.name), counted(self.processes.len(), "rank"));
        writeln!(out, "{}: {count} on this node, started by process {}", printable(name), self.launcher)?;
        out.write_str(&self.table())?;
        let owners =
            |rank: usize| self.processes.iter().filter(move |process| process.owner.rank == Some(rank));
        let is_elsewhere = |&rank: &usize| owners(rank).next().is_none();
        let numbered = self.processes.iter().all(|process| process.owner.rank.is_some());
        let (elsewhere, here): (Vec<_>, Vec<_>) =
            self.absent().into_iter().partition(|rank| numbered && is_elsewhere(rank));
        if here.len() > 1
            && here.iter().all(|&rank| owners(rank).any(|process| !process.owner.waits.is_empty()))
        {
            writeln!(out, "  These wait for each other, or for a slow transfer: {}", ranks(&here))?;
        } else if !here.is_empty() {
            writeln!(out, "  Absent: {}", ranks(&here))?;
        }
        if !elsewhere.is_empty() {
            writeln!(out, "  Awaited from other nodes: {}", ranks(&elsewhere))?;
        }
        Ok(())
    }
}
