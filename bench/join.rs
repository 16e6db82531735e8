//! What one rank spends in `Team::join` on a large team, whose other ranks a double stands in for.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use rustix::time::{ClockId, clock_gettime};
use tiercoll::transport::{Carried, Channel, Ticket};
use tiercoll::{Bootstrap, Context, Error, Reason, Settings, Signature, Span, Team};
use tiercoll_algorithms::Location;

/// Where the real processes are. These names mark the words that the double changes for other nodes' ranks.
const HERE: Location =
    Location { switch: 0x5157_4954_4348_0000, host: 0x484f_5354_0000_0000, numa: 0, cache: 0 };
const NODES_PER_SWITCH: u64 = 32;

/// This thread's time on a core, the kernel's included. A join with a double never waits.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("the time is positive")
}

fn process() -> Arc<Context> {
    Context::at(HERE, Settings::default(), None)
}

/// Where `name` is in a record.
fn find(record: &[u8], name: u64) -> Option<usize> {
    record.windows(size_of::<u64>()).position(|word| word == name.to_ne_bytes())
}

/// Ends a join at the record in which the process says where it is, and keeps that.
#[derive(Default)]
struct Recorder(Cell<Vec<u8>>);

impl Bootstrap for Recorder {
    fn rank(&self) -> usize {
        0
    }

    fn ranks(&self) -> usize {
        2
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> Result<(), Reason> {
        if find(mine, HERE.host).is_some() {
            self.0.set(mine.to_vec());
            return Err("recorded");
        }
        all.copy_from_slice(&mine.repeat(2));
        Ok(())
    }

    fn channel(&self) -> Result<Box<dyn Channel>, Reason> {
        unreachable!("the join has ended")
    }
}

/// Answers for the other ranks. Those on node 0, the joining rank's own, have real shared memory to map.
struct Replay<'a> {
    rank: usize,
    /// Each rank's node.
    nodes: Vec<u64>,
    neighbours: &'a [Vec<u8>],
    /// The double's own time.
    spent: Cell<Duration>,
}

impl Bootstrap for Replay<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.nodes.len()
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> Result<(), Reason> {
        // Page faults in the caller's buffer count as the caller's time.
        all.iter_mut().step_by(4096).for_each(|byte| *std::hint::black_box(byte) = 0);
        let start = cpu_time();
        let (place, mut neighbours) =
            (find(mine, HERE.host).zip(find(mine, HERE.switch)), self.neighbours.iter());
        for (rank, (record, &node)) in all.chunks_mut(mine.len()).zip(&self.nodes).enumerate() {
            record.copy_from_slice(mine);
            match place {
                Some((host, switch)) if node != 0 => {
                    record[host..][..8].copy_from_slice(&(HERE.host + node).to_ne_bytes());
                    record[switch..][..8]
                        .copy_from_slice(&(HERE.switch + node / NODES_PER_SWITCH).to_ne_bytes());
                }
                Some(_) if rank != self.rank => record.copy_from_slice(neighbours.next().expect("a record")),
                _ => {}
            }
        }
        self.spent.set(self.spent.get() + cpu_time() - start);
        Ok(())
    }

    fn channel(&self) -> Result<Box<dyn Channel>, Reason> {
        Ok(Box::new(Unused))
    }
}

/// The channel of a team that makes no call.
struct Unused;

impl Channel for Unused {
    fn name(&self) -> &'static str {
        "host"
    }

    fn calls_host(&self) -> bool {
        true
    }

    unsafe fn send(&mut self, _: usize, _: Signature, _: Span) -> Result<Ticket, Error> {
        unreachable!("a join sends nothing")
    }

    unsafe fn receive(&mut self, _: usize, _: Signature, _: Span) -> Result<Ticket, Error> {
        unreachable!("a join receives nothing")
    }

    fn test(&mut self, _: Ticket) -> Poll<Result<Carried, Error>> {
        unreachable!("a join starts no transfer")
    }

    fn abandon(&mut self, _: &str) {}
}

/// The time of a new process's join, after `earlier` joins of the same ranks, `each` on a node.
fn time(replay: &Replay, each: usize, earlier: usize) -> Duration {
    let context = process();
    let join = || Team::join(&context, replay).expect("nothing is in the way");
    let _earlier: Vec<Team> = (0..earlier).map(|_| join()).collect();
    replay.spent.take();
    let start = cpu_time();
    let team = join();
    let time = cpu_time() - start - replay.spent.get();
    assert_eq!((team.shape().nodes, team.shape().ranks_per_node), (replay.ranks() / each, each));
    context.shut_down();
    time
}

fn join(criterion: &mut Criterion) {
    // glibc would learn to keep large blocks, which a process that joins for the first time does not have.
    // SAFETY: it only sets a figure of the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10)
    };
    let others: Vec<_> = (1..64).map(|_| process()).collect();
    let record = |context| {
        let recorder = Recorder::default();
        assert_eq!(Team::join(context, &recorder).err(), Some("recorded"));
        recorder.0.take()
    };
    let neighbours: Vec<_> = others.iter().map(record).collect();

    let mut group = criterion.benchmark_group("join");
    group.sampling_mode(SamplingMode::Flat).sample_size(20).nresamples(2000);
    group.warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(600));
    for (each, ranks) in [(64, 16_000), (64, 64_000), (1, 16_000), (1, 64_000)] {
        let sorted: Vec<u64> = (0..ranks).map(|rank| (rank / each) as u64).collect();
        let (reversed, mut shuffled) = (sorted.iter().copied().rev().collect(), sorted.clone());
        fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
        for (order, nodes) in [("sorted", sorted), ("reversed", reversed), ("shuffled", shuffled)] {
            let rank = nodes.iter().position(|&node| node == 0).expect("node 0 has a rank");
            let replay = Replay { rank, nodes, neighbours: &neighbours, spent: Cell::default() };
            for (kind, earlier) in [("first", 0), ("repeated", 1)] {
                group.bench_function(format!("{kind}/{each} a node/{order}/{ranks}"), |bencher| {
                    bencher.iter_custom(|joins| (0..joins).map(|_| time(&replay, each, earlier)).sum());
                });
            }
        }
    }
    group.finish();
}

criterion_group!(benches, join);
criterion_main!(benches);
