//! Starts nodes and jobs, and checks calls.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tiercoll::Collective::{self, *};
use tiercoll::bootstrap::Job;
use tiercoll::offload::Usage;
use tiercoll::*;

pub const COLLECTIVES: [Collective; 7] =
    [Barrier, Bcast, Reduce, Allreduce, Allgather, ReduceScatter, ReduceScatterBlock];

/// Loopback only and a report, with `more` as a user would set it.
pub fn settings(more: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    for (name, value) in [("tcp_interfaces", "lo"), ("transports", "tcp"), ("report", "1")].iter().chain(more)
    {
        let setting = settings::ALL.iter().find(|setting| setting.name == *name).unwrap();
        setting.set(&mut settings, value, "the test").unwrap();
    }
    settings
}

/// Nodes that share a key.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub key: PathBuf,
    _folder: tempfile::TempDir,
}

pub struct Node {
    pub child: Child,
    pub output: BufReader<ChildStdout>,
    pub address: String,
}

impl Node {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Cluster {
    /// A node for each line of options.
    pub fn start(options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let key = tempfile::NamedTempFile::new_in(&folder).unwrap().keep().unwrap().1;
        std::fs::write(&key, format!("{:x}\n", fastrand::u128(..))).unwrap();
        let mut cluster = Self { nodes: Vec::new(), key, _folder: folder };
        for options in options {
            let listen = if options.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
            let mut command = cluster.command(&format!("{listen} {options}"));
            let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
            let (mut output, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
            output.read_line(&mut line).unwrap();
            cluster.nodes.push(Node { address: line.split(' ').nth(2).unwrap().into(), child, output });
        }
        cluster
    }

    pub fn command(&self, options: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tiercoll"));
        command.arg("aggregate").args(options.split_whitespace()).env("TIERCOLL_SHARP_KEY_FILE", &self.key);
        command
    }

    pub fn list(&self) -> String {
        self.nodes.iter().map(|node| &*node.address).collect::<Vec<_>>().join(",")
    }

    /// The settings of a job that uses all the nodes.
    pub fn settings(&self, more: &[(&str, &str)]) -> Settings {
        settings(
            &[&[("sharp", &*self.list()), ("sharp_key_file", self.key.to_str().unwrap())], more].concat(),
        )
    }

    pub fn usage(&self, node: usize) -> Usage {
        offload::usage(&self.settings(&[]), &self.nodes[node].address).unwrap()
    }

    /// The usage of `node`, once it is as `wanted`.
    pub fn await_usage(&self, node: usize, wanted: impl Fn(&Usage) -> bool) -> Usage {
        let start = Instant::now();
        loop {
            let usage = self.usage(node);
            if wanted(&usage) {
                return usage;
            }
            assert!(start.elapsed() < Duration::from_secs(30), "{usage:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// One rank of a job.
pub struct Process {
    pub context: Arc<Context>,
    job: Job,
}

impl Process {
    pub fn team(&self) -> Team {
        Team::join(&self.context, &self.job).unwrap()
    }

    /// How many calls the trees have served over `transport`, and how many other algorithms have.
    pub fn calls(&self, transport: &str) -> (u64, u64) {
        let rows = self.context.report.summary().rows;
        let offloaded =
            rows.iter().filter(|row| (row.kind.algorithm, row.kind.transport) == ("sharp", transport));
        let offloaded = offloaded.map(|row| row.calls).sum();
        (offloaded, rows.iter().map(|row| row.calls).sum::<u64>() - offloaded)
    }

    /// The report's reasons for doing without the trees.
    pub fn reasons(&self) -> String {
        let fallbacks = self.context.report.summary().fallbacks.into_iter();
        fallbacks
            .filter(|it| it.facility.starts_with("sharp"))
            .map(|it| it.reason)
            .collect::<Vec<_>>()
            .join("; ")
    }
}

/// Runs `each` on a rank for each letter of `hosts`.
pub fn job<T: Send>(hosts: &str, settings: &Settings, each: impl Fn(&Process) -> T + Sync) -> Vec<T> {
    let id = UniqueId::with(settings).unwrap();
    let run = &|rank: usize| {
        let host_id = Some(hosts[rank..=rank].into());
        let context = Context::new(Settings { host_id, rank: Some(rank), ..settings.clone() }, None);
        let process = Process { job: Job::join(&context, &id, rank, hosts.len()).unwrap(), context };
        each(&process)
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = (0..hosts.len()).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

pub fn span<T>(values: &mut [T]) -> Span {
    Span::new(values.as_mut_ptr() as usize, size_of_val(values))
}

pub fn sum() -> Reduction<'static> {
    Reduction::predefined(Element::U64, Op::Sum).unwrap()
}

pub fn run(team: &Team, call: &Call, reduction: Reduction) -> Result {
    // SAFETY: tests pass valid calls, from the one thread that uses the team.
    unsafe { team.run(team.plan(&Query::new(call, &reduction)).unwrap(), call, reduction) }
}

/// Makes a call on `count` words, or on that many for each rank, and checks the result unless the call fails.
pub fn check(team: &Team, collective: Collective, count: usize, root: usize) -> Result {
    let (rank, ranks) = (team.rank(), team.shape().ranks);
    let word = |rank: usize, index: usize| (rank as u64 + 1) << 32 | (index + root) as u64;
    let total = |index: usize| (0..ranks).map(|rank| word(rank, index)).sum::<u64>();
    let cut = |rank: usize| if collective == ReduceScatter { rank / 2 * count } else { rank * count };
    let scatters = matches!(collective, ReduceScatter | ReduceScatterBlock);
    let mut input: Vec<u64> =
        (0..if scatters { cut(ranks) } else { count }).map(|index| word(rank, index)).collect();
    let expected: Vec<u64> = match collective {
        Barrier => Vec::new(),
        Reduce if rank != root => Vec::new(),
        Bcast => (0..count).map(|index| word(root, index)).collect(),
        Allgather => (0..ranks * count).map(|index| word(index / count, index % count)).collect(),
        _ if scatters => (cut(rank)..cut(rank + 1)).map(total).collect(),
        _ => (0..count).map(total).collect(),
    };
    let mut output = vec![0; expected.len()];
    let (from, to, bytes) = (span(&mut input), span(&mut output), 8 * count);
    let blocks: Vec<Span> =
        (0..ranks).map(|rank| from.part(8 * cut(rank), 8 * (cut(rank + 1) - cut(rank)))).collect();
    let call = match collective {
        Barrier => Call::new(Barrier, 0, 1, Span::EMPTY, Span::EMPTY),
        Bcast => Call::new(Bcast, root, 1, from, from),
        Reduce => Call::new(Reduce, root, 8, from, to),
        Allgather => Call::new(Allgather, 0, 1, from, to.part(0, bytes)),
        ReduceScatter => {
            Call { bytes, send: Blocks::Listed(&blocks), ..Call::new(collective, 0, 8, from, to) }
        }
        _ => Call::new(collective, 0, 8, from.part(0, bytes), to),
    };
    run(team, &call, if collective.reduces() { sum() } else { Reduction::None })?;
    assert!(
        if collective == Bcast { input } else { output } == expected,
        "{collective} of {count} on rank {rank}"
    );
    Ok(())
}

/// Checks every collective at each of `counts`, with a changing root, and gives the number of calls.
pub fn check_all(team: &Team, counts: &[usize]) -> u64 {
    for (turn, &count) in counts.iter().enumerate() {
        for collective in COLLECTIVES {
            check(team, collective, count, (turn + 1) % team.shape().ranks).unwrap();
        }
    }
    (counts.len() * COLLECTIVES.len()) as u64
}

/// A non-blocking sum in place.
pub struct Sum {
    words: Mutex<Vec<u64>>,
    result: Mutex<Option<Result>>,
}

impl Sum {
    pub fn start(team: &Team, words: Vec<u64>) -> Arc<Self> {
        let started = Arc::new(Self { words: words.into(), result: None.into() });
        // SAFETY: the operation owns its buffer, and one thread uses the team.
        unsafe { team.start(team.plan(&Query::new(&started.call(), &sum())).unwrap(), &started) };
        started
    }

    /// The value that all the words have once it has completed.
    pub fn wait(&self, context: &Context) -> u64 {
        context.wait_until(|| self.result.lock().unwrap().take().map_or(Poll::Pending, Poll::Ready)).unwrap();
        let words = self.words.lock().unwrap();
        assert!(words[1..] == words[..words.len() - 1]);
        words[0]
    }
}

impl Operation for Sum {
    fn call(&self) -> Call<'_> {
        let buffer = span(&mut self.words.lock().unwrap());
        Call::new(Allreduce, 0, 8, buffer, buffer)
    }

    fn reduction(&self) -> Reduction<'_> {
        sum()
    }

    fn complete(&self, result: Result) {
        *self.result.lock().unwrap() = Some(result);
    }
}
