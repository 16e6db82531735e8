//! The logarithmic algorithms are right at 46,656 (6⁶) and 65,536 ranks, in few rounds and bounded memory.
//!
//! `SWEEP=knomial,circulant` runs only the algorithms named. `ALL_LAYOUTS=1` takes four layouts instead of two.

use std::time::Duration;

use tiercoll_algorithms::Algorithm::{self, *};
use tiercoll_algorithms::Collective::{self, *};
use tiercoll_algorithms::simulator::{Case, Machine, Schedule, check_calls};
use tiercoll_algorithms::{Location, Parameters, Plan};

/// Each call's algorithm, radix, collective and count.
const CALLS: &[(Algorithm, u32, Collective, usize)] = &[
    (Dissemination, 4, Barrier, 0),
    (Knomial, 0, Bcast, 1000),
    (Knomial, 6, Reduce, 1000),
    (DoubleTree, 0, Bcast, 20_000),
    (DoubleTree, 0, Allreduce, 20_000),
    (RecursiveMultiplying, 2, Allreduce, 3),
    (RecursiveMultiplying, 6, Allreduce, 3),
    (RecursiveDoubling, 0, Scan, 3),
    (Hybrid, 0, Gather, 1),
    (Hybrid, 0, Scatter, 1),
    (Ordered, 0, Allreduce, 3),
    // These give each slice an order of its own, which every rank's result must record: few elements, few slices.
    (RecursiveSplitting, 4, Allreduce, 16),
    (Circulant, 0, Allreduce, 16),
];

/// `ranks` on nodes of `each`, with 32 nodes on a switch.
fn machine(ranks: u64, each: u64, round_robin: bool) -> Machine {
    let nodes = ranks / each;
    let location = |rank: u64| {
        let (host, member) =
            if round_robin { (rank % nodes, rank / nodes) } else { (rank / each, rank % each) };
        Location { switch: host / 32, host, numa: member as u32 / 32, cache: member as u32 / 8 }
    };
    Machine::new((0..ranks).map(location).collect())
}

/// How long this thread has had a core.
fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap()
}

#[cfg(target_os = "linux")]
fn peak_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn logarithmic_algorithms_are_right_on_the_largest_teams() {
    let is_thorough = std::env::var_os("ALL_LAYOUTS").is_some();
    let names = std::env::var("SWEEP").ok();
    let named = |name| names.as_ref().is_none_or(|names| names.split(',').any(|it| it.trim() == name));
    let calls: Vec<_> = CALLS.iter().copied().filter(|call| named(call.0.info().name)).collect();
    assert!(!calls.is_empty(), "SWEEP names no logarithmic algorithm");
    let check = |(ranks, each, round_robin)| {
        let machine = machine(ranks, each, round_robin);
        for &(algorithm, radix, collective, count) in &calls {
            // `ordered` makes the same moves on any layout. `circulant` on so many nodes needs too much memory.
            let left_out = if each == 1 { Circulant } else { Ordered };
            if (algorithm.info().limits)(&machine.shape()).is_none() || algorithm == left_out {
                continue;
            }
            let plan = Plan { algorithm, parameters: Parameters { radix, ..Parameters::default() } };
            let case = Case { element: 8, root: 12_345, ..Case::new(collective, count) };
            let name = format!("{ranks} ranks, {each} a node: {} {collective}", algorithm.info().name);
            let start = cpu_time();
            let outcome = check_calls(&machine, Schedule::Shuffled(ranks), &[(plan, case)]);
            let rounds = outcome.unwrap_or_else(|failure| panic!("{name}: {failure}")).rounds;
            println!("{name}: {rounds} rounds, checked in {:.1?} of CPU time", cpu_time() - start);
            assert!(rounds <= 4 * 16, "{name} takes {rounds} rounds");
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check((65_536, 1, false)));
        let layouts = [(46_656, 36, true), (65_536, 64, false), (46_656, 1, false)];
        layouts.into_iter().take(if is_thorough { 3 } else { 1 }).for_each(check);
    });
    #[cfg(target_os = "linux")]
    {
        println!("peak memory: {} MiB", peak_kib() >> 10);
        assert!(peak_kib() < 4 << 20);
    }
}
