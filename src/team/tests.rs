//! Teams on real shared memory. The simulator's sweep covers the algorithms' own corners.

use tiercoll_algorithms::{SLOT, WINDOW};

use crate::Collective::*;
use crate::executor::Executor;
use crate::testing::{Sum, allocations, allreduce, job, job_on, run, span};
use crate::*;

impl Team {
    pub(crate) fn executor(&self) -> Executor<'_> {
        let (team, board) = (&*self.0, self.0.board.as_ref().unwrap());
        Executor { team, board, reduction: &Reduction::None, signature: Signature::default(), spins: 0 }
    }
}

fn value(rank: usize, index: usize) -> u64 {
    (rank as u64 + 1) << 32 | index as u64
}

/// Makes one call with `count` words a block, and checks the result. It allocates nothing.
pub(crate) fn check(
    team: &Team,
    collective: Collective,
    count: usize,
    in_place: bool,
    [send, recv]: &mut [Vec<u64>; 2],
) {
    check_in(team, collective, count, in_place, [send, recv]);
}

/// Like [`check`], on any two buffers.
pub(crate) fn check_in(
    team: &Team,
    collective: Collective,
    count: usize,
    in_place: bool,
    [send, recv]: [&mut [u64]; 2],
) {
    let (me, ranks) = (team.rank(), team.shape().ranks);
    let root = if collective.is_rooted() { count % ranks } else { 0 };
    let (send, recv) = (&mut send[..count * ranks], &mut recv[..count * ranks]);
    send.iter_mut().enumerate().for_each(|(index, word)| *word = value(me, index));
    let one_buffer = in_place && collective.reduces() || collective == Bcast;
    let one_buffer = one_buffer || in_place && matches!(collective, Alltoall | Alltoallv | Alltoallw);
    if one_buffer {
        recv.copy_from_slice(send)
    } else {
        recv.fill(0)
    }

    let output = span(recv).part(0, count * 8);
    let input = if one_buffer { output } else { span(send).part(0, count * 8) };
    let mut call = Call::new(collective, root, if collective.reduces() { 8 } else { 1 }, input, output);
    call.bytes *= usize::from(collective.has_size());
    match collective {
        Barrier => call = Call::new(Barrier, 0, 1, Span::EMPTY, Span::EMPTY),
        Reduce | Gather | Gatherv if me != root => call.recv = Blocks::NONE,
        Scatter | Scatterv if me != root => call.send = Blocks::NONE,
        _ => {}
    }
    run(team, &call).unwrap();

    let sum = |ranks: usize, index: usize| (0..ranks).map(|rank| value(rank, index)).sum::<u64>();
    for (index, &word) in recv.iter().enumerate() {
        let (block, at) = (index / count, index % count);
        let expected = match collective {
            Barrier => continue,
            Reduce | Gather | Gatherv if me != root => continue,
            Gather | Gatherv | Allgather | Allgatherv => value(block, at),
            Alltoall | Alltoallv | Alltoallw => value(block, me * count + at),
            _ if block > 0 => {
                if one_buffer {
                    value(me, index)
                } else {
                    0
                }
            }
            Bcast => value(root, at),
            Reduce | Allreduce => sum(ranks, at),
            Scatter | Scatterv => value(root, me * count + at),
            ReduceScatter | ReduceScatterBlock => sum(ranks, me * count + at),
            Scan => sum(me + 1, at),
            Exscan if me == 0 => continue,
            Exscan => sum(me, at),
        };
        assert!(word == expected, "{collective} of {count} words, in place: {in_place}, word {index}");
    }
}

#[test]
fn every_node_algorithm_gives_right_results() {
    for algorithm in Algorithm::ALL.iter().map(|algorithm| algorithm.info()) {
        for (ranks, largest) in [(1, 500), (2, (WINDOW + 1) * SLOT / 8 + 1), (3, SLOT / 4), (10, 300)] {
            let shape = tiercoll_algorithms::Shape {
                ranks,
                nodes: 1,
                ranks_per_node: ranks,
                blocked: true,
                single_copy: true,
                shared_cache: true,
            };
            if (algorithm.limits)(&shape).is_none() {
                continue;
            }
            job(ranks, &format!("@{}", algorithm.name), |process| {
                let (team, mut buffers) =
                    (process.team(), [vec![0; largest * ranks], vec![0; largest * ranks]]);
                for &collective in algorithm.collectives {
                    let plan = team.plan(&Query::sized(collective, 8, 1, &Reduction::None)).unwrap();
                    assert_eq!(plan.algorithm.info().name, algorithm.name);
                    for (count, in_place) in
                        [(0, false), (1, true), (14, false), (129, true), (largest, false), (largest, true)]
                    {
                        check(&team, collective, count, in_place, &mut buffers);
                    }
                }
            });
        }
    }
}

#[test]
fn small_calls_on_a_warm_team_allocate_nothing() {
    for ranks in [2, 3, 10] {
        job(ranks, "", |process| {
            let (team, mut buffers) = (process.team(), [vec![0; 64 * ranks], vec![0; 64 * ranks]]);
            let sum = Sum::new(vec![0; 8]);
            let mut round = || {
                for collective in Collective::ALL {
                    check(&team, collective, 1, true, &mut buffers);
                    check(&team, collective, 64, false, &mut buffers);
                }
                sum.start(&team);
                sum.wait(&process.context);
            };
            round();
            let before = allocations();
            round();
            assert_eq!(allocations(), before);
        });
    }
}

#[test]
fn a_team_of_processes_that_remember_each_other_takes_one_exchange() {
    job(3, "", |process| {
        drop(process.team());
        assert_eq!(process.exchanges.replace(0), 3);
        drop(process.team());
        assert_eq!(process.exchanges.replace(0), 1);

        // One member that has forgotten is enough for all to be introduced again.
        if process.rank == 1 {
            process.context.rosters.forget();
        }
        let (team, mut one) = (process.team(), [1]);
        assert_eq!(process.exchanges.get(), 3);
        allreduce(&team, &mut one).unwrap();
        assert_eq!(one, [3]);
    });
}

#[test]
fn a_shelved_team_comes_back_only_if_all_its_ranks_offer_it() {
    job(3, "", |process| {
        let used = || {
            let (team, mut one) = (process.team(), [1]);
            allreduce(&team, &mut one).unwrap();
            assert_eq!(one, [3]);
            (team.0.name, team)
        };
        let (first, team) = used();
        team.shelve();
        let (again, team) = used();
        assert_eq!(again, first);

        // One rank still holds it.
        let held = (process.rank == 1).then(|| team.clone());
        team.shelve();
        let (second, one) = used();
        assert_ne!(second, first);
        drop(held);

        // The ranks free two in opposite orders.
        let (third, other) = used();
        let teams = if process.rank == 2 { [one, other] } else { [other, one] };
        teams.into_iter().for_each(Team::shelve);
        let (fourth, team) = used();
        assert!(fourth != second && fourth != third);

        team.shelve();
        process.context.shut_down();
        assert_eq!(std::sync::Arc::strong_count(&process.context), 1);
    });
}

#[test]
fn a_shelved_team_with_a_call_that_only_one_rank_made_does_not_come_back() {
    for hosts in [[0, 0], [0, 1]] {
        job_on(
            &hosts,
            |_| crate::symmetric::tests::settings(),
            |process| {
                let broadcast = |team: &Team, word: u64| {
                    let mut words = [word];
                    let buffer = span(&mut words);
                    run(team, &Call::new(Bcast, 0, 1, buffer, buffer)).map(|()| words[0])
                };
                // The other rank's call was refused, say for a wrong argument.
                let team = process.team();
                if process.rank == 0 {
                    broadcast(&team, 1).unwrap();
                }
                team.shelve();
                let team = process.team();
                assert_eq!(broadcast(&team, 2), Ok(2));
                process.meet();
            },
        );
    }
}

#[test]
fn operations_keep_their_team_and_run_before_a_later_blocking_call() {
    job(3, "", |process| {
        let (team, dropped) = (process.team(), process.team());
        let sums = [1, 2, 3].map(|word| Sum::new(vec![word; 5000]));
        sums[0].start(&team);
        sums[1].start(&team);
        sums[2].start(&dropped);
        drop(dropped);
        let mut word = [10];
        allreduce(&team, &mut word).unwrap();
        assert_eq!(word, [30]);
        assert_eq!(sums.map(|sum| sum.wait(&process.context)), [3, 6, 9]);
    });
}

#[test]
fn ranks_that_disagree_get_an_error_with_both_values() {
    // The two sizes are either side of a rule's boundary, so the ranks do not even run one algorithm.
    for rules in ["", "allreduce:0-8:@tree#allreduce:@node_ring"] {
        let errors = job(2, rules, |process| {
            let team = process.team();
            let error = allreduce(&team, &mut vec![0; 1 + process.rank]).unwrap_err().to_string();
            assert!(allreduce(&team, &mut [0]).unwrap_err().to_string().contains("an earlier call"));
            error
        });
        for error in errors {
            assert!(error.contains("rank 0 has allreduce of 8 bytes with sum"), "{error}");
            assert!(error.contains("rank 1 has allreduce of 16 bytes with sum"), "{error}");
        }
    }
}

#[test]
fn two_ranks_that_each_wait_for_the_other_as_root_get_an_error() {
    let errors = job(2, "", |process| {
        let mut word = [0];
        let buffer = span(&mut word);
        run(&process.team(), &Call::new(Bcast, 1 - process.rank, 1, buffer, buffer)).unwrap_err().to_string()
    });
    assert!(errors.iter().all(|error| error.contains("root 0") && error.contains("root 1")), "{errors:?}");
}
