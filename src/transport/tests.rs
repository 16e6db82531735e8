//! What every transport of ours must do, with threads for ranks and only loopback for an interface.

use std::task::Poll;
use std::time::{Duration, Instant};

use tiercoll_algorithms::conformance;

use super::matching::CREDIT;
use super::*;
use crate::team::tests::check;
use crate::testing::{Sum, allocations, allreduce, conform, job_on};
use crate::{Collective, Context, Settings, settings};

/// Settings from `name=value` words.
pub fn settings(words: &str) -> Settings {
    let mut settings = Settings::default();
    for (name, value) in
        ["tcp_interfaces=lo"].into_iter().chain(words.split(' ')).filter_map(|word| word.split_once('='))
    {
        let setting = settings::ALL.iter().find(|setting| setting.name == name).unwrap();
        setting.set(&mut settings, value, "the test").unwrap();
    }
    settings
}

pub fn counters(context: &Context) -> Counters {
    context.networks().last().unwrap().counters()
}

pub fn fallbacks(context: &Context) -> String {
    serde_json::to_value(context.report.summary()).unwrap()["fallbacks"].to_string()
}

pub fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_micros(100));
    }
}

pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A network with tags 1 and 2 open, over RDMA if its settings mention that. Tests keep each buffer until its transfer has ended.
pub struct End(pub Network);

impl End {
    pub fn new(words: &str) -> Self {
        let open = if words.contains("verbs") { Network::verbs } else { Network::tcp };
        let network = open(&settings(words), random()).unwrap();
        [1, 2].into_iter().for_each(|tag| network.open(tag, Vec::new()));
        Self(network)
    }

    pub fn send(&self, to: &Self, tag: u64, from: &[u8]) -> Ticket {
        let from = Span::new(from.as_ptr() as usize, from.len());
        // SAFETY: see the type.
        unsafe { self.0.send(&to.0.invitation(), tag, Signature::default(), from) }.unwrap()
    }

    pub fn receive(&self, from: &Address, tag: u64, to: &mut [u8]) -> Ticket {
        // SAFETY: see the type.
        unsafe { self.0.receive(from, tag, Span::new(to.as_mut_ptr() as usize, to.len())) }.unwrap()
    }

    /// Waits for a transfer, while `other` makes progress too.
    pub fn finish(&self, ticket: Ticket, other: &Self) -> std::result::Result<usize, Failure> {
        eventually(|| {
            other.0.progress();
            let Poll::Ready(outcome) = self.0.test(ticket) else { return None };
            Some(outcome.map(|carried| carried.len))
        })
    }

    /// Moves one message to `to`, and checks it.
    pub fn pass(&self, to: &Self, tag: u64, len: usize) {
        let (sent, mut room) = (pattern(len, len as u64), vec![0; len]);
        let (receive, send) = (to.receive(&self.0.invitation(), tag, &mut room), self.send(to, tag, &sent));
        assert_eq!((self.finish(send, to), to.finish(receive, self)), (Ok(len), Ok(len)));
        assert!(room == sent);
    }
}

pub fn links_conform(words: &str, hosts: &[u64]) -> Counters {
    let each = job_on(
        hosts,
        |_| settings(words),
        |process| {
            let team = process.team();
            conform(&team, async |link| conformance::link(link, process.rank, hosts.len()).await).unwrap();
            assert_eq!(fallbacks(&process.context), "[]");
            counters(&process.context)
        },
    );
    each[0]
}

pub fn every_collective_is_right(words: &str, hosts: &[u64], largest: usize) {
    job_on(
        hosts,
        |_| settings(words),
        |process| {
            let (team, mut buffers) = (process.team(), [0, 1].map(|_| vec![0; largest * hosts.len()]));
            for collective in Collective::ALL {
                for (count, in_place) in
                    [(0, false), (1, true), (130, false), (largest, true), (largest - 1, false)]
                {
                    check(&team, collective, count, in_place, &mut buffers);
                }
            }
            assert_eq!(fallbacks(&process.context), "[]");
        },
    );
}

pub fn a_tag_that_is_behind_holds_up_no_other_and_takes_bounded_memory(words: &str, len: usize) {
    let (sender, receiver) = (End::new(words), End::new(words));
    let messages: Vec<_> = (0..3 * CREDIT / len).map(|serial| pattern(len, serial as u64)).collect();
    let sends: Vec<_> = messages.iter().map(|message| sender.send(&receiver, 1, message)).collect();
    for len in [0, 8, 300_000] {
        sender.pass(&receiver, 2, len);
    }
    let held = receiver.0.counters().held as usize;
    assert!(CREDIT / 2 < held && held <= CREDIT + 24 * messages.len(), "{held}");

    for (message, send) in messages.iter().zip(sends) {
        let mut room = vec![0; len];
        let receive = receiver.receive(&sender.0.invitation(), 1, &mut room);
        assert_eq!((receiver.finish(receive, &sender), sender.finish(send, &receiver)), (Ok(len), Ok(len)));
        assert!(room == *message);
    }
    assert_eq!(receiver.0.counters().held, 0);
}

pub fn a_message_longer_than_its_receive_stays_within_it(words: &str) {
    let (sender, receiver) = (End::new(words), End::new(words));
    for (len, room) in [(100, 10), (100, 0), (200_000, 10), (200_000, 0), (200_000, 100_000)] {
        for receive_first in [false, true] {
            let (sent, mut buffer) = (pattern(len, 1), vec![7; len]);
            let mut receive = || receiver.receive(&sender.0.invitation(), 1, &mut buffer[..room]);
            let (early, send) = (receive_first.then(&mut receive), sender.send(&receiver, 1, &sent));
            sender.pass(&receiver, 2, 1);
            let receive = early.unwrap_or_else(receive);
            assert_eq!(
                (receiver.finish(receive, &sender), sender.finish(send, &receiver)),
                (Ok(len), Ok(len))
            );
            assert!(buffer[..room] == sent[..room] && buffer[room..].iter().all(|&byte| byte == 7));
        }
    }
}

pub fn an_abandoned_tag_lets_go_of_its_buffers_and_spares_the_others(words: &str, len: usize) {
    for sender_abandons in [false, true] {
        let (sender, receiver) = (End::new(words), End::new(words));
        sender.pass(&receiver, 2, 1);
        let (mut sent, mut room) = (vec![1; len], vec![0; len]);
        let (receive, send) =
            (receiver.receive(&sender.0.invitation(), 1, &mut room), sender.send(&receiver, 1, &sent));
        let _ = sender.0.test(send);
        let (quitter, buffer) = if sender_abandons { (&sender, &mut sent) } else { (&receiver, &mut room) };
        quitter.0.abandon(1, "enough");
        buffer.fill(9);

        for outcome in [sender.finish(send, &receiver), receiver.finish(receive, &sender)] {
            assert!(outcome == Ok(len) || outcome == Err(Failure::Abandoned("enough".into())), "{outcome:?}");
        }
        sender.pass(&receiver, 2, 300_000);
        assert!(if sender_abandons { !room.contains(&9) } else { room == vec![9; len] });
    }
}

#[test]
fn tcp_conforms_on_one_rail_on_two_and_over_ipv6() {
    links_conform("transports=shm,tcp", &[0, 1, 1]);
    links_conform("transports=tcp tcp_interfaces=::1", &[0, 1]);
    let [first, second, ..] = links_conform("transports=tcp tcp_interfaces=127.0.0.0/8,::1", &[0, 1]).rails;
    assert!(first > 1 << 20 && second > 1 << 20, "{first} and {second}");
}

#[test]
fn every_collective_is_right_over_tcp() {
    every_collective_is_right("transports=tcp", &[0, 1, 2, 1, 2], 9000);
}

#[test]
fn tcp_tags_are_independent() {
    a_tag_that_is_behind_holds_up_no_other_and_takes_bounded_memory("", 60_000);
    an_abandoned_tag_lets_go_of_its_buffers_and_spares_the_others("tcp_interfaces=lo,lo", 32 << 20);
}

#[test]
fn tcp_truncates() {
    a_message_longer_than_its_receive_stays_within_it("");
}

#[test]
fn teams_share_connections_and_run_at_once() {
    job_on(
        &[0, 1, 2],
        |_| settings("transports=tcp"),
        |process| {
            let teams: Vec<_> = (0..40).map(|_| process.team()).collect();
            let sums: Vec<_> = (0..40).map(|word| Sum::new(vec![word; 1 << (word % 16)])).collect();
            // Each rank starts them in another order.
            (0..40)
                .map(|index| (index + 13 * process.rank) % 40)
                .for_each(|index| sums[index].start(&teams[index]));
            assert!((0..40).all(|word| sums[word].wait(&process.context) == 3 * word as u64));
            assert_eq!(counters(&process.context).connections, 2);
            process.meet();

            std::thread::scope(|scope| {
                for (word, team) in teams.iter().enumerate().take(3) {
                    scope.spawn(move || {
                        for _ in 0..20 {
                            let mut words = [word as u64];
                            allreduce(team, &mut words).unwrap();
                            assert_eq!(words, [3 * word as u64]);
                        }
                    });
                }
            });
        },
    );
}

#[test]
fn a_small_message_takes_one_system_call_each_side_and_no_allocation() {
    let (sender, receiver) = (End::new(""), End::new(""));
    let (sent, mut room) = ([5; 1000], [0; 1000]);
    let mut pass = || {
        let (receive, send) =
            (receiver.receive(&sender.0.invitation(), 1, &mut room), sender.send(&receiver, 1, &sent));
        assert_eq!((sender.finish(send, &receiver), receiver.finish(receive, &sender)), (Ok(1000), Ok(1000)));
    };
    (0..10).for_each(|_| pass());
    let calls = || [sender.0.counters(), receiver.0.counters()].map(|it| (it.writes, it.reads));
    let (before, allocated) = (calls(), allocations());
    (0..100).for_each(|_| pass());
    assert_eq!(allocations(), allocated);
    assert_eq!(calls(), [(before[0].0 + 100, before[0].1), (before[1].0, before[1].1 + 100)]);
}

#[test]
fn nothing_listens_unless_it_is_used() {
    job_on(
        &[0, 0],
        |_| settings("transports=tcp"),
        |process| {
            allreduce(&process.team(), &mut [1]).unwrap();
            assert_eq!(process.context.networks().count(), 0);
        },
    );
    job_on(
        &[0, 1],
        |_| settings(""),
        |process| {
            assert_eq!(crate::Team::join(&process.context, process).err(), Some("the test has no host"));
            assert_eq!(process.context.networks().count(), 0);
        },
    );
}

#[test]
fn one_rank_without_its_interface_makes_all_fall_back_to_the_host() {
    let of =
        |rank| settings(if rank == 1 { "transports=tcp tcp_interfaces=absent0" } else { "transports=tcp" });
    job_on(&[0, 1, 2], of, |process| {
        assert_eq!(crate::Team::join(&process.context, process).err(), Some("the test has no host"));
        assert!(fallbacks(&process.context).contains("TIERCOLL_TCP_INTERFACES"));
    });
}

#[test]
fn ranks_that_disagree_across_nodes_all_get_the_error() {
    for error in job_on(
        &[0, 1, 2, 3],
        |_| settings("transports=tcp"),
        |process| {
            let team = process.team();
            let error = allreduce(&team, &mut vec![0; 1 + usize::from(process.rank == 2)]).unwrap_err();
            allreduce(&process.team(), &mut [0]).unwrap();
            error.to_string()
        },
    ) {
        assert!(error.contains("rank 2 has allreduce of 16 bytes"), "{error}");
    }
}
