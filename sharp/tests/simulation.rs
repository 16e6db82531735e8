//! Hosts and nodes in the simulator, which checks every result, the order of operands and each use of memory.

use fastrand::Rng;
use tiercoll_algorithms::Collective::{self, *};
use tiercoll_algorithms::simulator::{Case, Machine, Outcome, Schedule, check_with_servers};
use tiercoll_algorithms::{Aggregation, Call, Memory, Order, Piece, Rank, Signature, Span};
use tiercoll_kernels::{Element, Op};
use tiercoll_sharp::{FRAGMENT, Forest, Host, Node, Place, SMALL, Subject};

const COLLECTIVES: [Collective; 6] = [Barrier, Bcast, Reduce, Allreduce, Allgather, ReduceScatter];

/// What a host with one rank asks of the trees.
fn aggregation(call: &Call, host: usize, hosts: usize) -> Aggregation {
    let (input, output) = (Piece::whole(call.input()), Piece::whole(call.output()));
    let all = |blocks: tiercoll_algorithms::Blocks| Piece::whole(blocks.joined(hosts).unwrap());
    let (give, take) = match call.collective {
        Bcast if host == call.root => (input, Piece::default()),
        Bcast => (Piece::default(), output),
        Allgather => (Piece { offset: host * call.bytes, ..input }, all(call.recv)),
        ReduceScatter => {
            (all(call.send), Piece { offset: call.send.joined(host).map_or(0, Span::len), ..output })
        }
        _ => (input, output),
    };
    Aggregation { len: give.span.len().max(take.span.len()), root: call.root, give, take }
}

fn simulate(hosts: usize, forest: &Forest, window: usize, schedule: Schedule, case: Case) -> Outcome {
    let machine = Machine::on_hosts(0..hosts + forest.nodes());
    let cases = [(case, Order::Ranks)];
    let outcome = check_with_servers(&machine, forest.nodes(), schedule, &cases, async |rank, _, call| {
        let reduction = call.collective.reduces().then_some((Element::F64, Op::Sum));
        let subject = Subject { signature: Signature::new(call, 0), reduction };
        let Some(node) = rank.rank().checked_sub(hosts) else {
            let host = Host { leaves: forest.leaves(rank.rank()).iter().map(|node| hosts + node).collect() };
            return host.aggregate(rank, subject, aggregation(call, rank.rank(), hosts)).await;
        };
        let len = match call.collective {
            Allgather | ReduceScatter => (0..hosts).map(|host| call.send.get(host).len()).sum(),
            _ => call.bytes,
        };
        if node / (forest.nodes() / forest.trees()) >= (len / FRAGMENT).max(1) {
            return Ok(());
        }
        let branch = forest.branch(node);
        let children =
            branch.children.map(|child| if branch.is_leaf { child } else { hosts + child }).collect();
        let place = Place { children, parent: branch.parent.map(|node| hosts + node) };
        let room = rank.scratch(place.memory(window))?;
        Node::new(place, window, room)
            .serve(rank, |header| assert_eq!(header.subject, subject))
            .await
            .map(drop)
    });
    outcome
        .unwrap_or_else(|failure| panic!("{failure}\n{hosts} hosts, {forest:?}, window {window}, {case:?}"))
}

fn doubles(collective: Collective, bytes: usize) -> Case {
    Case { element: 8, ..Case::new(collective, bytes / 8) }
}

#[test]
fn every_collective_is_right_on_every_forest_in_any_order_of_events() {
    let random = &mut Rng::with_seed(6);
    for collective in COLLECTIVES.repeat(150) {
        let (hosts, window) = (random.usize(2..14), random.usize(1..=8));
        let forest = Forest::new(random.usize(1..16), hosts, random.usize(2..9)).unwrap();
        let edge = random.choice([8, SMALL, FRAGMENT, 3 * FRAGMENT, 29 * FRAGMENT]).unwrap();
        let slices = if matches!(collective, Allgather | ReduceScatter) { hosts } else { 1 };
        let case = Case {
            root: random.usize(..hosts),
            in_place: random.bool(),
            skew: Some(random.u64(..)),
            ..doubles(collective, (edge / slices + 8 * random.usize(..3)).max(16) - 8)
        };
        let digest = |schedule| simulate(hosts, &forest, window, schedule, case).digest;
        assert_eq!(digest(Schedule::Shuffled(random.u64(..))), digest(Schedule::Timed), "{case:?}");
    }
}

#[test]
fn two_levels_serve_4096_hosts_with_one_trip_up_and_down() {
    let forest = Forest::new(65, 4096, 64).unwrap();
    assert_eq!((forest.trees(), forest.levels()), (1, 2));
    for collective in [Barrier, Bcast, Reduce, Allreduce] {
        let outcome = simulate(4096, &forest, 8, Schedule::Timed, doubles(collective, 64));
        assert_eq!((outcome.rounds, outcome.messages), (4, 2 * (4096 + 64)));
    }
    simulate(4096, &forest, 8, Schedule::Timed, doubles(Allgather, 8));
}

#[test]
fn each_of_4096_hosts_sends_a_large_vector_once_through_parallel_trees() {
    let (forest, bytes) = (Forest::new(130, 4096, 64).unwrap(), 8 * FRAGMENT);
    let outcome = simulate(4096, &forest, 2, Schedule::Timed, doubles(Allreduce, bytes));
    let links = 4096 + 64;
    assert_eq!(
        outcome.network_bytes as usize,
        links * (2 * bytes + forest.trees() * tiercoll_sharp::Header::SIZE)
    );
}

#[test]
fn a_node_needs_no_more_memory_for_a_longer_vector() {
    let forest = Forest::new(3, 8, 4).unwrap();
    let scratch = |bytes| simulate(8, &forest, 8, Schedule::Shuffled(1), doubles(Allreduce, bytes)).scratch;
    assert_eq!(scratch(64 << 20), scratch(1 << 20));
}
