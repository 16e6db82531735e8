//! Requests that are leaked or dropped, and ranks that leave, give up or fork.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use tiercoll::{Op, Settings, call};

use crate::{job, job_with, loopback, says};

/// A buffer whose token tells whether it has been dropped.
struct Counted(Vec<u32>, #[expect(dead_code, reason = "it is only held")] Arc<()>);

impl AsMut<[u32]> for Counted {
    fn as_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

const LONG: usize = 100_000;

#[test]
fn a_leaked_request_keeps_its_buffers_and_its_call_goes_on() {
    for nodes in ["aa", "ab"] {
        let leaked = Barrier::new(2);
        job(nodes, |mut world| {
            let (token, mut team) = (Arc::new(()), world.dup().unwrap());
            let sum = call::allreduce_in_place(Counted(vec![1; LONG], token.clone()), Op::Sum);
            if world.rank() == 0 {
                std::mem::forget(team.start(sum).unwrap());
                drop(team);
                leaked.wait();
            } else {
                leaked.wait();
                assert!(team.run(sum).unwrap().0 == vec![2; LONG]);
            }
            world.barrier().unwrap();
            assert_eq!(Arc::strong_count(&token), 2 - world.rank());
        });
    }
}

#[test]
fn a_scope_ends_the_calls_that_were_leaked_in_it_even_if_it_panics() {
    let leaked = Barrier::new(2);
    job("ab", |mut world| {
        let (mut first, mut second, rank) = (vec![1; LONG], vec![2; LONG], world.rank());
        let ended = catch_unwind(AssertUnwindSafe(|| {
            tiercoll::scope(|scope| {
                let mut persistent =
                    scope.persist(&mut world, call::allreduce_in_place(&mut first, Op::Sum)).unwrap();
                (rank == 1).then(|| leaked.wait());
                persistent.start().unwrap();
                std::mem::forget((
                    persistent,
                    scope.start(&mut world, call::allreduce_in_place(&mut second, Op::Sum)),
                ));
                (rank == 0).then(|| leaked.wait());
                assert_eq!(rank, 1, "this panic is meant");
            });
        }));
        assert_eq!(ended.is_ok(), rank == 1);
        assert!(first == vec![2; LONG] && second == vec![4; LONG]);
    });
}

#[test]
fn a_request_outlives_the_last_communicator_and_dropping_it_ends_its_call() {
    for nodes in ["aa", "ab"] {
        job(nodes, |mut world| {
            let (token, rank, context) = (Arc::new(()), world.rank(), Arc::downgrade(world.context()));
            let request =
                world.start(call::allreduce_in_place(Counted(vec![1; LONG], token.clone()), Op::Sum));
            drop(world);
            match rank {
                0 => drop(request),
                _ => assert!(request.unwrap().wait().unwrap().0 == vec![2; LONG]),
            }
            assert_eq!((Arc::strong_count(&token), context.strong_count()), (1, 0));
        });
    }
}

#[test]
fn a_dropped_request_that_the_others_never_join_fails_the_team_in_time() {
    let dropped = Barrier::new(3);
    job_with(Settings { peer_timeout: Duration::from_secs(2), ..loopback() }, "aab", |mut world| {
        if world.rank() == 0 {
            drop(world.start(call::allreduce_in_place(vec![1; LONG], Op::Sum)));
        }
        dropped.wait();
        says(world.allreduce_in_place(&mut vec![1; LONG], Op::Sum), "rank 0 abandoned a call");
        dropped.wait();
    });
}

#[test]
fn a_rank_that_leaves_while_its_process_lives_is_named() {
    for nodes in ["aa", "ab"] {
        job(nodes, |mut world| match world.rank() {
            0 => says(world.broadcast(&mut [0u8], 1), "rank 1 "),
            _ => says(world.broadcast(&mut [0u8], 2), "the root is 2"),
        });
    }
}

#[test]
fn an_abort_reaches_the_ranks_that_wait_and_spares_other_teams() {
    job("aab", |mut world| {
        let mut team = world.dup().unwrap();
        world.barrier().unwrap();
        if world.rank() == 1 {
            team.abort("the input is missing");
        }
        says(team.allreduce_in_place(&mut [1], Op::Sum), "rank 1 aborted: the input is missing");
        world.barrier().unwrap();
    });
}

#[test]
fn no_rank_copies_from_a_buffer_that_an_abort_has_given_back() {
    let (reused, rules) = (Barrier::new(2), tiercoll::rules::parse("@single_copy").unwrap());
    job_with(Settings { rules, ..loopback() }, "aa", |mut world| {
        let mut data = vec![7u64; LONG];
        if world.rank() == 0 {
            tiercoll::scope(|scope| {
                let request = scope.start(&mut world, call::broadcast(&mut data, 0)).unwrap();
                world.abort("it is too late");
                says(request.wait(), "it is too late");
            });
            data.fill(0);
        }
        reused.wait();
        let outcome = world.broadcast(&mut data, 0);
        reused.wait();
        says(outcome, "rank 0 aborted: it is too late");
    });
}
