//! This user's live jobs on this node: who is in which collective, for how long, and waiting for whom.
//!
//! It only reads what the processes publish, so it works on a job that is stuck, and does not disturb it.

mod show;
mod watchdog;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

pub(crate) use watchdog::Watchdog;

use crate::settings::rank_variable;
pub use crate::shm::{Owner, Wait};

/// One rank's process.
#[derive(Clone, Debug)]
pub struct Process {
    /// Its process id.
    pub id: u32,
    /// The name of its program.
    pub name: String,
    /// Whether a signal or a debugger has stopped it.
    pub stopped: bool,
    /// Whether it has started the engine, which under MPI takes a first collective call.
    pub started: bool,
    /// Its rank and its waits.
    pub owner: Owner,
}

/// The processes on this node that one launcher started.
#[derive(Clone, Debug)]
pub struct Job {
    /// The launcher's process id.
    pub launcher: u32,
    /// Its processes, by rank.
    pub processes: Vec<Process>,
}

/// What `/proc` says of a process.
struct Entry {
    process: Process,
    parent: u32,
    /// The variable from which it has its rank, and that rank.
    rank: Option<(&'static str, usize)>,
}

fn segments(id: u32) -> impl Iterator<Item = Owner> {
    let descriptors =
        fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten().map(|entry| entry.path());
    let ours =
        |path: &_| fs::read_link(path).is_ok_and(|file| file.as_os_str() == "/memfd:tiercoll (deleted)");
    descriptors.filter(ours).filter_map(|path| Owner::at(&path).ok())
}

/// `None` if the process has ended.
fn entry(id: u32) -> Option<Entry> {
    let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?).into_owned();
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    let (state, parent) = (fields.next().filter(|&state| state != "Z")?, fields.next()?.parse().ok()?);

    let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
    let environment = String::from_utf8_lossy(&environment);
    let value =
        |name: &str| environment.split('\0').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let rank = rank_variable(|name| value(name).map(String::from));

    let owner = segments(id).reduce(|mut all, mut more| {
        all.waits.append(&mut more.waits);
        all
    });
    let (started, mut owner) = (owner.is_some(), owner.unwrap_or_default());
    owner.rank = owner.rank.or(rank.map(|(_, rank)| rank));
    let process = Process { id, name: name.into(), stopped: matches!(state, "T" | "t"), started, owner };
    Some(Entry { process, parent, rank })
}

/// The jobs in which some process of this user has started the engine.
pub fn jobs() -> Vec<Job> {
    let user = rustix::process::geteuid().as_raw();
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mine = folders.filter(|folder| folder.metadata().is_ok_and(|about| about.uid() == user));
    let ids = mine.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
    let entries: BTreeMap<u32, Entry> = ids.filter_map(|id| Some((id, entry(id)?))).collect();

    // A rank may have wrappers above it, which have its rank in their environment too. The launcher is above those.
    let lineage = |entry| {
        let wrapper = |below: &&Entry| {
            entries.get(&below.parent).filter(|it| it.rank.is_some() && it.rank == below.rank)
        };
        std::iter::successors(Some(entry), wrapper).take(entries.len())
    };
    let (mut jobs, mut accounted) = (BTreeMap::<u32, Vec<Process>>::new(), Vec::new());
    for entry in entries.values().filter(|entry| entry.process.started) {
        let top = lineage(entry).last().unwrap_or(entry);
        // A forked child has its parent's segment, but is no rank.
        if !lineage(entry).skip(1).any(|above| above.process.started) {
            jobs.entry(top.parent).or_default().push(entry.process.clone());
            accounted.push(top.process.id);
        }
    }
    for entry in
        entries.values().filter(|entry| entry.rank.is_some() && !accounted.contains(&entry.process.id))
    {
        jobs.entry(entry.parent).and_modify(|processes| processes.push(entry.process.clone()));
    }
    let job = |(launcher, mut processes): (u32, Vec<Process>)| {
        processes.sort_by_key(|process| process.owner.rank);
        Job { launcher, processes }
    };
    jobs.into_iter().map(job).collect()
}

impl Job {
    /// The ranks that hold the others up: those that are waited for and wait for nobody here themselves.
    /// Where ranks wait for each other, it is those that have not entered the others' calls.
    pub fn absent(&self) -> Vec<usize> {
        let ranks = |waiting: bool| {
            let owners = self.processes.iter().map(|process| &process.owner);
            owners.filter(move |owner| owner.waits.is_empty() != waiting).filter_map(|owner| owner.rank)
        };
        let waits = || self.processes.iter().flat_map(|process| &process.owner.waits);
        let mut absent: Vec<usize> = waits().flat_map(|wait| wait.absent.iter().copied()).collect();
        if absent.is_empty() {
            // Set-up is what tells a rank who else is in its team, so until then any idle rank may be one.
            let idle = ranks(false).filter(|_| waits().any(|wait| wait.call.is_none()));
            absent = waits().filter_map(|wait| Some(wait.call?.1)).chain(idle).collect();
        }
        let waiting: Vec<usize> = ranks(true).collect();
        if absent.iter().any(|rank| !waiting.contains(rank)) {
            absent.retain(|rank| !waiting.contains(rank));
        }
        absent.sort_unstable();
        absent.dedup();
        absent
    }
}
