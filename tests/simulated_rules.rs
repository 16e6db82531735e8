//! What the built-in rules pick is frugal on teams that no test machine has, by the simulator's counts.

use tiercoll::Collective::{self, *};
use tiercoll::rules::Selector;
use tiercoll::{Algorithm, Plan, Query, Reduction, Settings};
use tiercoll_algorithms::Location;
use tiercoll_algorithms::simulator::{Case, Machine, Outcome, check};

const MIB: usize = 1 << 20;

/// One node with 8 ranks to a cache and 64 to a NUMA node.
fn node(ranks: u32) -> Machine {
    Machine::new(
        (0..ranks).map(|rank| Location { numa: rank / 64, cache: rank / 8, ..Location::default() }).collect(),
    )
}

/// Simulates the rules' choice for a call on whole words.
fn chosen(machine: &Machine, collective: Collective, bytes: usize) -> (Plan, Outcome) {
    let size = if collective.has_size() && collective != Barrier { bytes } else { 0 };
    let query = Query::sized(collective, size, if collective.reduces() { 8 } else { 1 }, &Reduction::None);
    let plan = *Selector::new(&Settings::default(), &machine.shape()).select(&query).unwrap();
    (plan, check(machine, &plan, &Case { element: 8, ..Case::new(collective, bytes / 8) }).unwrap())
}

#[test]
fn small_calls_on_a_large_node_do_not_have_every_rank_read_every_rank() {
    const RANKS: u64 = 128;
    // In the two that are left out, every pair has a size of its own to compare.
    for collective in Collective::ALL.into_iter().filter(|it| !matches!(it, Alltoallv | Alltoallw)) {
        let (plan, outcome) = chosen(&node(RANKS as u32), collective, 8);
        let lines_a_rank = match collective {
            // A word for every rank fills 16 lines, and these move that a few times over.
            Allgather | Allgatherv | ReduceScatter | ReduceScatterBlock => 3 * 16,
            Alltoall => 5 * 16,
            _ => 12,
        };
        assert!(outcome.lines <= lines_a_rank * RANKS, "{collective} by {plan:?}: {outcome:?}");
    }
}

#[test]
fn a_rank_more_or_less_than_a_power_of_two_changes_little() {
    let layouts: [fn(usize) -> Machine; 3] = [
        |ranks| node(ranks as u32),
        |ranks| Machine::round_robin(ranks, ranks),
        |ranks| Machine::on_hosts((0..ranks).map(|rank| rank / 8)),
    ];
    for layout in layouts {
        let machines = [127, 128, 129].map(layout);
        for collective in Collective::ALL {
            let rounds = machines.each_ref().map(|machine| chosen(machine, collective, 8).1.rounds);
            let (least, most) = (rounds.iter().min().unwrap(), rounds.iter().max().unwrap());
            assert!(
                most - least <= 2 && *most <= 20,
                "{collective} on {:?}: {rounds:?}",
                machines[1].shape()
            );
        }
    }
}

#[test]
fn hosts_send_within_a_twentieth_of_the_least_for_a_large_result() {
    for (hosts, each) in [(2, 4), (3, 1), (4, 2), (8, 1), (13, 3), (64, 2)] {
        let ranks = hosts * each;
        for machine in [Machine::blocked(&vec![each; hosts]), Machine::round_robin(hosts, ranks)] {
            for (collective, bytes, trips) in
                [(Allreduce, MIB, 2), (Bcast, MIB, 1), (Allgather, MIB / ranks, 1)]
            {
                let (plan, outcome) = chosen(&machine, collective, bytes);
                let excess = outcome.network_bytes as f64 / (trips * (hosts - 1) * MIB) as f64 - 1.0;
                assert!(excess.abs() < 0.05, "{collective} by {plan:?} on {:?}: {excess}", machine.shape());
            }
        }
    }
}

#[test]
fn some_call_on_some_team_gets_each_algorithm() {
    let mut unused = Algorithm::ALL.to_vec();
    let layouts = [1, 2, 3, 6, 100].into_iter().flat_map(|nodes| [1, 2, 4, 128].map(|each| (nodes, each)));
    for ((nodes, each), reproducible) in layouts.flat_map(|layout| [(layout, false), (layout, true)]) {
        let settings = Settings { reproducible, ..Settings::default() };
        let selector = Selector::new(&settings, &Machine::round_robin(nodes, nodes * each).shape());
        let blocked = Selector::new(&settings, &Machine::blocked(&vec![each; nodes]).shape());
        for (collective, bits) in
            Collective::ALL.into_iter().flat_map(|it| (3..25).map(move |bits| (it, bits)))
        {
            let bytes = if collective.has_size() { 1 << bits } else { 0 };
            let element = if collective.reduces() && bits == 20 { MIB } else { 1 };
            let query = Query::sized(collective, bytes, element, &Reduction::None);
            for plan in [&selector, &blocked].map(|selector| selector.select(&query).unwrap()) {
                unused.retain(|&algorithm| algorithm != plan.algorithm);
            }
        }
    }
    // Its rules are made when a job has timed its trees.
    assert_eq!(unused, [Algorithm::Sharp]);
}
