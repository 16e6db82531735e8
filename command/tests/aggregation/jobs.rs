//! Jobs that get their results, with the trees or after an agreed fallback.

use std::time::Duration;

use tiercoll::Collective::*;
use tiercoll::*;

use crate::bed::*;

pub const FORCED: (&str, &str) = ("rules", "@sharp");
/// Words: one, either side of the low-latency mode's limit, and several fragments with a rest.
const COUNTS: [usize; 4] = [1, 512, 513, 40_001];

#[test]
fn one_node_serves_every_collective_with_several_leaders_a_host() {
    let cluster = Cluster::start(&[""]);
    for (hosts, rules, groups) in
        [("abc", "@sharp", 1), ("abab", "@sharp:leaders=2", 3), ("abbca", "@sharp", 4)]
    {
        job(hosts, &cluster.settings(&[("rules", rules)]), |process| {
            let calls = check_all(&process.team(), &COUNTS);
            assert_eq!((process.calls("tcp"), &*process.reasons()), ((calls, 0), ""));
        });
        let usage = cluster.await_usage(0, |usage| usage.ledger.jobs.is_empty());
        assert_eq!((usage.ledger.opened, usage.failed, usage.ledger.total.memory), (groups, 0, 0));
    }
}

#[test]
fn two_jobs_share_two_parallel_trees_of_two_levels() {
    let cluster = Cluster::start(&[""; 6]);
    let (settings, together) =
        (cluster.settings(&[FORCED, ("sharp_radix", "2")]), std::sync::Barrier::new(7));
    let each = |process: &Process| {
        let team = process.team();
        let calls = check_all(&team, &COUNTS);
        together.wait();
        if team.rank() == 0 {
            assert!((0..6).all(|node| cluster.usage(node).ledger.jobs.len() == 2));
        }
        together.wait();
        assert_eq!(process.calls("tcp"), (calls, 0));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| job("abcd", &settings, each));
        job("abc", &settings, each);
    });
    for node in 0..6 {
        let usage = cluster.await_usage(node, |usage| usage.ledger.jobs.is_empty());
        assert!(usage.failed == 0 && usage.ledger.total.bytes > 1 << 20, "{usage:?}");
    }
}

#[test]
fn floating_point_sums_keep_their_order_whoever_comes_first() {
    let cluster = Cluster::start(&[""]);
    job("abcd", &cluster.settings(&[FORCED]), |process| {
        let team = process.team();
        for count in [1, 20_000].repeat(8) {
            let mut values = vec![[1e16, 1.0, -1e16, 1.0][team.rank()]; count];
            std::thread::sleep(Duration::from_micros(fastrand::u64(..2000)));
            let (buffer, sum) = (span(&mut values), Reduction::predefined(Element::F64, Op::Sum).unwrap());
            run(&team, &Call::new(Allreduce, 0, 8, buffer, buffer), sum).unwrap();
            assert!(values.iter().all(|&value: &f64| value == 1.0));
        }
        assert_eq!(process.calls("tcp"), (16, 0));
    });
}

/// Eight live teams with a non-blocking sum each, started in an order that differs by rank.
pub fn eight_teams(process: &Process) {
    let mut teams: Vec<Team> = (0..8).map(|_| process.team()).collect();
    teams.iter().for_each(|team| check(team, Allreduce, 1, 0).unwrap());
    let rank = teams[0].rank();
    teams.rotate_left(rank);
    let sums: Vec<_> = teams.iter().map(|team| Sum::start(team, vec![rank as u64; 9000])).collect();
    assert!(sums.iter().all(|sum| sum.wait(&process.context) == 6));
}

#[test]
fn teams_past_a_quota_use_the_hosts_algorithms() {
    for (options, reason) in [
        (&["--groups 2"][..], "quota of groups"),
        (&["--operations 9"], "quota of outstanding operations"),
        (&["--job-memory 3MiB"], "quota of memory"),
        // Only one leader is refused.
        (&["", "", "--groups 2"], "quota of groups"),
    ] {
        let cluster = Cluster::start(options);
        job("abcd", &cluster.settings(&[FORCED, ("sharp_radix", "2")]), |process| {
            eight_teams(process);
            assert_eq!(process.calls("tcp"), (4, 12), "{options:?}");
            assert!(process.reasons().contains(reason), "{}", process.reasons());
        });
        cluster.await_usage(0, |usage| usage.ledger.jobs.is_empty());
    }
}

#[test]
fn groups_open_within_non_blocking_calls_in_any_order() {
    let cluster = Cluster::start(&[""]);
    job("abab", &cluster.settings(&[FORCED]), |process| {
        let mut teams: Vec<Team> = (0..4).map(|_| process.team()).collect();
        let rank = teams[0].rank();
        teams.rotate_left(rank);
        let sums: Vec<_> = teams.iter().map(|team| Sum::start(team, vec![rank as u64; 1 << 17])).collect();
        assert!(sums.iter().all(|sum| sum.wait(&process.context) == 6));
        assert_eq!(process.calls("tcp"), (4, 0));
    });
    assert_eq!(cluster.usage(0).ledger.opened, 8);
}

#[test]
fn rules_choose_by_type_size_and_nodes_and_a_short_lived_team_opens_no_group() {
    let cluster = Cluster::start(&[""]);
    let rules = "allreduce:1k-inf:nodes=2-4:type=u64:op=sum:@sharp # barrier:@sharp:threshold=24k";
    job("ab", &cluster.settings(&[("rules", rules)]), |process| {
        for _ in 0..20 {
            let team = process.team();
            [Barrier, Barrier, Allreduce, Bcast].into_iter().for_each(|it| check(&team, it, 100, 0).unwrap());
        }
        assert_eq!((process.calls("tcp").0, cluster.usage(0).ledger.opened), (0, 0));
        (0..3).fold(process.team(), |team, _| check(&team, Barrier, 0, 0).map(|()| team).unwrap());
        check(&process.team(), Allreduce, 128, 0).unwrap();
        assert_eq!(process.calls("tcp").0, 2);
    });
}

struct Largest;

impl Combine for Largest {
    unsafe fn combine(&self, to: Span, left: Span, right: Span) {
        let [to, left, right] = [to, left, right].map(|span| span.address() as *mut u8);
        // SAFETY: the test's vectors are one byte long.
        unsafe { *to = (*left).max(*right) }
    }

    fn commutes(&self) -> bool {
        true
    }

    fn op(&self) -> Option<Op> {
        None
    }
}

#[test]
fn a_users_operation_stays_on_the_hosts_and_the_next_call_is_offloaded() {
    let cluster = Cluster::start(&[""]);
    job("abc", &cluster.settings(&[FORCED]), |process| {
        let team = process.team();
        let mut byte = [team.rank() as u8];
        let buffer = span(&mut byte);
        run(&team, &Call::new(Allreduce, 0, 1, buffer, buffer), Reduction::Custom(&Largest)).unwrap();
        check(&team, Allreduce, 1, 0).unwrap();
        assert_eq!((byte, process.calls("tcp")), ([2], (1, 1)));
        assert!(process.reasons().contains("unsupported"));
    });
}

#[test]
fn by_default_the_trees_are_measured_once_and_all_ranks_follow_the_outcome() {
    let cluster = Cluster::start(&[""]);
    let outcomes = job("abcd", &cluster.settings(&[]), |process| {
        let team = process.team();
        let measured = cluster.usage(0).ledger.total.vectors;
        let later = process.team();
        assert!(measured > 30 && cluster.usage(0).ledger.total.vectors == measured);
        check(&later, Alltoall, 0, 0).unwrap();
        process.team();
        check_all(&team, &COUNTS);
        let rules = &team.settings().rules;
        assert_eq!(rules.is_empty(), process.reasons().contains("no faster"));
        assert!(!rules.is_empty() || process.calls("tcp").0 == 0);
        (format!("{rules:?}"), process.calls("tcp"))
    });
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
}

#[test]
fn what_is_missing_at_set_up_gives_a_fallback_with_its_reason() {
    let (cluster, mut gone) = (Cluster::start(&[""]), Cluster::start(&[""]));
    let partly = format!("{},{}", cluster.list(), gone.list());
    gone.nodes.clear();
    let twice = format!("{},{}", cluster.list(), cluster.list().replace("127.0.0.1", "localhost"));
    for (change, reason) in [
        (("sharp", ""), "TIERCOLL_SHARP is not set"),
        (("sharp", &*partly), "unreachable"),
        (("sharp", &*twice), "named twice"),
        (("sharp_key_file", "/dev/null"), "could not read the key"),
        (("sharp_key_file", gone.key.to_str().unwrap()), "refused a rank's key"),
    ] {
        job("aab", &cluster.settings(&[FORCED, change]), |process| {
            let calls = check_all(&process.team(), &[3]) + check_all(&process.team(), &[3]);
            assert_eq!(process.calls("tcp"), (0, calls));
            assert!(process.reasons().contains(reason), "{}", process.reasons());
        });
    }
    assert!(cluster.await_usage(0, |usage| usage.ledger.jobs.is_empty()).strangers > 0);
}

#[test]
fn a_nodes_memory_stays_under_its_bound_with_gibibyte_vectors_and_a_slow_host() {
    let cluster = Cluster::start(&["--memory 2MiB"]);
    let status = |field: &str| {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", cluster.nodes[0].child.id())).unwrap();
        let kibibytes = status.split(field).nth(1).unwrap().split_whitespace().next().unwrap();
        kibibytes.parse::<usize>().unwrap() << 10
    };
    job("ab", &cluster.settings(&[FORCED]), |process| check_all(&process.team(), &[1, 600]));
    cluster.await_usage(0, |usage| usage.ledger.jobs.is_empty());
    let before = status("VmHWM:");
    job("ab", &cluster.settings(&[FORCED]), |process| {
        let team = process.team();
        check(&team, Barrier, 0, 0).unwrap();
        let sum = Sum::start(&team, vec![team.rank() as u64 + 1; 1 << 27]);
        for _ in 0..20 * team.rank() {
            std::thread::sleep(Duration::from_millis(50));
            (0..20).for_each(|_| process.context.progress());
        }
        assert_eq!((sum.wait(&process.context), process.calls("tcp")), (3, (2, 0)));
    });
    // The quota, and the early messages of two connections.
    let growth = status("VmHWM:") - before;
    assert!(growth <= (2 + 2) << 20, "{growth}");
}
