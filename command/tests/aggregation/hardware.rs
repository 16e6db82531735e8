//! `TIERCOLL_SHARP=hardware`, against the test double in `double.c`.

use std::process::Command;

use tiercoll::Collective::*;
use tiercoll::*;

use crate::bed::*;
use crate::jobs::{FORCED, eight_teams};

/// A copy of the double, with a fabric of its own.
struct Double(tempfile::TempPath);

impl Double {
    fn build() -> Self {
        let library = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_temp_path();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/aggregation/double.c");
        let built = Command::new("cc")
            .args(["-O1", "-Wall", "-shared", "-fPIC", source, "-o"])
            .arg(&library)
            .status();
        assert!(built.unwrap().success());
        Self(library)
    }

    /// The double takes its orders as the list of devices.
    fn settings(&self, orders: &str, rules: (&str, &str)) -> Settings {
        settings(&[
            ("sharp", "hardware"),
            ("sharp_library", self.0.to_str().unwrap()),
            ("sharp_devices", orders),
            rules,
        ])
    }

    /// How many contexts, groups, registrations and requests are live, and how many calls each kind of tree has had.
    fn counts(&self) -> [i32; 3] {
        // SAFETY: the double has this array, and no rank is running.
        unsafe {
            **libloading::Library::new(&*self.0).unwrap().get::<*const [i32; 3]>("double_counts").unwrap()
        }
    }
}

#[test]
fn every_collective_runs_on_both_kinds_of_tree_and_all_is_given_back() {
    let double = Double::build();
    for (hosts, rules) in [("abc", FORCED), ("abab", ("rules", "@sharp:leaders=2"))] {
        job(hosts, &double.settings("", rules), |process| {
            let calls = check_all(&process.team(), &[1, 3000, 270_001]);
            assert_eq!((process.calls("hardware"), &*process.reasons()), ((calls, 0), ""));
        });
    }
    let [live, low_latency, streaming] = double.counts();
    assert!(live == 0 && low_latency > 20 && streaming > 40, "{:?}", double.counts());
}

#[test]
fn each_refusal_at_set_up_gives_an_agreed_fallback_even_if_one_leader_gets_it() {
    let double = Double::build();
    let quota = "quota on the SHARP switches";
    for (call, code, reason) in [
        ("init", -11, "refused the job"),
        ("init", -7, quota),
        ("caps", -1, "refused the job"),
        ("group", -4, quota),
        ("group", -18, quota),
        ("group", -20, quota),
        ("register", -3, "could not register"),
        ("barrier", -2, "trial call"),
        ("datagram", -20, "trial call"),
    ] {
        for rank in [-1, 1] {
            job("abbc", &double.settings(&format!("{call} {code} {rank} 0 999999"), FORCED), |process| {
                let calls = check_all(&process.team(), &[5]);
                assert_eq!(process.calls("hardware"), (0, calls));
                assert!(process.reasons().contains(reason), "{call} {code}: {}", process.reasons());
            });
        }
        // The leaders whose trial was taken can never have it back.
        assert!(double.counts()[0] == 0 || reason == "trial call");
    }
    job("ab", &settings(&[FORCED, ("sharp", "hardware"), ("sharp_library", "/dev/null")]), |process| {
        check(&process.team(), Allreduce, 1, 0).unwrap();
        assert!(process.reasons().contains("could not load libsharp_coll"));
    });
}

#[test]
fn teams_past_the_quota_of_groups_use_the_hosts_algorithms() {
    let double = Double::build();
    job("abcd", &double.settings("quota 2", FORCED), |process| {
        eight_teams(process);
        assert_eq!(process.calls("hardware"), (4, 12));
        assert!(process.reasons().contains("quota"));
    });
    assert_eq!(double.counts()[0], 0);
}

#[test]
fn only_what_the_fabric_lacks_stays_on_the_hosts() {
    let double = Double::build();
    for (hosts, orders, left, reason) in [
        ("ab", "old", 1, "no streaming tree"),
        ("ab", "streaming -18 -1 0 999999999", 1, "no streaming tree"),
        ("ab", "streaming -19 -1 0 1", 1, "no streaming tree"),
        ("ab", "bcast -2 -1 1 9", 1, "unsupported"),
        ("aab", "", 1, "unsupported"),
        // A lock that is taken for a while.
        ("ab", "streaming -18 1 1 50", 0, ""),
    ] {
        job(hosts, &double.settings(orders, FORCED), |process| {
            let calls = check_all(&process.team(), &[9000]);
            assert_eq!(process.calls("hardware"), (calls - left, left), "{orders}");
            assert!(process.reasons().contains(reason), "{orders}: {}", process.reasons());
        });
    }
    job("ab", &double.settings("old", FORCED), |process| {
        let team = process.team();
        for (element, op, offloaded) in
            [(Element::U64, Op::Product, 0), (Element::U8, Op::Max, 0), (Element::F64, Op::Max, 1)]
        {
            let mut word = [2 + team.rank() as u64];
            let (buffer, reduction) = (span(&mut word), Reduction::predefined(element, op).unwrap());
            run(&team, &Call::new(Allreduce, 0, element.size(), buffer, buffer), reduction).unwrap();
            assert_eq!(
                (word[0], process.calls("hardware").0),
                (if op == Op::Max { 3 } else { 6 }, offloaded)
            );
        }
    });
}

#[test]
fn a_refusal_in_mid_job_is_an_error_with_the_librarys_words() {
    let double = Double::build();
    job("aab", &double.settings("streaming -20 -1 1 9", FORCED), |process| {
        let error = check(&process.team(), Allreduce, 9000, 0).unwrap_err().to_string();
        assert!(error.contains("libsharp_coll refused a call: the double's error (-20)"), "{error}");
    });
}

#[test]
fn by_default_the_switches_are_measured_too() {
    let double = Double::build();
    let outcomes = job("abc", &double.settings("", ("rules", "")), |process| {
        let team = process.team();
        check_all(&team, &[1, 100_000]);
        (
            team.settings().rules.len() + usize::from(process.reasons().contains("no faster")),
            process.calls("hardware"),
        )
    });
    assert!(outcomes.iter().all(|outcome| *outcome == (1, outcomes[0].1)) && double.counts()[1] > 30);
}
