//! Jobs that meet by a unique id and talk over TCP, on loopback, with virtual nodes.

mod job;

use std::time::Duration;

use job::{kill_and_hear, loopback, say, start, sum_until_error, wait_for_word};
use rustix::process::Signal;
use tiercoll::{Communicator, Op, Settings, UniqueId};

const TCP: &[(&str, &str)] = &[("TIERCOLL_TRANSPORTS", "shm,tcp")];

/// Joins a thread for each `(rank, ranks)`, each on a node of its own, and gives what `each` makes of it.
fn threads<T: Send>(
    id: &UniqueId,
    seats: &[(usize, usize)],
    each: impl Fn(tiercoll::Result<Communicator>) -> T + Sync,
) -> Vec<T> {
    let run = &|(rank, ranks): (usize, usize)| {
        let settings = Settings { host_id: Some(rank.to_string()), ..loopback() };
        each(Communicator::join_with(settings, &id.to_string().parse().unwrap(), rank, ranks))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = seats.iter().map(|&seat| scope.spawn(move || run(seat))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn the_calls_give_right_results_and_refuse_wrong_arguments() {
    let ranks = start(&[0, 1, 0], &[TCP[0], ("TIERCOLL_REPORT", "/dev/null")], |mut job| {
        let rank = job.rank() as u32;
        let (mut root, mut most, mut all, mut mine) = ([rank; 3], [rank as f32, -1.0], [0; 3], [0; 3]);
        assert!(job.broadcast(&mut root, 3).unwrap_err().to_string().contains("the ranks are 0 to 2"));
        assert!(
            job.allreduce_in_place(&mut most, Op::BitXor)
                .unwrap_err()
                .to_string()
                .contains("not defined on f32")
        );
        assert!(
            job.allgather(&[rank; 2], &mut all).is_err() && job.alltoall(&[rank; 2], &mut [0; 2]).is_err()
        );

        job.broadcast(&mut root, 2).unwrap();
        job.allreduce_in_place(&mut most, Op::Max).unwrap();
        job.allgather(&[rank * 2], &mut all).unwrap();
        job.alltoall(&[0, 1, 2].map(|to| 10 * rank + to), &mut mine).unwrap();
        job.barrier().unwrap();
        assert_eq!((root, most, all, mine), ([2; 3], [2.0, -1.0], [0, 2, 4], [rank, 10 + rank, 20 + rank]));
        say(serde_json::to_string(&job.context().report.summary()).unwrap());
    });
    for mut rank in ranks {
        assert!(rank.hear().contains(r#""transport":"tcp""#));
    }
}

#[test]
fn start_up_connects_a_rank_to_few_others() {
    let seats: Vec<_> = (0..24).map(|rank| (rank, 24)).collect();
    let joined = threads(&UniqueId::with(&loopback()).unwrap(), &seats, Result::unwrap);
    let connections =
        joined.iter().map(|job| job.context().networks().next().unwrap().counters().connections);
    // Five rounds with two partners each, and three neighbours in the tree.
    assert!((1..=13).contains(&connections.max().unwrap()));
}

#[test]
fn ranks_that_never_come_or_do_not_fit_are_named() {
    let id = UniqueId::with(&Settings { join_timeout: Duration::from_secs(3), ..loopback() }).unwrap();
    let error = |joined: tiercoll::Result<Communicator>| joined.err().unwrap().to_string();
    let errors = threads(&id, &[(0, 6), (1, 6), (1, 6), (3, 6), (5, 6), (6, 6)], error);
    let count = |words: &str| errors.iter().filter(|error| error.contains(words)).count();
    assert_eq!(count("2 of 6 ranks did not join within TIERCOLL_JOIN_TIMEOUT: rank 2, 4"), 4, "{errors:?}");
    assert_eq!((count("another process has joined as rank 1"), count("there is no rank 6 of 6")), (1, 1));

    let id = UniqueId::with(&Settings { join_timeout: Duration::from_secs(2), ..loopback() }).unwrap();
    assert!(threads(&id, &[(0, 2), (1, 3)], error).iter().any(|error| error.contains("but the first said")));
    assert_eq!(format!(" {id}\r\n").to_uppercase().parse(), Ok(id));
    assert!(id.to_string()[2..].parse::<UniqueId>().unwrap_err().to_string().contains("not a unique id"));
}

#[test]
fn a_rank_killed_in_mid_call_is_named_by_all_others() {
    for (victim, count) in [(1, 1), (2, 100_000)] {
        let count = count.to_string();
        let mut ranks = start(&[0, 0, 1, 2, 3], &[TCP[0], ("COUNT", &count)], |job| {
            sum_until_error(job, std::env::var("COUNT").unwrap().parse().unwrap());
        });
        ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "running"));
        kill_and_hear(ranks, victim);
    }
}

#[test]
fn a_dead_root_is_named_by_ranks_that_only_receive_and_never_met_it() {
    let mut ranks = start(&[0, 1, 2, 3, 4, 5, 6, 7], TCP, |mut job| {
        say("joined");
        wait_for_word();
        say(job.broadcast(&mut [0u8; 8], 3).unwrap_err());
    });
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "joined"));
    ranks[3].signal(Signal::KILL);
    ranks.iter_mut().enumerate().filter(|(rank, _)| *rank != 3).for_each(|(_, rank)| rank.give_word());
    kill_and_hear(ranks, 3);
}

#[test]
fn a_rank_that_computes_or_is_stopped_for_longer_than_the_timeout_is_no_error() {
    let mut ranks = start(&[0, 1], &[TCP[0], ("TIERCOLL_PEER_TIMEOUT", "1s")], |mut job| {
        let mut words = vec![0; 1 << 20];
        say("joined");
        if job.rank() == 1 {
            wait_for_word();
        }
        // The root's first messages need no receive, and are more than a stopped process's socket takes.
        for round in 0..100u64 {
            words.fill(round * (1 - job.rank() as u64));
            job.broadcast(&mut words[..if round < 99 { 7000 } else { 1 << 20 }], 0).unwrap();
            assert_eq!(words[6999], round);
            if (round, job.rank()) == (0, 0) {
                wait_for_word();
            }
        }
        say("done");
    });
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "joined"));
    ranks[1].signal(Signal::STOP);
    ranks[0].give_word();
    std::thread::sleep(Duration::from_secs(3));
    ranks[1].signal(Signal::CONT);
    std::thread::sleep(Duration::from_secs(3));
    ranks[1].give_word();
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "done"));
}

#[test]
fn what_was_sent_arrives_though_the_sender_exits_at_once() {
    let mut ranks = start(&[0, 1], TCP, |mut job| {
        let root = job.rank() == 0;
        say("joined");
        wait_for_word();
        for round in 1..=12 {
            let mut words = vec![if root { round } else { 0u64 }; 7000];
            job.broadcast(&mut words, 0).unwrap();
            assert_eq!(words, vec![round; 7000]);
        }
        say("done");
        std::process::exit(0);
    });
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "joined"));
    // While the receiver is stopped, most of it can only be in the sender's socket.
    ranks[1].signal(Signal::STOP);
    ranks[0].give_word();
    assert_eq!(ranks[0].hear(), "done");
    ranks[1].signal(Signal::CONT);
    std::thread::sleep(Duration::from_secs(2));
    ranks[1].give_word();
    assert_eq!(ranks[1].hear(), "done");
}
