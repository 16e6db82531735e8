//! Symmetric memory among processes, through the Rust API: every call mode, what is left behind, and ranks that end.

#[path = "../job/mod.rs"]
#[expect(dead_code, reason = "other tests share it")]
mod job;

use std::time::Duration;

use job::{kill_and_hear, say, start, wait_for_word};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tiercoll::Comparison::Equal;
use tiercoll::{Communicator, Op, Update, call};

const TCP: &[(&str, &str)] = &[("TIERCOLL_TRANSPORTS", "shm,tcp")];

/// Starts a rank on each of `hosts`, and waits for each to say that it is ready.
fn ready(hosts: &[u32], each: impl FnOnce(Communicator)) -> Vec<job::Rank> {
    let mut ranks = start(hosts, TCP, each);
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "ready"));
    ranks
}

#[test]
fn every_call_mode_works_in_place_on_any_communicator() {
    let variables = [TCP[0], ("TIERCOLL_REPORT", "/dev/null")];
    for mut rank in start(&[0, 1, 0], &variables, |mut world| {
        let (mut node, mut values) =
            (world.split_shared().unwrap(), world.allocate_buffer::<u32>(9001).unwrap());
        values.fill(1);
        node.allreduce_in_place(&mut values[1..], Op::Sum).unwrap();
        let values = node.start(call::allreduce_in_place(values, Op::Sum)).unwrap().wait().unwrap();
        let mut sum = node.persist(call::allreduce_in_place(values, Op::Sum)).unwrap();
        for _ in 0..2 {
            sum.start().unwrap();
            sum.wait().unwrap();
        }
        let (values, ranks) = (sum.into_buffers().unwrap(), node.ranks() as u32);
        assert!(values[0] == ranks.pow(3) && values[1..].iter().all(|&value| value == ranks.pow(4)));
        let rows = world.context().report.summary().rows;
        let mapped: u64 = rows.iter().filter(|row| row.kind.algorithm == "mapped").map(|row| row.calls).sum();
        say(mapped == 4 * u64::from(ranks - 1));
    }) {
        assert_eq!(rank.hear(), "true");
    }
}

/// How many descriptors this process has for symmetric memory, and how many mappings.
fn held() -> (usize, usize) {
    let links =
        std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    let descriptors = links.filter(|link| link.to_string_lossy().contains("memfd:symmetric")).count();
    (descriptors, std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:symmetric").count())
}

#[test]
fn a_rank_at_its_limits_gives_all_one_error_and_nothing_is_left_behind() {
    let mut ranks = start(&[0, 0], TCP, |mut world| {
        let next_descriptor =
            || std::os::fd::AsRawFd::as_raw_fd(&std::fs::File::open("/dev/null").unwrap()) as u64;
        // With one descriptor to spare, a rank makes its own file but cannot open its neighbour's.
        let limits = [
            (Resource::Nofile, 0),
            (Resource::Nofile, next_descriptor() + 1),
            (Resource::Fsize, 4096),
            (Resource::As, 1 << 20),
        ];
        for (resource, most) in limits {
            let usual = getrlimit(resource);
            if world.rank() == 1 {
                setrlimit(resource, Rlimit { current: Some(most), ..usual }).unwrap();
            }
            let outcome = world.allocate_buffer::<u8>(1 << 20);
            setrlimit(resource, usual).unwrap();
            say(outcome.err().unwrap());
        }
        let windows: Vec<_> = (0..10).map(|_| world.allocate_window::<u8>(100).unwrap()).collect();
        let during = held();
        drop(windows);
        say(format_args!("{during:?} {:?}", held()));
    });
    for rank in &mut ranks {
        for limit in ["ulimit -n", "ulimit -n", "ulimit -f", "ulimit -v"] {
            let error = rank.hear();
            assert!(
                error.contains("1048576 bytes of symmetric memory: rank 1 ") && error.contains(limit),
                "{error}"
            );
        }
        assert_eq!(rank.hear(), "(0, 20) (0, 0)");
    }
}

#[test]
fn a_rank_killed_in_a_collective_is_named_by_all_others() {
    let ranks = ready(&[0, 0, 0], |mut world| {
        let mut values = world.allocate_buffer::<u64>(100_000).unwrap();
        say("ready");
        say(std::iter::repeat_with(|| world.allreduce_in_place(&mut values, Op::Max))
            .find_map(Result::err)
            .unwrap());
    });
    kill_and_hear(ranks, 1);
}

#[test]
fn a_killed_rank_ends_waits_gets_and_quiets_on_its_node_and_on_others() {
    let ranks = ready(&[0, 0, 1, 2, 3], |mut world| {
        let (window, signals) =
            (world.allocate_window::<u8>(1 << 17).unwrap(), world.allocate_signals(1).unwrap());
        let mut half = vec![0; 1 << 16];
        say("ready");
        // SAFETY: rank 3 alone reads the first half, and rank 4 alone writes the second.
        let attempt = || unsafe {
            match world.rank() {
                3 => window.get(1, 0, &mut half),
                4 => window.put(1, 1 << 16, &half).and_then(|()| window.quiet()),
                _ => signals.wait_until(0, Equal, 1).map(drop),
            }
        };
        say(std::iter::repeat_with(attempt).find_map(Result::err).unwrap());
    });
    kill_and_hear(ranks, 1);
}

#[test]
fn ranks_that_end_on_purpose_fail_only_the_waits_that_need_them() {
    let mut ranks = ready(&[0, 0, 1, 2], |mut world| {
        let signals = world.allocate_signals(1).unwrap();
        say("ready");
        if world.rank() == 0 {
            signals.wait_until(0, Equal, 3).unwrap();
            say(signals.wait_for(2, 0, Equal, 4).unwrap_err());
            return say(signals.wait_until(0, Equal, 4).unwrap_err());
        } else if world.rank() == 3 {
            wait_for_word();
        }
        signals.signal(0, 0, Update::Add(1)).unwrap();
    });
    // Long enough for rank 0 to find that ranks 1 and 2 are gone.
    std::thread::sleep(Duration::from_secs(2));
    ranks[3].give_word();
    assert_eq!(ranks[0].hear(), "the signal will not come: rank 2 has ended");
    assert_eq!(ranks[0].hear(), "the signal will not come: all the team's other ranks have ended");
}
