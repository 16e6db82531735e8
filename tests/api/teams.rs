//! Splits, rank translation, and teams at work at once.

use tiercoll::{Communicator, Op, call};

use crate::{job, says};

/// The world's ranks in `team`, as a call on it finds them. Translation must say the same.
#[track_caller]
fn members(team: &mut Communicator, world: &Communicator) -> Vec<usize> {
    let mut all = vec![0; team.ranks()];
    team.allgather(&[world.rank()], &mut all).unwrap();
    for rank in 0..=world.ranks() {
        assert_eq!(world.translate(rank, team), all.iter().position(|&member| member == rank));
        assert_eq!([team.translate(rank, world), team.world_rank(rank)], [all.get(rank).copied(); 2]);
    }
    all
}

#[test]
fn each_split_has_its_members_in_their_order() {
    for nodes in ["aaaaa", "abacb"] {
        job(nodes, |mut world| {
            let (rank, node) = (world.rank(), |rank: usize| nodes.as_bytes()[rank]);
            let those =
                |is_one: &dyn Fn(usize) -> bool| Vec::from_iter((0..5).filter(|&other| is_one(other)));
            assert_eq!(members(&mut world.dup().unwrap(), &world), those(&|_| true));
            assert_eq!(
                members(&mut world.split_shared().unwrap(), &world),
                those(&|it| node(it) == node(rank))
            );
            for width in [1, 2, 9] {
                let (mut row, mut column) = world.split_2d(width).unwrap();
                assert_eq!(members(&mut row, &world), those(&|it| it / width == rank / width));
                assert_eq!(members(&mut column, &world), those(&|it| it % width == rank % width));
            }
            for (start, stride, expected) in [(0, 2, &[0, 2, 4][..]), (4, -3, &[4, 1]), (3, 0, &[3])] {
                let team = world.split_strided(start, stride, expected.len()).unwrap();
                assert_eq!(
                    team.map(|mut team| members(&mut team, &world)).as_deref(),
                    expected.contains(&rank).then_some(expected)
                );
            }
            // Equal keys keep the order of the ranks, and a team can be split again.
            let team = world.split((rank != 1).then_some(usize::MAX), [7, 0, -1, 7, 3][rank]).unwrap();
            assert_eq!(team.is_none(), rank == 1);
            if let Some(mut team) = team {
                assert_eq!(members(&mut team, &world), [2, 4, 0, 3]);
                let (mut row, _) = team.split_2d(2).unwrap();
                assert_eq!(members(&mut row, &world), if [2, 4].contains(&rank) { [2, 4] } else { [0, 3] });
            }
            assert!(world.split(None, 0).unwrap().is_none());
        });
    }
}

#[test]
fn threads_use_and_split_their_own_teams_at_once() {
    for nodes in ["aa", "aba"] {
        job(nodes, |mut world| {
            let teams = [(); 3].map(|()| world.dup().unwrap());
            std::thread::scope(|threads| {
                for (number, mut team) in teams.into_iter().enumerate() {
                    threads.spawn(move || {
                        for round in 0..12 {
                            let mut words = vec![number + round; [1, 9000][round % 2]];
                            team.allreduce_in_place(&mut words, Op::Sum).unwrap();
                            let words =
                                team.start(call::allreduce_in_place(words, Op::Sum)).unwrap().wait().unwrap();
                            assert!(words.iter().all(|&word| word == (number + round) * nodes.len().pow(2)));
                            if round % 4 == 0 {
                                team = team.split(Some(0), -(team.rank() as isize)).unwrap().unwrap();
                            }
                        }
                    });
                }
            });
        });
    }
}

#[test]
fn persistent_calls_may_be_started_in_any_order() {
    job("aab", |mut world| {
        let mut sums =
            [1, 2, 3].map(|value| world.persist(call::allreduce_in_place([value], Op::Sum)).unwrap());
        (0..3).for_each(|turn| sums[(turn + world.rank()) % 3].start().unwrap());
        assert_eq!(sums.map(|sum| sum.into_buffers().unwrap()), [[3], [6], [9]]);
    });
}

#[test]
fn far_more_teams_come_and_go_than_a_process_has_room_for() {
    job("aa", |mut world| {
        for round in 0..1500 {
            let (mut team, mut word) = (world.dup().unwrap(), [round * world.rank()]);
            team.broadcast(&mut word, 1).unwrap();
            assert_eq!(word, [round]);
        }
        // Setting teams up is not the program's own work, so the report leaves it out.
        assert_eq!(world.context().report.summary().rows.iter().map(|row| row.calls).sum::<u64>(), 1500);
    });
}

#[test]
fn a_row_that_cannot_be_made_keeps_no_other_row_waiting() {
    job("aaa", |mut world| {
        let mut pair = world.split_strided(0, 1, 2).unwrap();
        let all = Vec::from_iter(std::iter::from_fn(|| pair.as_mut()?.dup().ok()));
        // Rank 2 is a row of its own, but shares a column with rank 0.
        says(world.split_2d(2), "as many teams as it has room for");
        world.barrier().unwrap();
        drop(all);
    });
}
