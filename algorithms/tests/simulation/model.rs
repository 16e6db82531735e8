//! The time model gives what its figures imply for patterns that can be worked out by hand.

use tiercoll_algorithms::simulator::{Case, Costs, Machine, Outcome, Schedule, check, run};
use tiercoll_algorithms::{Algorithm, Collective, Link, Location, Memory, Plan, Rank};

const MIB: usize = 1 << 20;

/// Sends `len` bytes between all `pairs` at once.
fn exchange(machine: &Machine, pairs: &[(usize, usize)], len: usize) -> Outcome {
    let outcome = run(machine, Schedule::Timed, async |rank| {
        let mut transfers = Vec::new();
        for &(from, to) in pairs {
            if rank.rank() == from {
                transfers.push(rank.send(to, rank.scratch(len)?)?);
            } else if rank.rank() == to {
                transfers.push(rank.receive(from, rank.scratch(len)?)?);
            }
        }
        for transfer in transfers {
            rank.finish(transfer).await?;
        }
        Ok(())
    });
    outcome.unwrap()
}

#[track_caller]
fn assert_near(time: f64, expected: f64) {
    assert!((time / expected - 1.0).abs() < 0.01, "{time} s is not {expected} s");
}

#[test]
fn a_message_takes_its_latency_overheads_and_bytes() {
    let (machine, level) = (Machine::blocked(&[1, 1]), Costs::default().switch);
    assert_near(exchange(&machine, &[(0, 1)], 0).time, level.latency + 2.0 * level.overhead);
    let large = exchange(&machine, &[(0, 1)], MIB);
    assert_near(large.time, 3.0 * level.latency + 2.0 * level.overhead + MIB as f64 / level.bandwidth);
    assert_eq!(
        (large.rounds, large.messages, large.network_bytes, large.switch_bytes),
        (1, 1, MIB as u64, 0)
    );
}

#[test]
fn a_host_shares_its_nic_in_each_direction() {
    let (machine, len) = (Machine::blocked(&[2, 2, 2]), 64 * MIB);
    let once = len as f64 / machine.costs.switch.shared;
    assert_near(exchange(&machine, &[(0, 2), (2, 4), (4, 0)], len).time, once);
    assert_near(exchange(&machine, &[(0, 2), (1, 4)], len).time, 2.0 * once);
    assert_near(exchange(&machine, &[(2, 0), (3, 1), (4, 0)], len).time, 3.0 * once);
    assert_eq!(exchange(&machine, &[(0, 1)], len).network_bytes, 0);
}

#[test]
fn a_switch_shares_its_uplink() {
    let host = |host| Location { switch: host / 2, host, ..Location::default() };
    let (mut machine, len) = (Machine::new((0..4).map(host).collect()), 64 * MIB);
    machine.costs.cluster.shared = 1e9;
    let outcome = exchange(&machine, &[(0, 2), (1, 3), (0, 1)], len);
    assert_near(outcome.time, 2.0 * len as f64 / 1e9);
    assert_eq!(outcome.switch_bytes, 2 * len as u64);
}

#[test]
fn a_post_moves_its_flag_and_its_payload_to_each_reader() {
    let plan = Plan { algorithm: Algorithm::Flat, parameters: Default::default() };
    let lines =
        |bytes| check(&Machine::blocked(&[5]), &plan, &Case::new(Collective::Bcast, bytes)).unwrap().lines;
    assert_eq!([lines(8), lines(640)], [4, 4 * 11]);
}

#[test]
fn an_answer_stalls_only_behind_its_own_hosts_data() {
    let (mut machine, len) = (Machine::blocked(&[1, 1]), 16 * MIB);
    machine.costs.stall = 0.25;
    let once = len as f64 / machine.costs.switch.shared;
    assert_near(exchange(&machine, &[(0, 1)], len).time, once);
    assert_near(exchange(&machine, &[(0, 1), (1, 0)], len).time, 1.25 * once);
    machine.costs.eager = len;
    assert_near(exchange(&machine, &[(0, 1), (1, 0)], len).time, once);
}
