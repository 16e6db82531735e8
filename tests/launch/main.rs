//! Jobs that meet through the caller's allgather, as threads on loopback, each on a node of its own.

use std::sync::{Barrier, Mutex};

use tiercoll::bootstrap::Launch;
use tiercoll::transport::{Transport, Transports};
use tiercoll::{Context, Settings};

/// Joins `ranks` threads, each with the rank and settings that `alter` leaves it, and gives each one's number of
/// connections once all have joined, or its error.
fn meet(ranks: usize, alter: impl Fn(&mut usize, &mut Settings) + Sync) -> Vec<Result<u64, String>> {
    let (blocks, barrier) = (Mutex::new(vec![Vec::new(); ranks]), Barrier::new(ranks));
    let run = |place: usize| {
        let allgather = |mine: &[u8], all: &mut [u8]| -> Result<(), String> {
            blocks.lock().unwrap()[place] = mine.into();
            barrier.wait();
            all.copy_from_slice(&blocks.lock().unwrap().concat());
            barrier.wait();
            Ok(())
        };
        let mut settings = Settings {
            host_id: Some(place.to_string()),
            tcp_interfaces: vec!["lo".parse().unwrap()],
            transports: Transports(vec![Transport::Tcp]),
            ..Settings::default()
        };
        let mut rank = place;
        alter(&mut rank, &mut settings);
        let launch =
            Launch::from_allgather(&settings, rank, ranks, allgather).map_err(|it| it.to_string())?;
        let context = Context::new(settings, None);
        let team = launch.join(&context).unwrap();
        assert_eq!((team.rank(), team.shape().nodes), (rank, ranks));
        barrier.wait();
        let connections = context.networks().map(|network| network.counters().connections).sum();
        barrier.wait();
        Ok(connections)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|place| scope.spawn(move || run(place))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn no_rank_has_more_than_two_connections_for_each_round() {
    assert_eq!(meet(1, |_, _| ()), [Ok(0)]);
    for (ranks, rounds) in [(2, 1), (7, 3), (32, 5)] {
        let connections: Vec<u64> = meet(ranks, |_, _| ()).into_iter().map(Result::unwrap).collect();
        assert!(connections.iter().all(|count| (1..=2 * rounds).contains(count)), "{connections:?}");
    }
}

#[test]
fn one_rank_at_fault_gives_all_an_error_that_names_it() {
    let all_say = |outcomes: &[Result<u64, String>], words: &str| {
        assert!(outcomes.iter().all(|it| it.as_ref().is_err_and(|why| why.contains(words))), "{outcomes:?}");
    };
    let deaf = meet(3, |rank, settings| {
        if *rank == 0 {
            settings.tcp_interfaces = vec!["absent0".parse().unwrap()];
        }
    });
    all_say(&deaf[..1], "no interface that is up matches absent0");
    all_say(&deaf[1..], "rank 0 cannot listen");
    all_say(&meet(3, |rank, _| *rank %= 2), "block 2 of 3 from the caller's allgather is that of rank 0");

    let broken = |rank| Launch::from_allgather(&Settings::default(), rank, 2, |_, _| Err("no MPI")).err();
    assert!(broken(0).unwrap().to_string().contains("the caller's allgather failed: no MPI"));
    assert!(broken(2).unwrap().to_string().contains("there is no rank 2 of 2"));
}
