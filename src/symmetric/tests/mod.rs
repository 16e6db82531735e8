//! Symmetric memory among threads, on one node and on virtual nodes. `tests/symmetric.rs` has the ranks that die.

mod collectives;
mod one_sided;

use super::{Allocation, Kind};
use crate::settings::Destination;
use crate::testing::{Process, allreduce, job_on};
use crate::transport::{Transport, Transports};
use crate::{Result, Settings, Team};

pub(crate) fn settings() -> Settings {
    Settings {
        tcp_interfaces: vec!["lo".parse().unwrap()],
        transports: Transports(vec![Transport::Tcp]),
        report: Some(Destination::Terminal),
        ..Settings::default()
    }
}

/// Runs `each` on a team with a rank on each of `hosts`. No rank leaves before all are done.
fn on<T: Send>(hosts: &[u64], each: impl Fn(&Process, &Team) -> T + Sync) -> Vec<T> {
    job_on(
        hosts,
        |_| settings(),
        |process| {
            let team = process.team();
            let result = each(process, &team);
            barrier(&team);
            process.meet();
            result
        },
    )
}

fn barrier(team: &Team) {
    allreduce(team, &mut [0]).unwrap();
}

fn allocate(team: &Team, bytes: usize, kind: Kind) -> Result<Allocation> {
    // SAFETY: one thread uses each team.
    unsafe { team.allocate(bytes, kind) }
}

/// The words of this rank's part. Tests use them only while nothing else does.
#[expect(clippy::mut_from_ref)]
fn words(allocation: &Allocation) -> &mut [u64] {
    // SAFETY: see above.
    unsafe { std::slice::from_raw_parts_mut(allocation.span().address() as _, allocation.span().len() / 8) }
}

#[test]
fn a_failure_on_one_rank_is_one_error_on_all_and_the_team_goes_on() {
    for hosts in [&[0, 0, 0][..], &[0, 1, 0]] {
        let errors = on(hosts, |process, team| {
            let odd = process.rank == 2;
            let asked = [
                (if odd { 16 } else { 8 }, Kind::Buffer),
                (8, if odd { Kind::Window } else { Kind::Buffer }),
                (1 << 50, Kind::Buffer),
                (usize::MAX, Kind::Window),
            ];
            let errors = asked.map(|(bytes, kind)| allocate(team, bytes, kind).err().unwrap().to_string());
            assert!(allocate(team, 0, Kind::Window).unwrap().span().is_empty());
            assert_eq!(words(&allocate(team, 24, Kind::Buffer).unwrap()), [0; 3]);
            errors
        });
        assert!(errors.iter().all(|other| *other == errors[0]));
        let causes =
            ["rank 2 for a buffer of 16 bytes", "rank 2 for a window", "out of memory", "out of memory"];
        errors[0].iter().zip(causes).for_each(|(error, cause)| assert!(error.contains(cause), "{error}"));
    }
}

#[test]
fn allocation_runs_beside_collectives_on_another_team() {
    on(&[0, 0, 0], |process, team| {
        let other = process.team();
        let buffer = allocate(&other, 64 << 10, Kind::Buffer).unwrap();
        std::thread::scope(|scope| {
            scope
                .spawn(|| (0..30).for_each(|round| drop(allocate(team, round << 10, Kind::Window).unwrap())));
            for round in 0..30 {
                words(&buffer).fill(round);
                allreduce(&other, words(&buffer)).unwrap();
                assert!(words(&buffer).iter().all(|&word| word == 3 * round));
            }
        });
    });
}
