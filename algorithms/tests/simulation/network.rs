//! What the algorithms across nodes cost in bytes, messages and memory, and what they do when counts disagree.

use tiercoll_algorithms::Algorithm::{self, *};
use tiercoll_algorithms::Collective::{self, *};
use tiercoll_algorithms::simulator::{
    Case, Failure, Machine, Outcome, Schedule, Simulated, check, check_with,
};
use tiercoll_algorithms::{Blocks, Call, Error, Location, Order, Parameters, Plan, Rank, Span};

const MIB: usize = 1 << 20;

fn outcome(machine: &Machine, algorithm: Algorithm, collective: Collective, bytes: usize) -> Outcome {
    let case = Case { root: machine.shape().ranks - 1, ..Case::new(collective, bytes) };
    check(machine, &Plan { algorithm, parameters: Parameters::default() }, &case).unwrap()
}

#[test]
fn hosts_send_the_least_bytes_possible_in_any_placement() {
    let layouts = |hosts| [Machine::blocked(&vec![4; hosts]), Machine::round_robin(hosts, 4 * hosts + 1)];
    for machine in [2, 3, 4, 7, 12].into_iter().flat_map(layouts).chain([Machine::blocked(&[1, 2, 5])]) {
        let (ranks, hosts) = (machine.shape().ranks, machine.shape().nodes);
        let expectations: [(_, _, _, &[Algorithm]); 5] = [
            (Allreduce, MIB, 2, &[RecursiveSplitting, Circulant, Ring, DoubleTree]),
            (Bcast, MIB, 1, &[Knomial, DoubleTree, ScatterAllgather]),
            (Reduce, MIB, 1, &[Knomial, DoubleTree]),
            (Allgather, MIB / ranks, 1, &[Circulant, Ring]),
            (ReduceScatterBlock, MIB / ranks, 1, &[Circulant, Ring]),
        ];
        for (collective, bytes, trips, algorithms) in expectations {
            let least = trips * (hosts - 1) * if bytes == MIB { MIB } else { bytes * ranks };
            for &algorithm in algorithms {
                let sent = outcome(&machine, algorithm, collective, bytes).network_bytes;
                assert_eq!(sent, least as u64, "{algorithm:?} {collective} on {:?}", machine.shape());
            }
        }
    }
}

#[test]
fn a_small_call_on_two_nodes_is_one_message_each_way_at_most() {
    let expectations: [(Algorithm, &[Collective], u64); 7] = [
        (Dissemination, &[Barrier], 2),
        (RecursiveMultiplying, &[Allreduce], 2),
        (Knomial, &[Bcast, Reduce], 1),
        (Circulant, &[Allgather, Allgatherv, ReduceScatter, ReduceScatterBlock], 2),
        (Hybrid, &[Alltoall, Alltoallv, Alltoallw], 2),
        (Hybrid, &[Gather, Gatherv, Scatter, Scatterv], 1),
        (RecursiveDoubling, &[Scan, Exscan], 1),
    ];
    for machine in [Machine::blocked(&[4, 4]), Machine::blocked(&[1, 1]), Machine::round_robin(2, 7)] {
        for (algorithm, collectives, messages) in expectations {
            for &collective in
                collectives.iter().filter(|_| (algorithm.info().limits)(&machine.shape()).is_some())
            {
                assert_eq!(outcome(&machine, algorithm, collective, 8).messages, messages, "{collective}");
            }
        }
    }
}

#[test]
fn data_enters_each_switch_once_however_hosts_are_numbered() {
    let location = |rank: u64| Location { switch: rank % 3, host: rank % 15, ..Location::default() };
    let machine = Machine::new((0..30).map(location).collect());
    let crossing = |algorithm, collective| outcome(&machine, algorithm, collective, 1500).switch_bytes;
    assert_eq!([crossing(Knomial, Bcast), crossing(Knomial, Reduce)], [2 * 1500; 2]);
    assert_eq!(crossing(RecursiveMultiplying, Allreduce), 4 * 1500);
    assert_eq!(crossing(Ring, Allreduce), 3 * 2 * 14 * 100);
}

#[test]
fn a_long_stream_takes_no_more_scratch_memory_than_a_shorter_one() {
    let streams = [
        (RecursiveSplitting, Allreduce),
        (Circulant, Allreduce),
        (Ring, Allreduce),
        (DoubleTree, Reduce),
        (Knomial, Reduce),
        (RecursiveDoubling, Exscan),
        (Ring, ReduceScatterBlock),
        (Ring, Allgather),
        (ScatterAllgather, Bcast),
    ];
    for machine in [Machine::blocked(&[3, 3, 3]), Machine::blocked(&[1, 4, 2]), Machine::blocked(&[1, 1, 1])]
    {
        for (algorithm, collective) in streams {
            let plan = Plan { algorithm, parameters: Parameters { segment: 1024, ..Parameters::default() } };
            let case = |bytes| Case { root: 2, in_place: true, ..Case::new(collective, bytes) };
            let scratch = |bytes| check(&machine, &plan, &case(bytes)).unwrap().scratch;
            assert_eq!(
                scratch(96 << 10),
                scratch(192 << 10),
                "{algorithm:?} {collective} on {:?}",
                machine.shape()
            );
        }
    }
}

/// Makes a call on blocks of 100 bytes, in which `culprit` cuts down some of its blocks to the `lengths` given.
fn disagree(plan: Plan, collective: Collective, culprit: usize, lengths: &[(bool, usize, usize)]) {
    let algorithm = async |rank: &Simulated<'_>, _, call: &Call<'_>| {
        let side = |sent: bool, blocks: Blocks| {
            let Blocks::Listed(blocks) = blocks else { return Vec::new() };
            let mut blocks: Vec<Span> = blocks.to_vec();
            for &(_, peer, len) in lengths.iter().filter(|cut| cut.0 == sent && rank.rank() == culprit) {
                blocks[peer] = blocks[peer].part(0, len);
            }
            blocks
        };
        let (send, recv) = (side(true, call.send), side(false, call.recv));
        let send = if send.is_empty() { call.send } else { Blocks::Listed(&send) };
        let recv = if recv.is_empty() { call.recv } else { Blocks::Listed(&recv) };
        plan.run(rank, &Call { send, recv, ..*call }).await
    };
    let case = Case { root: culprit, ..Case::new(collective, 100) };
    for seed in 0..4 {
        let result = check_with(
            &Machine::round_robin(3, 8),
            Schedule::Shuffled(seed),
            &[(case, Order::Any)],
            algorithm,
        );
        let caught = matches!(result, Err(Failure::Error { error: Error::Mismatch { .. }, .. }));
        assert!(caught, "{plan:?}, {collective}, rank {culprit} with {lengths:?}: {result:?}");
    }
}

#[test]
fn every_pair_compares_its_counts() {
    let sides = [
        (Hybrid, Alltoallv, true),
        (Hybrid, Alltoallv, false),
        (Hybrid, Gatherv, false),
        (Hybrid, Scatterv, true),
        (Direct, Alltoallv, true),
        (Direct, Gatherv, false),
        (Circulant, Allgatherv, false),
        (Ring, Allgatherv, false),
    ];
    for (algorithm, collective, sent) in sides {
        // Both counts small, both large, and one of each; a count of whole fragments; and no bytes at all.
        for (cut, len) in [(200, 99), (20, 99), (50, 50), (50, 0), (200, 0)] {
            let plan = Plan {
                algorithm,
                parameters: Parameters { threshold: cut, segment: cut, ..Parameters::default() },
            };
            for (culprit, peer) in [(0, 1), (3, 7), (7, 4), (5, 0)] {
                disagree(plan, collective, culprit, &[(sent, peer, len)]);
            }
        }
    }
}
