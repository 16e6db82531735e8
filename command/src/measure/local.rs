//! Local ranks: copies of this command, each with a socket to their parent as its standard input.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::process::Signal;
use rustix::thread::CpuSet;
use tiercoll::topology::allowed_cpus_by_core;
use tiercoll::transport::Channel;
use tiercoll::{Bootstrap, Reason};

use crate::Outcome;
use crate::children::Children;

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
        let cpus = allowed_cpus_by_core();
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
