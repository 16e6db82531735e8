//! A job whose ranks are this program again, running only the test that started them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use tempfile::TempDir;
use tiercoll::{Communicator, Op, Settings, UniqueId};

pub const RANKS: usize = 4;
/// What a rank puts before each line that is meant for the test.
const MARK: &str = "said: ";
/// A rank that lives this long hangs.
const LIFE_SECONDS: u32 = 100;

/// How long the ranks wait for each other where all should come, and where one may not.
pub const PATIENT: Duration = Duration::from_secs(60);
pub const HASTY: Duration = Duration::from_secs(2);

/// What joins the ranks.
#[derive(Clone, Copy, Debug)]
pub enum Transport {
    Shm,
    /// Between two ranks that are alone on their nodes, and a node of two.
    Tcp,
}

/// How a rank's part in its job ended.
#[derive(Debug, PartialEq)]
pub enum Ending {
    NotJoined(String),
    Failed(String),
    Finished,
}

fn say(words: impl std::fmt::Display) {
    println!("{MARK}{words}");
}

fn hear() -> String {
    std::io::stdin().lines().next().unwrap().unwrap()
}

/// This process's descriptors, and its mappings of segments.
fn holdings() -> (usize, usize) {
    let segments = fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:tiercoll").count();
    (fs::read_dir("/proc/self/fd").unwrap().count(), segments)
}

/// Makes barriers and checked sums, on the next of several lengths of `words` in each round.
fn work(job: &mut Communicator, words: &mut [u64], rounds: u64) -> tiercoll::Result {
    for round in 0..rounds {
        let words = &mut words[..1 << (3 * round % 21)];
        words.fill(round + job.rank() as u64);
        job.allreduce_in_place(words, Op::Sum)?;
        assert!(words.iter().all(|&word| word == 4 * round + 6), "a wrong sum");
        job.barrier()?;
    }
    Ok(())
}

/// In a rank, plays its part for `rounds` and exits. What `hinder` makes of the job's order is held meanwhile.
pub fn play_if_rank<T>(rounds: u64, hinder: impl FnOnce(usize, &str) -> T) {
    let Ok(rank) = std::env::var("JOB_RANK").map(|rank| rank.parse().unwrap()) else { return };
    // Not a thread: one that started late would map its heap, and use up a rank's allowance of memory.
    // SAFETY: it only sets a timer, whose signal ends the process.
    unsafe { libc::alarm(LIFE_SECONDS) };
    let (before, mut words) = (holdings(), vec![0; 1 << 18]);
    say("ready");
    let (id, order) = (hear().parse().unwrap(), hear());
    let hindrance = hinder(rank, &order);
    let mut job = Communicator::join(&id, rank, RANKS);
    say("set-up is over");
    match job.as_mut().map(|job| work(job, &mut words, rounds)) {
        Err(error) => say(format_args!("not joined: {error}")),
        Ok(Err(error)) => say(format_args!("failed: {error}")),
        Ok(Ok(())) => say("finished"),
    }
    // The others must end without the help of this rank's exit.
    hear();
    drop((job, hindrance));
    assert_eq!(holdings(), before);
    std::process::exit(0);
}

struct Rank {
    child: Child,
    output: BufReader<ChildStdout>,
    in_set_up: bool,
}

impl Rank {
    fn hear(&mut self) -> String {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(MARK)?.1.into())).expect("a rank has hung or crashed")
    }

    fn tell(&mut self, words: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{words}").unwrap();
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Job {
    ranks: Vec<Rank>,
    /// The ranks' working, home and temporary directory.
    directory: TempDir,
}

impl Job {
    /// Starts the ranks of this thread's test, which begin to join as this returns.
    pub fn start(transport: Transport, order: &str, join_timeout: Duration) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let start = |rank: usize| {
            let host = if let Transport::Tcp = transport { rank.min(2) } else { 0 };
            let mut child = Command::new(std::env::current_exe().unwrap())
                .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
                .envs([("JOB_RANK", rank.to_string()), ("TIERCOLL_HOST_ID", host.to_string())])
                .envs([("TIERCOLL_TCP_INTERFACES", "lo"), ("TIERCOLL_TRANSPORTS", "shm,tcp")])
                .envs([("HOME", directory.path()), ("TMPDIR", directory.path())])
                .current_dir(&directory)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            Rank { output: BufReader::new(child.stdout.take().unwrap()), child, in_set_up: true }
        };
        let mut ranks: Vec<Rank> = (0..RANKS).map(start).collect();
        ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "ready"));
        let tcp_interfaces = vec!["lo".parse().unwrap()];
        let id = UniqueId::with(&Settings { tcp_interfaces, join_timeout, ..Settings::default() }).unwrap();
        ranks.iter_mut().for_each(|rank| rank.tell(format_args!("{id}\n{order}")));
        Self { ranks, directory }
    }

    /// Waits until every rank has joined, or has failed to.
    pub fn await_set_up(&mut self) {
        for rank in self.ranks.iter_mut().filter(|rank| rank.in_set_up) {
            assert_eq!(rank.hear(), "set-up is over");
            rank.in_set_up = false;
        }
    }

    pub fn kill(&mut self, rank: usize) {
        self.ranks.remove(rank);
    }

    /// How the living ranks ended. They must give back all that they held, and leave no file.
    pub fn endings(mut self) -> Vec<Ending> {
        self.await_set_up();
        let ending = |rank: &mut Rank| match rank.hear().split_once(": ") {
            Some(("not joined", why)) => Ending::NotJoined(why.into()),
            Some((_, why)) => Ending::Failed(why.into()),
            None => Ending::Finished,
        };
        let endings = self.ranks.iter_mut().map(ending).collect();
        self.ranks.iter_mut().for_each(|rank| rank.tell("exit"));
        for rank in &mut self.ranks {
            assert!(rank.child.wait().unwrap().success(), "a rank kept something after {endings:?}");
        }
        assert_eq!(fs::read_dir(&self.directory).unwrap().count(), 0);
        endings
    }
}

/// Runs `job` on each of `cases`, several at once, since they mostly wait.
pub fn each<C: Send, T: Send>(cases: impl Iterator<Item = C> + Send, job: impl Fn(C) -> T + Sync) -> Vec<T> {
    let (cases, test) = (Mutex::new(cases), std::thread::current());
    let next = || cases.lock().unwrap().next();
    let run = || std::iter::from_fn(next).map(&job).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let spawn =
            |_| std::thread::Builder::new().name(test.name().unwrap().into()).spawn_scoped(scope, run);
        let threads: Vec<_> = (0..8).map(spawn).collect();
        threads.into_iter().flat_map(|thread| thread.unwrap().join().unwrap()).collect()
    })
}
