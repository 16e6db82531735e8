//! Messages.

use tiercoll_nccl::abi::{CUDA, Code, GROUP, LONGEST, REQUESTS};

use crate::host::{Plugin, VERSIONS, logged};
use crate::job::{End, Rank, TRANSPORT, job, pattern, poll};

/// Runs `each` on both ends of a comm of every version from `first` on.
fn on_pairs(first: u32, len: usize, each: impl Fn(&Rank, &mut End)) {
    job(2, &[], |rank| {
        for version in VERSIONS.into_iter().filter(|&version| version >= first) {
            let plugin = Plugin::started(version);
            let mut end = rank.pair(&plugin, len);
            each(rank, &mut end);
            rank.meet();
        }
        assert!(logged(&format!("flushes over {TRANSPORT}")));
    });
}

#[test]
fn a_receive_reports_the_true_size_and_leaves_the_rest_of_its_buffer_alone() {
    on_pairs(4, 3 << 19, |_, end| {
        for (seed, len) in (0..).zip([0, 1, 8, 4095, 32 << 10, (64 << 10) + 1, (1 << 20) + 77]) {
            end.pass(len, len, seed);
            end.pass(len, len + (100 << 10), seed + 50);
        }
    });
}

#[test]
fn a_receive_that_is_too_short_is_an_error_and_is_not_overrun() {
    on_pairs(4, 200_000, |_, end| {
        for (len, room) in [(9, 8), (1, 0), (200_000, 100_000)] {
            end.bytes.fill(if end.sends { 1 } else { 0xee });
            let request = end.start(0, if end.sends { len } else { room });
            if end.finish(request).is_err() || !end.sends {
                assert_eq!((end.finish(request), end.bytes[room]), (Err(Code::USAGE), 0xee));
                assert!(logged(&format!("{len} bytes came for a receive of {room}")));
            }
        }
    });
}

#[test]
fn messages_match_in_order_whichever_side_is_first_and_whichever_request_is_tested() {
    const ROOM: usize = 70_000;
    on_pairs(4, REQUESTS * ROOM, |rank, end| {
        let len = |index: usize| [ROOM, 5, 0, 3000][index % 4];
        for first in [0, 1] {
            let message = |index: usize| pattern(len(index), (index + first * 100) as u64);
            for index in (0..REQUESTS).filter(|_| rank.rank == 0) {
                end.bytes[index * ROOM..][..len(index)].copy_from_slice(&message(index));
            }
            (rank.rank != first).then(|| rank.meet());
            let requests: Vec<_> = (0..REQUESTS)
                .map(|index| end.start(index * ROOM, if end.sends { len(index) } else { ROOM }))
                .collect();
            (rank.rank == first).then(|| rank.meet());
            for (index, &request) in requests.iter().enumerate().rev() {
                assert_eq!(end.finish(request).unwrap(), [len(index)]);
                assert!(end.bytes[index * ROOM..][..len(index)] == message(index));
            }
        }
    });
}

#[test]
fn tags_pick_buffers_in_full_groups_even_when_one_flow_runs_ahead() {
    on_pairs(6, REQUESTS * GROUP * 64, |_, end| {
        let buffer = |group: usize, tag: usize| {
            ((group * GROUP + tag) * 64, 1 + (group + tag) % 64, tag as i32 * 1000)
        };
        let flows = (0..GROUP).rev().flat_map(|tag| (0..REQUESTS).map(move |group| buffer(group, tag)));
        if end.sends {
            end.bytes.copy_from_slice(&pattern(REQUESTS * GROUP * 64, 1));
            let requests: Vec<_> = flows.map(|buffer| end.offer(&[buffer]).unwrap().unwrap()).collect();
            return requests.into_iter().for_each(|request| drop(end.finish(request).unwrap()));
        }
        let group = |group| {
            (0..GROUP).map(|tag| (buffer(group, tag).0, 64, buffer(group, tag).2)).collect::<Vec<_>>()
        };
        let requests: Vec<_> =
            (0..REQUESTS).map(|index| end.offer(&group(index)).unwrap().unwrap()).collect();
        for (index, request) in requests.into_iter().enumerate() {
            assert_eq!(
                end.finish(request).unwrap(),
                (0..GROUP).map(|tag| buffer(index, tag).1).collect::<Vec<_>>()
            );
        }
        let sent = pattern(end.bytes.len(), 1);
        flows.for_each(|(at, len, _)| assert!(end.bytes[at..][..len] == sent[at..][..len]));
    });
}

#[test]
fn a_full_comm_declines_with_a_null_request_until_one_is_done() {
    on_pairs(4, 1, |_, end| {
        let mut requests: Vec<_> =
            std::iter::from_fn(|| end.offer(&[(0, 0, 0)]).unwrap()).take(1000).collect();
        assert!((if end.sends { GROUP * REQUESTS } else { REQUESTS }..1000).contains(&requests.len()));
        for index in 0..300 {
            // No place is given for the sizes.
            poll(|| Ok(end.plugin.test(requests[index], None)?.then_some(()))).unwrap();
            if requests.len() < 300 {
                requests.push(end.offer(&[(0, 0, 0)]).unwrap().unwrap());
            }
        }
    });
}

#[test]
fn a_buffer_that_a_gpu_would_be_watching_only_ever_holds_its_old_bytes_or_the_message() {
    const LEN: usize = 300_000;
    on_pairs(12, LEN, |_, end| {
        let message = pattern(LEN, 2);
        if end.sends {
            end.bytes.copy_from_slice(&message);
        }
        let request = end.start(0, LEN);
        while !end.plugin.test(request, None).unwrap() {
            // SAFETY: the index is within the buffer.
            let seen = |index: usize| unsafe { end.bytes.as_ptr().add(index).read_volatile() };
            assert!((0..LEN).step_by(61).all(|index| [0xee, message[index]].contains(&seen(index))));
        }
        assert!(end.bytes == message);
    });
}

#[test]
fn main_memory_needs_no_flush_and_other_kinds_and_sizes_are_refused() {
    on_pairs(4, 64, |_, end| {
        let plugin = end.plugin;
        assert_eq!(plugin.flush(end.comm, end.bytes.as_ptr() as usize, 64, end.region), Ok(None));
        assert_eq!(plugin.register(end.comm, &end.bytes, 8), Err(Code::ARGUMENT));
        if plugin.describe(0).unwrap().pointers == 1 {
            assert_eq!(plugin.register(end.comm, &end.bytes, CUDA), Err(Code::ARGUMENT));
            assert!(
                plugin.version == 4 || plugin.register_dmabuf(end.comm, &end.bytes, 0) == Err(Code::ARGUMENT)
            );
        }
        assert_eq!(end.offer(&[(0, LONGEST + 1, 0)]), Err(Code::ARGUMENT));
        assert!(
            end.sends || plugin.version == 4 || end.offer(&[(0, 1, 0); GROUP + 1]) == Err(Code::ARGUMENT)
        );
        end.pass(64, 64, 3);
    });
}

#[test]
fn comms_cross_threads_and_registration_overlaps_transfers() {
    job(2, &[], |rank| {
        let plugins = VERSIONS.map(Plugin::started);
        let mut ends = plugins.each_ref().map(|plugin| rank.pair(plugin, 100_000));
        std::thread::scope(|scope| {
            for end in &mut ends {
                let (plugin, comm, other) = (end.plugin, end.comm, vec![0; 9000]);
                scope.spawn(move || {
                    (0..20).for_each(|_| plugin.deregister(comm, plugin.register(comm, &other, 1).unwrap()))
                });
                scope.spawn(|| (0..20).for_each(|round| end.pass(round * 5000, 100_000, round as u64)));
            }
        });
        rank.meet();
    });
}

#[test]
fn what_was_sent_before_a_close_arrives_and_what_is_awaited_after_it_fails() {
    job(2, &[], |rank| {
        for (version, closer) in [(4, 0), (12, 0), (12, 1)] {
            let plugin = Plugin::started(version);
            // Another comm keeps the processes connected.
            let (_other, mut end) = (rank.pair(&plugin, 1), rank.pair(&plugin, 100_000));
            end.pass(100_000, 100_000, 4);
            if rank.rank == closer {
                drop(end);
            } else {
                let request = end.start(0, 100_000);
                assert_eq!(end.finish(request), Err(if version == 4 { Code::SYSTEM } else { Code::REMOTE }));
                assert!(logged("the peer has closed its end"));
            }
            rank.meet();
        }
    });
}

/// Has each end in turn start a request and `give_up` its comm and its registration, before the other end starts.
fn a_request_is_given_up(give_up: impl Fn(&End), tidy: impl Fn(&End)) {
    job(2, &[], |rank| {
        let plugin = Plugin::started(12);
        let mut other = rank.pair(&plugin, 100_000);
        for quitter in [1, 0] {
            let mut end = rank.pair(&plugin, 100_000);
            if rank.rank == quitter {
                end.start(0, 100_000);
                give_up(&end);
                end.bytes.fill(1);
            }
            rank.meet();
            if rank.rank != quitter {
                let outcome = end.offer(&[(0, 100_000, 0)]).and_then(|request| end.finish(request.unwrap()));
                assert_eq!(outcome, Err(Code::REMOTE));
            }
            other.pass(100_000, 100_000, 5);
            rank.meet();
            assert!(end.bytes == vec![if rank.rank == quitter { 1 } else { 0xee }; 100_000]);
            if rank.rank == quitter {
                tidy(&end);
                std::mem::forget(end);
            }
        }
    });
}

#[test]
fn a_comm_that_is_closed_with_requests_lets_go_of_their_buffers() {
    a_request_is_given_up(|end| end.plugin.close(end.comm, end.sends), |_| {});
}

#[test]
fn memory_that_is_deregistered_with_requests_may_be_freed_before_the_close() {
    a_request_is_given_up(
        |end| end.plugin.deregister(end.comm, end.region),
        |end| end.plugin.close(end.comm, end.sends),
    );
}

#[test]
fn a_peer_that_dies_is_an_error() {
    job(2, &[], |rank| {
        let plugin = Plugin::started(12);
        let mut end = rank.pair(&plugin, 8);
        if end.sends {
            // SAFETY: it ends the process.
            unsafe { libc::_exit(0) }
        }
        let outcome = end.offer(&[(0, 8, 0)]).and_then(|request| end.finish(request.unwrap()));
        assert!(outcome == Err(Code::REMOTE) && logged("receiving through"));
    });
}
