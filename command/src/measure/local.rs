//! Local ranks: copies of this command, each with a socket to their parent as its standard input.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitCode};

use rustix::process::{Signal, WaitId, WaitIdOptions};
use rustix::thread::CpuSet;
use tiercoll::transport::Channel;
use tiercoll::{Bootstrap, Reason};

use crate::Outcome;
use crate::info::allowed_cpus;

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

/// Runs this command again as `ranks` ranks, and ends them all when one fails.
pub fn launch(ranks: usize) -> Outcome {
    let mut sockets = Vec::new();
    let children = Children::start(ranks, |_| {
        let (ours, theirs) = UnixStream::pair()?;
        sockets.push(ours);
        let mut arguments = std::env::args_os().skip(1);
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments.next()).arg(format!("--local-ranks={ranks}")).args(arguments);
        command.stdin(OwnedFd::from(theirs));
        Ok(command)
    })?;
    // The sockets stay open until the end, so that the first rank to fail is the one at fault.
    let sockets = Vec::leak(sockets);
    std::thread::spawn(move || while relay(sockets).is_ok() {});
    children.wait()
}

/// The parent's side of one allgather.
fn relay(sockets: &mut [UnixStream]) -> io::Result<()> {
    let mut all = Vec::new();
    for socket in sockets.iter_mut() {
        let mut len = [0; 8];
        socket.read_exact(&mut len)?;
        socket.take(u64::from_ne_bytes(len)).read_to_end(&mut all)?;
    }
    sockets.iter_mut().try_for_each(|socket| socket.write_all(&all))
}

/// The CPUs that may be used, with one thread of every core ahead of any core's second.
fn cpus_by_core() -> Vec<usize> {
    let is_second = |cpu: &usize| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = std::fs::read_to_string(path).unwrap_or_default();
        siblings
            .trim()
            .split([',', '-'])
            .next()
            .and_then(|first| first.parse::<usize>().ok())
            .is_some_and(|first| *cpu != first)
    };
    let mut cpus = allowed_cpus();
    cpus.sort_by_cached_key(is_second);
    cpus
}

/// One local rank's line to the others.
pub struct Local {
    rank: usize,
    ranks: usize,
    parent: UnixStream,
}

impl Local {
    /// Makes this process `rank`: it ends with its parent, and keeps to one CPU if each rank can have one.
    pub fn enter(rank: usize, ranks: usize) -> io::Result<Self> {
        // Should the parent have ended already, the first allgather fails.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let cpus = cpus_by_core();
        if let Some(&cpu) = cpus.get(rank).filter(|_| ranks <= cpus.len()) {
            let mut only = CpuSet::new();
            only.set(cpu);
            rustix::thread::sched_setaffinity(None, &only)?;
        }
        Ok(Self { rank, ranks, parent: io::stdin().as_fd().try_clone_to_owned()?.into() })
    }
}

impl Bootstrap for Local {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> Result<(), Reason> {
        let mut parent = &self.parent;
        let sent = parent.write_all(&[&(mine.len() as u64).to_ne_bytes(), mine].concat());
        sent.and_then(|()| parent.read_exact(all)).map_err(|_| "the process that started the ranks has ended")
    }

    fn channel(&self) -> Result<Box<dyn Channel>, Reason> {
        Err("there is no MPI to carry messages between nodes")
    }
}
