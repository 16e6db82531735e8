//! Random calls in every mode against a plain reference. All ranks draw the same calls, and each works out what
//! its buffers must hold afterwards, gaps included. `SEED` and `ROUNDS` choose other sequences.

use std::collections::BTreeSet;

use fastrand::Rng;
use tiercoll::Collective::{self, *};
use tiercoll::call::{self, Description};
use tiercoll::{Communicator, IntoOperator, Layout, Op, Settings, UserOp};

use crate::{job_with, loopback};

const GAP: u64 = 0x6761_7067_6170_6761;

/// Composes maps `x -> a x + b`, each the two halves of a word. It is associative, and does not commute.
fn compose(left: u64, right: u64) -> u64 {
    let [a, b, c, d] = [left >> 32, left, right >> 32, right].map(|half| half as u32);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// The plain form of each operation: a kernel, a commutative one of the program's, and an ordered one.
const FOLDS: [fn(u64, u64) -> u64; 3] = [u64::wrapping_add, |left, right| left ^ right, compose];

#[derive(Clone, Copy, Debug)]
enum Mode {
    Blocking,
    Owned,
    Scoped,
    Persistent,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    collective: Collective,
    mode: Mode,
    in_place: bool,
    fold: usize,
    root: usize,
    count: usize,
    seed: u64,
    rank: usize,
    ranks: usize,
}

/// A buffer with a block for each rank.
struct Laid {
    counts: Vec<usize>,
    offsets: Vec<usize>,
    words: Vec<u64>,
}

impl Laid {
    fn layout(&self) -> Layout<'_> {
        Layout::at(&self.counts, &self.offsets)
    }
}

/// What waits for a call, and gives the buffer that it wrote to.
type Pending = Box<dyn FnOnce() -> Vec<u64>>;

impl Case {
    fn draw(random: &mut Rng, collective: Collective, on: &Communicator) -> Self {
        Self {
            collective,
            mode: random.choice([Mode::Blocking, Mode::Owned, Mode::Scoped, Mode::Persistent]).unwrap(),
            in_place: random.bool() || collective == Bcast,
            fold: random.usize(..FOLDS.len()),
            root: random.usize(..on.ranks()),
            count: random.choice([0, 1, 1, 3, 5, 13, 130, 700, 9000]).unwrap(),
            seed: random.u64(..),
            rank: on.rank(),
            ranks: on.ranks(),
        }
    }

    /// The words that rank `from` gives towards rank `to`, where that matters.
    fn block(&self, from: usize, to: usize) -> Vec<u64> {
        let (lengths, to) = match self.collective {
            Gatherv | Allgatherv => (from + 1, 0),
            Scatterv | ReduceScatter => (to + 1, to),
            // In place, a pair's two blocks are equally long.
            Alltoallv | Alltoallw if self.in_place => (1 + from.min(to) * self.ranks + from.max(to), to),
            Alltoallv | Alltoallw => (1 + from * self.ranks + to, to),
            Scatter | Alltoall | ReduceScatterBlock => (0, to),
            _ => (0, 0),
        };
        let count = if lengths == 0 {
            self.count
        } else {
            Rng::with_seed(self.seed ^ lengths as u64).usize(..=self.count)
        };
        let mut random = Rng::with_seed(self.seed.wrapping_add((from * self.ranks + to) as u64));
        (0..count).map(|_| random.u64(..) | 1 << 32).collect()
    }

    fn folded(&self, ranks: usize, to: usize) -> Vec<u64> {
        let both = |left: Vec<u64>, right: Vec<u64>| {
            left.iter().zip(right).map(|(&l, r)| FOLDS[self.fold](l, r)).collect()
        };
        (0..ranks).map(|from| self.block(from, to)).reduce(both).unwrap()
    }

    /// Lays out `block` of each rank: shuffled and with gaps, where the collective allows that.
    fn lay(&self, block: impl Fn(usize) -> Vec<u64>) -> Laid {
        let (mut order, mut random) =
            (Vec::from_iter(0..self.ranks), Rng::with_seed(self.seed ^ self.rank as u64));
        let is_free = self.collective.compares_pairs();
        if is_free {
            random.shuffle(&mut order);
        }
        let mut laid = Laid { counts: vec![0; self.ranks], offsets: vec![0; self.ranks], words: Vec::new() };
        for rank in order {
            let block = block(rank);
            (laid.counts[rank], laid.offsets[rank]) = (block.len(), laid.words.len());
            laid.words.extend(block);
            laid.words.extend(vec![GAP; if is_free { random.usize(..3) } else { 0 }]);
        }
        laid
    }

    /// Starts the call, and gives what waits for it and checks it.
    fn issue(self, on: &mut Communicator, op: impl IntoOperator<u64>) -> Box<dyn FnOnce()> {
        let Self { collective, in_place, root, rank, ranks, .. } = self;
        let (mine, is_root) = (self.block(rank, rank), rank == root);
        let (sent, received) = (self.lay(|to| self.block(rank, to)), self.lay(|from| self.block(from, rank)));
        let blank = |words: &[u64]| vec![GAP; words.len()];
        let (send, result) = match collective {
            Barrier => (vec![], Some(vec![])),
            Bcast => (mine, Some(self.block(root, 0))),
            Reduce | Allreduce => (mine, (is_root || collective == Allreduce).then(|| self.folded(ranks, 0))),
            Scan => (mine, Some(self.folded(rank + 1, 0))),
            Exscan => (mine, (rank > 0).then(|| self.folded(rank, 0))),
            ReduceScatter | ReduceScatterBlock => (sent.words.clone(), Some(self.folded(ranks, rank))),
            Gather | Gatherv if !is_root => (mine, None),
            Gather | Gatherv | Allgather | Allgatherv if in_place => {
                let own = |from| if from == rank { mine.clone() } else { blank(&self.block(from, rank)) };
                (self.lay(own).words, Some(received.words.clone()))
            }
            Gather | Gatherv | Allgather | Allgatherv => (mine, Some(received.words.clone())),
            Scatter | Scatterv if is_root => (sent.words.clone(), (!in_place).then_some(mine)),
            Scatter | Scatterv => (blank(&self.block(root, rank)), Some(self.block(root, rank))),
            Alltoall | Alltoallv | Alltoallw => (sent.words.clone(), Some(received.words.clone())),
        };
        let receive = blank(result.as_deref().unwrap_or_default());
        let expected = result.unwrap_or_else(|| if in_place { send.clone() } else { vec![] });
        let pending = self.start(on, [send, receive], [&sent, &received], op);
        Box::new(move || {
            let mut found = pending();
            if in_place && matches!(collective, ReduceScatter | ReduceScatterBlock) {
                found.truncate(expected.len());
            }
            assert!(found == expected, "{self:?}");
        })
    }

    fn start(
        self,
        on: &mut Communicator,
        [send, receive]: [Vec<u64>; 2],
        [sent, received]: [&Laid; 2],
        op: impl IntoOperator<u64>,
    ) -> Pending {
        let (root, counts, sent, received) = (self.root, &sent.counts, sent.layout(), received.layout());
        macro_rules! either {
            ($apart:ident, $in_place:ident $(, $argument:expr)*) => {
                match self.in_place {
                    true => self.make(on, call::$in_place(send $(, $argument)*), |data| data),
                    false => self.make(on, call::$apart(send, receive $(, $argument)*), |both| both.1),
                }
            };
        }
        match self.collective {
            Barrier => self.make(on, call::barrier(), |()| vec![]),
            Bcast => self.make(on, call::broadcast(send, root), |data| data),
            Reduce => either!(reduce, reduce_in_place, op, root),
            Allreduce => either!(allreduce, allreduce_in_place, op),
            Scan => either!(scan, scan_in_place, op),
            Exscan => either!(exscan, exscan_in_place, op),
            ReduceScatter => either!(reduce_scatter, reduce_scatter_in_place, counts, op),
            ReduceScatterBlock => either!(reduce_scatter_block, reduce_scatter_block_in_place, op),
            Gather => either!(gather, gather_in_place, root),
            Gatherv => either!(gatherv, gatherv_in_place, received, root),
            Scatter => either!(scatter, scatter_in_place, root),
            Scatterv => either!(scatterv, scatterv_in_place, sent, root),
            Allgather => either!(allgather, allgather_in_place),
            Allgatherv => either!(allgatherv, allgatherv_in_place, received),
            Alltoall => either!(alltoall, alltoall_in_place),
            Alltoallv if self.in_place => {
                self.make(on, call::alltoallv_in_place(send, received), |data| data)
            }
            Alltoallv => self.make(on, call::alltoallv(send, receive, sent, received), |both| both.1),
            Alltoallw => {
                let tables = [sent.counts, sent.offsets.unwrap(), received.counts, received.offsets.unwrap()];
                let [a, b, c, d] = tables.map(|table| Vec::from_iter(table.iter().map(|words| 8 * words)));
                let [send, receive] =
                    [send, receive].map(|words| bytemuck::cast_slice::<_, u8>(&words).to_vec());
                let (sent, received) = (Layout::at(&a, &b), Layout::at(&c, &d));
                let words = |bytes: Vec<u8>| bytemuck::pod_collect_to_vec(&bytes);
                match self.in_place {
                    true => self.make(on, call::alltoallw_in_place(send, received), words),
                    false => self
                        .make(on, call::alltoallw(send, receive, sent, received), move |both| words(both.1)),
                }
            }
        }
    }

    fn make<B: Clone + Send + 'static>(
        self,
        on: &mut Communicator,
        call: Description<'_, B>,
        result: impl FnOnce(B) -> Vec<u64> + 'static,
    ) -> Pending {
        let buffers: Box<dyn FnOnce() -> tiercoll::Result<B>> = match self.mode {
            Mode::Blocking => {
                let outcome = on.run(call);
                Box::new(|| outcome)
            }
            Mode::Owned => {
                let request = on.start(call).unwrap();
                Box::new(|| request.wait())
            }
            Mode::Scoped => {
                let outcome = tiercoll::scope(|scope| scope.start(on, call)?.wait());
                Box::new(|| outcome)
            }
            // The start that counts is the second, on buffers that lie elsewhere.
            Mode::Persistent => {
                let mut persistent = on.persist(call).unwrap();
                let fresh = persistent.buffers().unwrap().clone();
                persistent.start().unwrap();
                *persistent.wait().unwrap() = fresh;
                persistent.start().unwrap();
                Box::new(|| persistent.into_buffers())
            }
        };
        Box::new(move || result(buffers().unwrap_or_else(|error| panic!("{self:?}: {error}"))))
    }
}

fn compare(settings: Settings, nodes: &str, transport: &str) {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (seed, rounds) = (number("SEED", 1) + nodes.len() as u64, number("ROUNDS", 8));
    let users = [UserOp::commutative(FOLDS[1]), UserOp::ordered(FOLDS[2])];
    job_with(settings, nodes, |mut world| {
        // Every rank draws alike, so each team's calls come from a sequence of their own.
        let (mut random, rank) = (Rng::with_seed(seed), world.rank());
        let mut part = world.split(Some(usize::from(rank == 1)), -(rank as isize)).unwrap().unwrap();
        let mut checks = Vec::new();
        for collective in (0..rounds).flat_map(|_| Collective::ALL) {
            let on = if random.u8(..3) == 0 { &mut part } else { &mut world };
            let case = Case::draw(&mut random.fork(), collective, on);
            checks.push(match case.fold {
                0 => case.issue(on, Op::Sum),
                fold => case.issue(on, &users[fold - 1]),
            });
            // Ranks wait for their requests in different orders.
            if checks.len() == 4 {
                checks.rotate_left(rank % 4);
                checks.drain(..).for_each(|check| check());
            }
        }
        checks.into_iter().for_each(|check| check());
        let rows = world.context().report.summary().rows;
        let served = rows.iter().filter(|row| row.kind.transport == transport).map(|row| row.kind.collective);
        assert_eq!(BTreeSet::from_iter(served).len(), Collective::ALL.len());
    });
}

#[test]
fn one_node() {
    for nodes in ["a", "aa", "aaa"] {
        compare(loopback(), nodes, "shm");
    }
}

#[test]
fn virtual_nodes() {
    compare(loopback(), "ab", "tcp");
    compare(loopback(), "abaca", "tcp");
}

#[test]
fn with_the_progress_thread_and_a_rule_for_a_host_that_is_not_there() {
    let rules = tiercoll::rules::parse("@host").unwrap();
    compare(Settings { rules, progress_thread: true, ..loopback() }, "aab", "tcp");
}
