//! `tiercoll simulate`, as a user runs it.

use std::process::Command;

use serde_json::Value;

/// What the command prints: its output, or its complaint.
fn simulate(arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tiercoll"));
    let output = command.env_clear().arg("simulate").args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn rows(arguments: &str) -> Vec<Value> {
    let output: Value = serde_json::from_str(&simulate(&format!("{arguments} --json")).unwrap()).unwrap();
    output["rows"].as_array().unwrap().clone()
}

#[test]
fn a_slow_link_sets_the_time_of_a_large_call() {
    let rows = rows("Bcast --nodes 2 --bytes 1MiB -a knomial:radix=2 --costs Switch.Shared=1e6");
    assert_eq!((rows.len(), &rows[0]["algorithm"]), (1, &"knomial:radix=2".into()));
    assert_eq!(rows[0]["network_bytes"], 1 << 20);
    assert!((rows[0]["simulated_microseconds"].as_f64().unwrap() / f64::from(1 << 20) - 1.0).abs() < 0.01);
}

#[test]
fn a_comparison_lists_the_fastest_first_and_marks_the_choice() {
    let rows = rows("allreduce --ranks-per-node 32 --bytes 8 --compare");
    assert!(rows.len() > 3 && rows.is_sorted_by_key(|row| row["simulated_microseconds"].as_f64()));
    assert_eq!(rows.iter().filter(|row| row["chosen"] == true).count(), 1);
}

#[test]
fn the_table_says_what_is_simulated_and_what_was_given_up() {
    let table = simulate("allreduce --ranks-per-node 8 --bytes 8,1g --budget 10000").unwrap();
    assert!(table.contains("simulated µs") && table.matches("past --budget").count() == 1, "{table}");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (arguments, cause) in [
        ("alreduce", "did you mean `allreduce`"),
        ("allreduce --bytes 12", "not whole elements of 8"),
        ("allgather --nodes 2 --bytes inf", "1 TiB"),
        ("bcast --nodes 0", "--nodes"),
        ("bcast --nodes 100000 --ranks-per-node 100", "more than 1048576 ranks"),
        ("bcast --nodes 2 -a flat", "flat cannot run this bcast"),
        ("bcast -a host", "not one of tiercoll's algorithms"),
        ("bcast -a flat:0-4k", "conditions belong in TIERCOLL_RULES"),
        ("bcast --costs swich.latency=1", "did you mean `switch`"),
        ("bcast --costs switch.latency=2us", "plain number of seconds"),
        ("bcast --costs copy=0", "bytes a second"),
        ("bcast --costs stall=2", "a share from 0 to 1"),
    ] {
        let complaint = simulate(arguments).unwrap_err();
        assert!(complaint.contains(cause), "{arguments}: {complaint}");
    }
}
