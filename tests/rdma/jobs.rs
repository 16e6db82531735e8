//! Jobs of processes over RDMA, in `tests/bed/rdma-guest`. They change its links, so they run one at a time.

#[path = "../job/mod.rs"]
mod job;

use std::process::Command;
use std::time::{Duration, Instant};

use job::{kill_and_hear, say, start, sum_until_error, wait_for_word};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tiercoll::{Communicator, Comparison, Op, Update};

/// Gives rank 1 a limit on locked memory, which binds root only once it has dropped a capability.
fn limit_locked_memory(bytes: u64) {
    if std::env::var("JOB_RANK").as_deref() == Ok("1") {
        setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, sets).unwrap();
    }
}

fn say_report(job: &Communicator) {
    say(serde_json::to_string(&job.context().report.summary()).unwrap());
}

const REPORT: (&str, &str) = ("TIERCOLL_REPORT", "/dev/null");

#[test]
fn it_is_the_default_and_loses_nothing_when_a_sender_exits_at_once() {
    let mut ranks = start(&[0, 1], &[REPORT], |mut job| {
        let root = job.rank() == 0;
        say("joined");
        wait_for_word();
        for round in 1..=40 {
            let mut words = [if root { round } else { 0u64 }];
            job.broadcast(&mut words, 0).unwrap();
            assert_eq!(words, [round]);
        }
        say_report(&job);
        std::process::exit(0);
    });
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "joined"));
    ranks[1].signal(Signal::STOP);
    for rank in &mut ranks {
        rank.signal(Signal::CONT);
        rank.give_word();
        assert!(rank.hear().contains(r#""transport":"verbs""#));
        std::thread::sleep(Duration::from_secs(1));
    }
}

#[test]
fn a_low_limit_on_one_rank_makes_all_use_tcp() {
    limit_locked_memory(64 << 10);
    for mut rank in start(&[0, 1], &[REPORT], |mut job| {
        let mut words = vec![1u32; 1 << 16];
        job.allreduce_in_place(&mut words, Op::Sum).unwrap();
        assert!(words.iter().all(|&word| word == 2));
        say_report(&job);
    }) {
        let report = rank.hear();
        assert!(report.contains(r#""transport":"tcp""#) && report.contains("ulimit -l"), "{report}");
    }
}

#[test]
fn a_buffer_past_the_limit_goes_by_socket() {
    limit_locked_memory(5 << 20);
    let variables = [REPORT, ("TIERCOLL_VERBS_DEVICES", "rxe0"), ("TIERCOLL_RULES", "alltoall:@direct")];
    let mut ranks = start(&[0, 1], &variables, |mut job| {
        let (sent, mut received) = (vec![job.rank() as u8 + 1; 6 << 20], vec![0; 6 << 20]);
        job.alltoall(&sent, &mut received).unwrap();
        assert!(received == [vec![1; 3 << 20], vec![2; 3 << 20]].concat());
        say_report(&job);
    });
    assert!(ranks[0].hear().contains(r#""transport":"verbs""#));
    assert!(ranks[1].hear().contains("could not be registered"));
}

#[test]
fn a_rank_killed_in_mid_call_is_named_by_all_others() {
    let mut ranks = start(&[0, 1, 2], &[], |job| sum_until_error(job, 30_000));
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "running"));
    kill_and_hear(ranks, 1);
}

/// The guest's second link, down for as long as this lives.
struct LinkDown;

fn ip(words: &str) {
    assert!(Command::new("ip").args(words.split(' ')).status().unwrap().success());
}

impl Drop for LinkDown {
    fn drop(&mut self) {
        ip("link set v1 up");
        std::thread::sleep(Duration::from_secs(2));
    }
}

#[test]
fn a_link_that_goes_down_gives_an_error_that_names_the_device_and_the_peer() {
    let mut ranks = start(&[0, 1], &[], |job| sum_until_error(job, 60_000));
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "running"));
    assert!(std::path::Path::new("/run/job/script").exists(), "only the guest's links may be changed");
    ip("link set v1 down");
    let (_down, start) = (LinkDown, Instant::now());
    for rank in &mut ranks {
        let error = rank.hear();
        assert!(error.starts_with("rank ") && error.contains("through rxe"), "{error}");
    }
    assert!(start.elapsed() < Duration::from_secs(10));
}

#[test]
fn puts_gets_and_signals_keep_their_order_on_memory_that_is_registered_once() {
    const LEN: usize = 40_000;
    // The kernel bars a process from a device that it opened with other capabilities.
    limit_locked_memory(256 << 20);
    for mut rank in start(&[0, 1], &[], |mut job| {
        let (window, signals) =
            (job.allocate_window::<u64>(3 * LEN).unwrap(), job.allocate_signals(1).unwrap());
        // From here on, rank 1 could register nothing more.
        setrlimit(Resource::Memlock, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        let peer = 1 - job.rank();
        // SAFETY: the peer touches only the first third, and the signal and the barrier order that.
        unsafe {
            let (sent, back) = window.slice_mut(LEN..3 * LEN).unwrap().split_at_mut(LEN);
            for (round, len) in (1..).zip([1, 600, LEN, LEN]) {
                sent.fill(round);
                window.put(peer, 0, &sent[..len]).unwrap();
                window.fence().unwrap();
                window.put_signal(peer, len - 1, &[0], (&signals, 0), Update::Add(1)).unwrap();
                signals.wait_until(0, Comparison::Equal, round).unwrap();
                sent[len - 1] = 0;
                assert!(window.slice(0..len).unwrap() == &sent[..len]);
                window.quiet().unwrap();
                window.get(peer, 0, &mut back[..len]).unwrap();
                assert!(back[..len] == sent[..len]);
                job.barrier().unwrap();
            }
        }
        let counters = job.context().networks().find(|network| network.name() == "verbs").unwrap().counters();
        say(format_args!(
            "{} {}",
            counters.rdma_written + counters.rdma_read >= 8 * LEN as u64,
            counters.unregistered
        ));
    }) {
        assert_eq!(rank.hear(), "true 0");
    }
}
