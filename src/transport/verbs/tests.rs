//! The RDMA wire on the two software devices of `tests/bed/rdma-guest`, with threads for ranks.

use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::testing::{allreduce, job_on, run, span};
use crate::transport::Failure;
use crate::transport::tests::*;
use crate::{Call, Collective, Team};

const ONE_RAIL: &str = "transports=shm,verbs verbs_devices=rxe0";
/// The default takes both devices. They do not enforce their own limit on a transfer, so it is lowered.
const TWO_RAILS: &str = "transports=shm,verbs verbs_longest_transfer=100000";

#[test]
fn it_conforms_on_one_rail() {
    let counters = links_conform(ONE_RAIL, &[0, 1]);
    assert!(counters.ring_writes > 0 && counters.rails[1] == 0 && counters.unregistered == 0, "{counters:?}");
}

#[test]
fn it_conforms_on_two_rails() {
    let [first, second, ..] = links_conform(TWO_RAILS, &[0, 1]).rails;
    assert!(first > 1 << 20 && second > 1 << 20, "{first} and {second}");
}

#[test]
fn every_collective_is_right_over_verbs() {
    every_collective_is_right(TWO_RAILS, &[0, 1, 2], 4200);
}

#[test]
fn tags_are_independent() {
    a_tag_that_is_behind_holds_up_no_other_and_takes_bounded_memory(ONE_RAIL, 30_000);
    an_abandoned_tag_lets_go_of_its_buffers_and_spares_the_others(TWO_RAILS, 1 << 20);
}

#[test]
fn a_window_that_was_given_up_is_never_used_and_the_queue_pairs_go_on() {
    let (one, other) =
        (End::new("verbs_devices=rxe0 connections=2"), End::new("verbs_devices=rxe0 connections=2"));
    other.0.open_tags_on_arrival();
    one.pass(&other, 2, 1);
    for (tag, (is_open, receives)) in (3..).zip([(true, true), (true, false), (false, true), (false, false)])
    {
        let (mut given_up, mut late) = (vec![1; 200_000], vec![2; 200_000]);
        one.0.open(tag, Vec::new());
        is_open.then(|| other.0.open(tag, Vec::new()));
        match receives {
            true => one.receive(&other.0.invitation(), tag, &mut given_up),
            false => one.send(&other, tag, &given_up),
        };
        one.0.abandon(tag, "enough");
        other.0.open(tag, Vec::new());
        let (peer, late) = (one.0.invitation(), span(&mut late));
        // SAFETY: the buffer outlives the transfer, which must not begin.
        let refused = unsafe {
            match receives {
                true => other.0.send(&peer, tag, Default::default(), late),
                false => other.0.receive(&peer, tag, late),
            }
        };
        assert_eq!(refused, Err(Failure::Abandoned("enough".into())));
        one.pass(&other, 2, 200_000);
    }
}

#[test]
fn many_queue_pairs_share_each_rail_and_a_buffer_serves_peers_with_different_rails() {
    let (wide, other) = (
        End::new("verbs_devices=rxe0,rxe1 connections=5"),
        End::new("verbs_devices=rxe0,rxe1 connections=3 verbs_split=0"),
    );
    let narrow = End::new("verbs_devices=rxe0 connections=9");
    let (sent, mut rooms) = (pattern(6 << 16, 1), [0, 1].map(|_| vec![0; 6 << 16]));
    let peers = [&narrow, &other];
    peers.iter().for_each(|peer| wide.pass(peer, 2, 1));
    let sends = peers.map(|peer| (wide.send(peer, 1, &sent), wide.pass(peer, 2, 1)).0);
    for ((peer, send), room) in peers.into_iter().zip(sends).zip(&mut rooms) {
        let receive = peer.receive(&wide.0.invitation(), 1, room);
        assert_eq!((peer.finish(receive, &wide), wide.finish(send, peer)), (Ok(sent.len()), Ok(sent.len())));
        assert!(*room == sent);
    }
    // One reader took three stripes, and the other the whole message at once.
    let whole = other.0.counters().rails.iter().any(|&bytes| bytes >= sent.len() as u64);
    assert!(narrow.0.counters().width >= 3 && whole);
    (0..6).for_each(|_| other.pass(&wide, 1, 100_000));
    (0..6).for_each(|_| wide.pass(&other, 1, 100_000));
    assert!([&wide, &other].iter().any(|end| end.0.counters().width == 6));
}

#[test]
fn it_truncates() {
    a_message_longer_than_its_receive_stays_within_it(TWO_RAILS);
}

#[test]
fn long_calls_stage_nothing() {
    job_on(
        &[0, 1],
        |_| settings(TWO_RAILS),
        |process| {
            let (team, mut words) = (process.team(), vec![process.rank as u64 + 1; 1 << 19]);
            let before = counters(&process.context);
            allreduce(&team, &mut words).unwrap();
            assert!(words.iter().all(|&word| word == 3));
            words.fill(process.rank as u64 + 7);
            let buffer = span(&mut words);
            run(&team, &Call::new(Collective::Bcast, 1, 1, buffer, buffer)).unwrap();
            assert!(words.iter().all(|&word| word == 8));

            let after = counters(&process.context);
            assert_eq!((after.staged, after.unregistered), (before.staged, 0));
            assert!(after.bytes - before.bytes >= 4 << 20);
        },
    );
}

#[test]
fn whoever_is_second_moves_a_long_message_in_pieces_with_one_doorbell() {
    const LEN: usize = 1_000_000;
    let words = "verbs_devices=rxe0 verbs_longest_transfer=100000";
    for receive_first in [true, false] {
        let (sender, receiver) = (End::new(words), End::new(words));
        let (sent, mut room) = (pattern(LEN, 1), vec![0; LEN]);
        let mut receive = || receiver.receive(&sender.0.invitation(), 1, &mut room);
        let mut send = || sender.send(&receiver, 1, &sent);
        let early = if receive_first { receive() } else { send() };
        sender.pass(&receiver, 2, 0);
        receiver.pass(&sender, 2, 0);

        let (first, second) = if receive_first { (&receiver, &sender) } else { (&sender, &receiver) };
        let before = second.0.counters();
        let late = if receive_first { &mut send as &mut dyn FnMut() -> _ } else { &mut receive }();
        assert_eq!((second.finish(late, first), first.finish(early, second)), (Ok(LEN), Ok(LEN)));
        let after = second.0.counters();
        assert!(room == sent);
        assert_eq!([after.rdma_read, after.rdma_written][usize::from(receive_first)], LEN as u64);
        // Ten pieces and the word that they have moved, which must wait for the reads but not for the writes.
        assert_eq!(after.work_requests - before.work_requests, 11);
        assert_eq!(after.doorbells - before.doorbells, if receive_first { 1 } else { 2 });
    }
}

#[test]
fn a_small_message_is_one_work_request_and_a_frequent_peer_writes_it_into_a_ring() {
    let (one, other) = (End::new(ONE_RAIL), End::new(ONE_RAIL));
    let mut rounds = 0;
    while [&one, &other].iter().any(|end| end.0.counters().ring_writes < 100) {
        one.pass(&other, 1, 8);
        other.pass(&one, 1, 100);
        rounds += 1;
        assert!(rounds < 1000);
    }
    let before = one.0.counters();
    for _ in 0..100 {
        one.pass(&other, 1, 8);
        other.pass(&one, 1, 100);
    }
    let after = one.0.counters();
    assert_eq!(
        (after.work_requests - before.work_requests, after.ring_writes - before.ring_writes),
        (100, 100)
    );
    assert_eq!((after.writes, after.reads), (before.writes, before.reads));
}

#[test]
fn a_buffer_that_is_mapped_again_gives_its_new_data() {
    const LEN: usize = 256 << 10;
    let (sender, receiver) = (End::new(ONE_RAIL), End::new(ONE_RAIL));
    let (mut start, mut flags) = (null_mut(), MapFlags::PRIVATE);
    for round in 1..=3 {
        // SAFETY: the first mapping is anywhere, and each later one replaces only that.
        let (sent, room) = unsafe {
            start = mmap_anonymous(start, 2 * LEN, ProtFlags::READ | ProtFlags::WRITE, flags).unwrap();
            std::slice::from_raw_parts_mut(start.cast::<u8>(), 2 * LEN).split_at_mut(LEN)
        };
        flags |= MapFlags::FIXED;
        sent.fill(round);
        let (receive, send) =
            (receiver.receive(&sender.0.invitation(), 1, room), sender.send(&receiver, 1, sent));
        assert_eq!((sender.finish(send, &receiver), receiver.finish(receive, &sender)), (Ok(LEN), Ok(LEN)));
        assert!(room.iter().all(|&byte| byte == round));
    }
    // SAFETY: nothing refers to the mapping any more.
    unsafe { munmap(start, 2 * LEN) }.unwrap();
}

#[test]
fn ends_with_different_ports_paths_and_rails_meet() {
    let one =
        End::new("verbs_devices=rxe0:1,rxe1 verbs_mtu=1024 verbs_service_level=3 verbs_traffic_class=104");
    let other =
        End::new("verbs_devices=rxe1 verbs_gid_index=1 verbs_partition_key=0x7fff verbs_relaxed_ordering=0");
    for len in [8, 20_000, 300_000] {
        one.pass(&other, 1, len);
        other.pass(&one, 1, len);
    }
}

#[test]
fn what_one_rank_lacks_makes_all_fall_back() {
    for (lack, reason) in
        [("devices=absent0", "active RDMA port"), ("gid_index=200", "GID"), ("partition_key=5", "partition")]
    {
        let of = |rank| {
            settings(&format!(
                "transports=verbs,tcp {}",
                if rank == 1 { format!("verbs_{lack}") } else { String::new() }
            ))
        };
        job_on(&[0, 1], of, |process| {
            let (team, mut words): (Team, _) = (process.team(), [1]);
            allreduce(&team, &mut words).unwrap();
            assert!(words == [2] && fallbacks(&process.context).contains(reason));
            assert_eq!(process.context.networks().next().map(|network| network.name()), Some("tcp"));
        });
    }
}
