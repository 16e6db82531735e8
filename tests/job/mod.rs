//! Runs a test's ranks as processes: each is this program again, running only that test.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tiercoll::transport::{Transport, Transports};
use tiercoll::{Communicator, Settings, UniqueId};

/// What a rank puts before each line that is meant for the test.
const MARK: &str = "said: ";

pub fn loopback() -> Settings {
    Settings {
        tcp_interfaces: vec!["lo".parse().unwrap()],
        transports: Transports(vec![Transport::Tcp]),
        ..Settings::default()
    }
}

/// Tells the test something.
pub fn say(words: impl std::fmt::Display) {
    println!("{MARK}{words}");
}

/// Waits for the test's word to go on.
pub fn wait_for_word() {
    std::io::stdin().lines().next();
}

pub struct Rank {
    child: Child,
    output: BufReader<ChildStdout>,
}

/// Starts a rank on each of `hosts`, which runs `each` and exits. Only the test itself returns from this.
pub fn start(hosts: &[u32], variables: &[(&str, &str)], each: impl FnOnce(Communicator)) -> Vec<Rank> {
    if let Ok(rank) = std::env::var("JOB_RANK") {
        // No rank outlives a test that has failed or hangs.
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_secs(120));
            std::process::abort()
        });
        let id = std::io::stdin().lines().next().unwrap().unwrap().parse().unwrap();
        each(Communicator::join(&id, rank.parse().unwrap(), hosts.len()).unwrap());
        std::process::exit(0);
    }
    let id = UniqueId::with(&loopback()).unwrap();
    let start = |(rank, host): (usize, &u32)| {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
            .envs([("JOB_RANK", rank.to_string()), ("TIERCOLL_HOST_ID", host.to_string())])
            .env("TIERCOLL_TCP_INTERFACES", "lo")
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "{id}").unwrap();
        Rank { output: BufReader::new(child.stdout.take().unwrap()), child }
    };
    hosts.iter().enumerate().map(start).collect()
}

impl Rank {
    /// The next thing that it says.
    pub fn hear(&mut self) -> String {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(MARK)?.1.into())).expect("the rank ended without a word")
    }

    pub fn give_word(&mut self) {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Kills `victim`, and checks that every other rank says within 10 s an error that names it.
pub fn kill_and_hear(mut ranks: Vec<Rank>, victim: usize) {
    let start = Instant::now();
    ranks.remove(victim).signal(Signal::KILL);
    for rank in &mut ranks {
        let error = rank.hear();
        assert!(error.contains(&format!("rank {victim} ")), "{error}");
    }
    assert!(start.elapsed() < Duration::from_secs(10));
}

/// Sums `count` words again and again, checking each result, and says the error that ends it.
pub fn sum_until_error(mut job: Communicator, count: usize) {
    let mut words = vec![0; count];
    for round in 1u64.. {
        words.fill(round);
        if let Err(error) = job.allreduce_in_place(&mut words, tiercoll::Op::Sum) {
            return say(error);
        }
        assert!(words.iter().all(|&word| word == round * job.ranks() as u64));
        if round == 2 {
            say("running");
        }
    }
}
