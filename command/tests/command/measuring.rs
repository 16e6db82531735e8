use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{User, assert_has};

#[test]
fn bench_checks_every_collective_in_every_mode() {
    let arguments =
        "bench all -n 3 --bytes 6,40k --time 0 --mode blocking,nonblocking,persistent --type bf16 --json";
    let bench = User::new().run(&[], arguments).json();
    let rows = bench["rows"].as_array().unwrap();
    assert_eq!((&bench["ranks"], rows.len()), (&3.into(), 3 * (1 + 16 * 2)));
    assert!(rows.iter().all(|row| row["microseconds"].as_f64().unwrap() > 0.0 && row["algorithm"] != "host"));
    let row = rows.iter().find(|row| row["collective"] == "allreduce").unwrap();
    assert!(
        (row["bus_bandwidth"].as_f64().unwrap() / row["bandwidth"].as_f64().unwrap() - 4.0 / 3.0).abs()
            < 1e-9
    );
}

#[test]
fn bench_compares_algorithms_and_draws_them() {
    let (user, rules) = (User::new(), [("RULES", "allreduce:0-100:@serial")]);
    let arguments =
        "bench allreduce -n 2 -b 64-256 --time 0 -a tree,ring --overlap --cliffs --chart chart.svg";
    let table = [
        "overlap",
        "@tree µs",
        "88 B  serial",
        "96 B  serial",
        "104 B",
        "256 B",
        "@ring does not serve",
        "liff",
    ];
    assert_has(&user.run(&rules, arguments).output(), &table);
    assert_has(
        &user.read("chart.svg"),
        &["<svg", "allreduce, sum of f64, non-blocking", "tiercoll", "@tree", "</svg>"],
    );
}

#[test]
fn bench_refuses_what_it_cannot_do_before_it_measures() {
    let user = User::new();
    assert_has(&user.run(&[], "bench alltoall -n 4 -b 1g").complaint(), &["past the limit"]);
    assert_has(
        &user.run(&[], "bench -n 2 --chart absent/chart.svg").complaint(),
        &["cannot write absent/chart.svg"],
    );
}

#[test]
fn the_report_has_rows_sizes_and_on_request_times() {
    let (user, arguments) = (User::new(), "bench bcast -n 2 -b 100,5000 --time 0");
    let said = user.run(&[("REPORT", "1"), ("RULES", "bcast:@tree")], arguments);
    assert_has(
        &said.errors,
        &["tiercoll: served", "bcast", "tree", "shm", "size up to", "128 B", "#", "8 KiB"],
    );
    assert_eq!(said.errors.matches("tiercoll:").count(), 1);

    let bcast = |times| {
        user.run(&[("REPORT", "report.json"), ("REPORT_TIMES", times)], arguments).output();
        let report: Value = serde_json::from_str(&user.read("report.json")).unwrap();
        let row = report["rows"].as_array().unwrap().iter().find(|row| row["collective"] == "bcast").unwrap();
        assert_eq!((&row["calls"], &row["bytes"]), (&28.into(), &(14 * 5100).into()));
        assert_eq!(
            row["sizes"],
            serde_json::json!([{ "up_to": 128, "calls": 14 }, { "up_to": 8192, "calls": 14 }])
        );
        (row["seconds"].is_f64(), report["late"].is_array(), report["fallbacks"].is_array())
    };
    assert_eq!([bcast("0"), bcast("1")], [(false, false, true), (true, true, true)]);
}

#[test]
fn tune_writes_a_valid_file_and_replaces_only_its_own() {
    let (user, arguments) = (User::new(), "tune reduce -n 2 --max-bytes 16 --time 20s -o tuned.toml");
    user.write("tuned.toml", "version = 1 # mine");
    assert_has(&user.run(&[], arguments).complaint(), &["did not write it"]);
    assert_eq!(user.read("tuned.toml"), "version = 1 # mine");
    user.write("tuned.toml", "# Written by `tiercoll tune`, and then spoilt\n[");
    assert_has(&user.run(&[], "tune -n 2 --time 0 -o tuned.toml").complaint(), &["the time ran out"]);
    assert_has(&user.run(&[], arguments).output(), &["export TIERCOLL_RULES_FILE=", "tuned.toml"]);
    assert_has(&user.run(&[], "rules check tuned.toml").output(), &["each can decide"]);
}

fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A benchmark of three ranks that outlasts any test, and ends with it.
struct Running {
    user: User,
    parent: Child,
}

impl Running {
    /// Gives its ranks' processes too, once their team is set up.
    fn start(settings: &[(&str, &str)]) -> (Self, Vec<Pid>) {
        let user = User::new();
        let file = |name| std::fs::File::create(user.home().join(name)).unwrap();
        let mut command = user.command(settings, "bench barrier -n 3 --time 3min");
        let parent = command.stdin(Stdio::null()).stdout(file("out")).stderr(file("errors")).spawn().unwrap();
        let running = Self { user, parent };
        eventually("the start", || running.user.read("out").contains("3 ranks").then_some(()));
        let id = |process: &Value| Pid::from_raw(process["process"].as_i64().unwrap() as i32).unwrap();
        let ranks: Vec<Pid> =
            running.status().unwrap()["processes"].as_array().unwrap().iter().map(id).collect();
        assert_eq!(ranks.len(), 3);
        (running, ranks)
    }

    fn status(&self) -> Option<Value> {
        let all = self.user.run(&[], "status --json").json();
        all["jobs"].as_array()?.iter().find(|job| job["launcher"] == self.parent.id()).cloned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.parent.kill();
        let _ = self.parent.wait();
    }
}

fn has_ended(process: &Pid) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.as_raw_nonzero()));
    stat.map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn status_and_the_watchdog_name_a_stopped_rank_and_all_end_with_their_parent() {
    let (running, ranks) = Running::start(&[("WATCHDOG", "1s")]);
    kill_process(ranks[1], Signal::STOP).unwrap();
    let status =
        eventually("the status", || running.status().filter(|job| job["absent"] == serde_json::json!([1])));
    assert_eq!(status["processes"][1]["stopped"], true);
    let errors = eventually("the watchdog", || {
        Some(running.user.read("errors")).filter(|text| text.contains("stopped"))
    });
    assert_has(&errors, &["tiercoll: watchdog: rank ", "has waited", "on 3 ranks", "Absent: rank 1\n"]);
    drop(running);
    eventually("the ranks to end", || ranks.iter().all(has_ended).then_some(()));
}

#[test]
fn all_ranks_end_when_one_is_killed() {
    let (mut running, ranks) = Running::start(&[]);
    kill_process(ranks[2], Signal::KILL).unwrap();
    assert!(!eventually("the parent to end", || running.parent.try_wait().unwrap()).success());
    assert!(ranks.iter().all(has_ended));
    assert_has(&running.user.read("errors"), &["rank 2", "ended"]);
}
