//! The simulator keeps the promises that the engine's boards and links keep.

use tiercoll_algorithms::simulator::{Machine, Schedule, run};
use tiercoll_algorithms::{Rank, conformance};

fn schedules() -> impl Iterator<Item = Schedule> {
    (0..3).map(Schedule::Shuffled).chain([Schedule::Timed])
}

#[test]
fn the_board_conforms() {
    for (schedule, members) in schedules().zip([2, 3, 4, 3]) {
        run(&Machine::blocked(&[members]), schedule, async |rank| conformance::board(rank).await).unwrap();
    }
}

#[test]
fn fetch_conforms_whether_or_not_it_is_refused() {
    let mut machine = Machine::blocked(&[3]);
    machine.refuses = Some(1);
    for schedule in schedules() {
        let outcome = run(&machine, schedule, async |rank| {
            assert_eq!(conformance::fetch(rank).await?, rank.rank() != 1);
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn the_link_conforms() {
    for (schedule, sizes) in schedules().zip([&[1, 1][..], &[2], &[1, 2], &[1, 1, 1]]) {
        let ranks = sizes.iter().sum();
        run(&Machine::blocked(sizes), schedule, async |rank| {
            conformance::link(rank, rank.rank(), ranks).await
        })
        .unwrap();
    }
}
