//! The board and the pool, on real shared memory.

use tiercoll_algorithms::{Board, SLOT, WINDOW, conformance};

use super::TEAMS;
use crate::testing::{Process, Sum, allreduce, conform, job, span};
use crate::{Error, Team};

fn resident(process: &Process) -> usize {
    process.context.shared.as_ref().unwrap().pool.segment.resident()
}

#[test]
fn the_board_conforms() {
    for ranks in [2, 3] {
        job(ranks, "", |process| {
            let team = process.team();
            conform(&team, async |board| conformance::board(board).await).unwrap();
            conform(&team, async |board| conformance::fetch(board).await.map(|worked| assert!(worked)))
                .unwrap();
        });
    }
}

#[test]
fn a_copy_out_of_a_failed_members_memory_does_not_count() {
    static WORD: u64 = 7;
    job(2, "", |process| {
        let (team, mut word) = (process.team(), [0]);
        let mut fetch = || team.executor().fetch(span(&mut word), 0, &raw const WORD as usize);
        assert!(fetch());
        process.meet();
        if process.rank == 0 {
            team.state().fail(Error::Failed("abandoned".into()));
        }
        process.meet();
        assert!(!fetch());
    });
}

#[test]
fn a_cell_that_lay_idle_for_most_of_the_counters_range_is_reused() {
    job(2, "", |process| {
        let team = process.team();
        for round in 0..4 {
            for _ in 0..2 * WINDOW {
                let mut word = [round];
                allreduce(&team, &mut word).unwrap();
                assert_eq!(word, [2 * round]);
            }
            for _ in 0..24 {
                let leap = async |executor: &crate::executor::Executor| {
                    executor.board.reserve(1 << 59);
                    Ok(())
                };
                conform(&team, leap).unwrap();
                process.meet();
            }
        }
    });
}

#[test]
fn more_than_64_readers_hold_a_cell() {
    job(67, "allreduce:@flat", |process| {
        let team = process.team();
        for round in 0..20 {
            let mut word = [round];
            allreduce(&team, &mut word).unwrap();
            assert_eq!(word, [67 * round]);
        }
    });
}

#[test]
fn many_teams_with_large_calls_share_a_few_lanes() {
    job(2, "", |process| {
        let teams: Vec<Team> = (0..20).map(|_| process.team()).collect();
        for team in &teams {
            allreduce(team, &mut vec![1; WINDOW * SLOT / 8]).unwrap();
            assert!(resident(process) <= 4 << 20);
        }

        // Started in opposite orders, all at once: none may wait for another's lane.
        let sums: Vec<_> = (0..20).map(|word| Sum::new(vec![word; 2 * WINDOW * SLOT / 8])).collect();
        for index in 0..20 {
            let index = if process.rank == 0 { index } else { 19 - index };
            sums[index].start(&teams[index]);
        }
        for (word, sum) in sums.iter().enumerate() {
            assert_eq!(sum.wait(&process.context), 2 * word as u64);
        }
        process.meet();
        allreduce(&teams[0], &mut [1; 512]).unwrap();
        assert!(resident(process) <= 4 << 20);
    });
}

#[test]
fn a_full_pool_on_one_rank_is_refused_on_all_and_recovers() {
    job(2, "", |process| {
        let pool = &process.context.shared.as_ref().unwrap().pool;
        let hoard: Vec<_> = (0..process.rank * (TEAMS - 1)).map(|_| pool.take_slot().unwrap()).collect();
        let team = process.team();
        let refusal = Team::join(&process.context, process).err();
        assert_eq!(refusal, Some("a rank is already in as many teams as it has room for"));
        assert!(resident(process) <= (hoard.len() + 3) * (4 << 10));

        // The last slot serves one team after another, and no team sees an earlier one's posts.
        drop(team);
        for round in 0..100 {
            let (team, mut word) = (process.team(), [round]);
            allreduce(&team, &mut word).unwrap();
            assert_eq!(word, [2 * round]);
            process.meet();
        }
    });
}
