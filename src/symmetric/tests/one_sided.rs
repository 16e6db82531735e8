//! Puts, gets and signals, and their order.

use super::{allocate, barrier, on, settings, words};
use crate::symmetric::Comparison::*;
use crate::symmetric::Update::{Add, Set};
use crate::symmetric::endpoint::{GET, INLINE, PUT, Request};
use crate::symmetric::{Allocation, Kind};
use crate::testing::{job_on, span};
use crate::{Result, Settings, Span, Team};

/// On either side of the lengths at which a payload leaves its request, and stops being sent unasked.
const COUNTS: [usize; 5] = [1, INLINE / 8, INLINE / 8 + 1, 8193, 40_000];

fn window_and_signals(team: &Team) -> (Allocation, Allocation) {
    (allocate(team, 8 * 40_000, Kind::Window).unwrap(), allocate(team, 32, Kind::Signals).unwrap())
}

fn fails(outcome: Result<impl std::fmt::Debug>, words: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_signal_follows_its_data_and_whatever_was_fenced() {
    for hosts in [&[0][..], &[0, 0], &[0, 1, 0]] {
        // SAFETY: signals, quiets and barriers keep the accesses apart.
        on(hosts, |process, team| unsafe {
            let ((window, signals), ranks) = (window_and_signals(team), hosts.len());
            let (next, previous) = ((process.rank + 1) % ranks, (process.rank + ranks - 1) % ranks);
            for (round, count) in (1..=20).zip(COUNTS.into_iter().cycle()) {
                let mut data = vec![round; count];
                if round % 2 == 0 {
                    window.put_signal(next, 0, span(&mut data), (&signals, 0), Set(round)).unwrap();
                } else {
                    // A short put must not overtake the long one that it overwrites.
                    data[count - 1] = 0;
                    window.put(next, 0, span(&mut data)).unwrap();
                    process.context.fence().unwrap();
                    window.put(next, 8 * (count - 1), span(&mut [round])).unwrap();
                    process.context.fence().unwrap();
                    signals.signal(next, 0, Add(1)).unwrap();
                }
                data.fill(0);
                assert_eq!(signals.signal_wait_until(0, Equal, round, None), Ok(round));
                assert!(words(&window)[..count].iter().all(|&word| word == round));
                signals.signal(previous, 8, Add(1)).unwrap();
                signals.signal_wait_until(8, GreaterOrEqual, round, Some(next)).unwrap();
            }
        });
    }
}

#[test]
fn after_a_quiet_a_third_rank_gets_what_was_put() {
    for hosts in [[0, 0, 0], [0, 1, 2], [0, 1, 1]] {
        // SAFETY: signals, quiets and barriers keep the accesses apart.
        on(&hosts, |process, team| unsafe {
            let (window, signals) = window_and_signals(team);
            for (round, count) in (1..).zip(COUNTS) {
                let mut data = vec![round * u64::from(process.rank == 0); count];
                if process.rank == 0 {
                    window.put(1, 0, span(&mut data)).unwrap();
                    process.context.quiet().unwrap();
                    signals.signal(2, 0, Set(round)).unwrap();
                } else if process.rank == 2 {
                    signals.signal_wait_until(0, Equal, round, None).unwrap();
                    window.get(1, 0, span(&mut data)).unwrap();
                    assert_eq!(data, vec![round; count]);
                }
                barrier(team);
            }
        });
    }
}

#[test]
fn additions_from_all_ranks_and_threads_are_atomic_and_each_comparison_holds() {
    // SAFETY: signals, quiets and barriers keep the accesses apart.
    on(&[0, 0, 1], |process, team| unsafe {
        let (_, signals) = window_and_signals(team);
        let add = || (0..300).for_each(|_| signals.signal(0, 24, Add(1)).unwrap());
        std::thread::scope(|scope| (scope.spawn(add), add()).1);
        process.context.quiet().unwrap();
        barrier(team);
        if process.rank == 0 {
            assert_eq!(signals.signal_fetch(24), Ok(1800));
        }
    });
    let truths =
        |comparison: super::super::Comparison| [4, 5, u64::MAX].map(|it| u8::from(comparison.holds(it, 5)));
    let table = [Equal, NotEqual, Greater, GreaterOrEqual, Less, LessOrEqual].map(truths);
    assert_eq!(table, [[0, 1, 0], [1, 0, 1], [0, 0, 1], [0, 1, 1], [1, 0, 0], [1, 1, 0]]);
}

#[test]
fn a_progress_thread_serves_a_target_that_makes_no_call() {
    job_on(
        &[0, 1],
        |rank| Settings { progress_thread: rank == 1, ..settings() },
        // SAFETY: signals, quiets and barriers keep the accesses apart.
        |process| unsafe {
            let (window, _signals) = window_and_signals(&process.team());
            if process.rank == 0 {
                let mut back = vec![0; 40_000];
                window.put(1, 0, span(&mut vec![9; 40_000])).unwrap();
                process.context.quiet().unwrap();
                window.get(1, 0, span(&mut back)).unwrap();
                assert!(back.iter().all(|&word| word == 9));
            }
            process.meet();
            process.context.shut_down();
        },
    );
}

#[test]
fn wrong_arguments_are_refused_at_the_origin() {
    // SAFETY: signals, quiets and barriers keep the accesses apart.
    on(&[0, 1], |process, team| unsafe {
        let ((window, signals), buffer) =
            (window_and_signals(team), allocate(team, 8, Kind::Buffer).unwrap());
        let (mut word, huge) = ([1], Span::new(8, usize::MAX - 8));
        for rank in [0, 1] {
            fails(window.put(rank, 8 * 40_000 - 7, span(&mut word)), "not within");
            fails(window.put(rank, 16, huge), "not within");
            fails(window.get(rank, usize::MAX, span(&mut word)), "not within");
            fails(
                window.put_signal(rank, 0, span(&mut word), (&signals, 32), Set(1)),
                "not that of a signal",
            );
            fails(signals.signal(rank, 4, Set(1)), "not that of a signal");
            fails(buffer.put(rank, 0, span(&mut word)), "takes no puts");
        }
        fails(window.put(2, 0, span(&mut word)), "no rank 2 in a team of 2");
        fails(signals.signal_wait_until(0, Equal, 0, Some(2)), "no rank 2");
        process.context.quiet().unwrap();
        barrier(team);
        assert_eq!(words(&window)[0], 0);
    });
}

#[test]
fn the_target_checks_each_request_itself() {
    // SAFETY: signals, quiets and barriers keep the accesses apart.
    on(&[0, 1], |process, team| unsafe {
        let ((window, signals), buffer) =
            (window_and_signals(team), allocate(team, 8, Kind::Buffer).unwrap());
        let (context, mut data) = (&process.context, vec![1; 9000]);
        if process.rank == 0 {
            let (endpoint, target) = window.way_to(1).unwrap();
            let (allocation, end) = (window.region.id, window.span().len() as u64);
            let wrong = [
                (Request { allocation, offset: end - 7, len: 8, ..Request::default() }, 8),
                (Request { allocation, offset: u64::MAX, len: 8, ..Request::default() }, 8),
                (Request { allocation, offset: end - 8, len: 72_000, ..Request::default() }, 72_000),
                (Request { allocation, len: u64::MAX, ..Request::default() }, 8000),
                (Request { allocation: buffer.region.id, len: 8, ..Request::default() }, 8),
            ];
            for (request, len) in wrong {
                let (put, get) = (Request { action: PUT, ..request }, Request { action: GET, ..request });
                let data = span(&mut data).part(0, len);
                endpoint.put(context, target, put.signalling(signals.region.id, 0, Set(1)), data).unwrap();
                fails(context.quiet(), "rank 1 refused");
                assert!(endpoint.get(context, target, get, data).unwrap_err().contains("rank 1 refused"));
            }
            for offset in [4, 32] {
                let request = Request::default().signalling(signals.region.id, offset, Set(1));
                endpoint.put(context, target, request, Span::EMPTY).unwrap();
                fails(context.quiet(), "rank 1 refused");
            }
            window.get(1, 0, span(&mut data)).unwrap();
        }
        barrier(team);
        assert!([&window, &signals, &buffer].iter().all(|it| words(it).iter().all(|&word| word == 0)));
    });
}

#[test]
fn a_put_to_a_rank_that_has_freed_its_part_is_harmless() {
    // SAFETY: signals, quiets and barriers keep the accesses apart.
    on(&[0, 0, 1], |process, team| unsafe {
        let kept = Some(window_and_signals(team)).filter(|_| process.rank == 0);
        barrier(team);
        if let Some((window, signals)) = kept {
            for (rank, count) in [1, 2].into_iter().flat_map(|rank| COUNTS.map(|count| (rank, count))) {
                window.put_signal(rank, 0, span(&mut vec![1; count]), (&signals, 0), Set(1)).unwrap();
            }
            process.context.quiet().unwrap();
            fails(window.get(2, 0, span(&mut [0])), "rank 2 has freed");
        }
    });
}

#[test]
fn a_signal_arrives_though_its_data_has_nowhere_to_go() {
    // SAFETY: nothing reads what is put.
    on(&[0, 0, 1], |process, team| unsafe {
        let (window, signals) = window_and_signals(team);
        let kept = Some(window).filter(|_| process.rank == 0);
        barrier(team);
        if let Some(window) = kept {
            for (rank, count) in [1, 2].into_iter().flat_map(|rank| COUNTS.map(|count| (rank, count))) {
                window.put_signal(rank, 0, span(&mut vec![1; count]), (&signals, 0), Add(1)).unwrap();
            }
            process.context.quiet().unwrap();
        }
        barrier(team);
        assert_eq!(signals.signal_fetch(0), Ok(if process.rank == 0 { 0 } else { COUNTS.len() as u64 }));
    });
}

#[test]
fn a_put_to_a_rank_that_has_shut_down_is_harmless_too() {
    job_on(
        &[0, 1],
        |_| settings(),
        |process| {
            let (window, signals) = window_and_signals(&process.team());
            // SAFETY: nothing reads what is put.
            unsafe {
                if process.rank == 0 {
                    signals.signal(1, 0, Set(1)).unwrap();
                    process.meet();
                    process.context.quiet().unwrap();
                    window.put(1, 0, span(&mut vec![1; 40_000])).unwrap();
                    fails(window.get(1, 0, span(&mut [0])), "rank 1 ");
                } else {
                    signals.signal_wait_until(0, Equal, 1, None).unwrap();
                    process.context.shut_down();
                    process.meet();
                }
            }
            process.meet();
        },
    );
}

#[test]
fn ranks_that_do_not_watch_a_lost_one_hear_of_it_from_those_that_do() {
    job_on(
        &[0, 1, 2, 3, 4],
        |_| settings(),
        |process| {
            let (_, signals) = window_and_signals(&process.team());
            process.meet();
            if process.rank == 2 {
                let network = process.context.networks().next().unwrap();
                network.shut_down();
                signals
                    .roster
                    .route
                    .iter()
                    .flat_map(|route| &*route.addresses)
                    .for_each(|it| network.disconnect(it.identity()));
            } else {
                // SAFETY: the word is a signal.
                fails(unsafe { signals.signal_wait_until(0, Equal, 1, None) }, "will not come: rank 2 ");
            }
            process.meet();
        },
    );
}
