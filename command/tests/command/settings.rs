use serde_json::Value;

use crate::{User, assert_has};

const VERSION_1: &str = include_str!("../files/version-1.toml");

fn value(info: &Value, name: &str) -> (String, String) {
    let setting =
        info["settings"].as_array().unwrap().iter().find(|setting| setting["name"] == name).unwrap();
    (setting["value"].as_str().unwrap().into(), setting["origin"].as_str().unwrap_or_default().into())
}

#[test]
fn a_file_of_version_1_keeps_its_meaning_however_it_was_saved() {
    let user = User::new();
    for text in [
        VERSION_1.into(),
        format!("\u{feff}{}", VERSION_1.replace('\n', " \r\n")),
        VERSION_1.to_uppercase().replace("FALSE", "false").replace("REPORT.JSON", "report.json"),
    ] {
        user.write("rules.toml", text);
        let info = user.run(&[("RULES_FILE", "rules.toml")], "info --json").json();
        let rules = "allreduce:4k-inf:[2-64]:@ring:leaders=2:segment=64k\
                     #bcast,reduce:0-512,1m-2m:nodes=2-8,16:ranks_per_node=4-inf:@knomial:radix=4\
                     #reduce:level=node:type=f32,f64:op=sum,max:memory=host:@tree\
                     #alltoallv:level=network:@hybrid:threshold=1k#scan:@host";
        let values = ["rules", "watchdog", "report", "transports"].map(|name| value(&info, name).0);
        assert_eq!(values, [rules, "1m 30s", "report.json", "shm,tcp,host"]);
    }
}

#[test]
fn variables_come_before_the_rule_file_then_the_users_file_then_the_sites() {
    let user = User::new();
    user.write(
        "site.toml",
        "version = 1\nrules = 'scan:@host'\nwatchdog = 1\nhost_id = 'site'\nreproducible = true",
    );
    user.write(
        ".config/tiercoll/config.toml",
        "version = 1\nrules = 'bcast:@host'\nwatchdog = 2\nhost_id = 'user'\nrules_file = 'tuned.toml'",
    );
    user.write(
        ".config/tiercoll/tuned.toml",
        "version = 1\nrules = [\n'gather:@host',\n'reduce:@host']\nwatchdog = 3\nreport_times = ''",
    );
    let variables = [("RULES", "\"barrier:@host\"")];
    let sources = [
        "barrier",
        "TIERCOLL_RULES",
        "gather",
        "tuned.toml:3",
        "reduce",
        "tuned.toml:4",
        "bcast",
        "config.toml:2",
    ];
    assert_has(
        &user.run(&variables, "rules show").output(),
        &[&sources[..], &["scan", "site.toml:2", "built-in"]].concat(),
    );
    let info = user.run(&[], "info --json").json();
    assert_eq!(["watchdog", "host_id", "reproducible"].map(|name| value(&info, name).0), ["3s", "user", "1"]);
    let info = user.run(&[("WATCHDOG", "4 s")], "info --json").json();
    assert_eq!(value(&info, "watchdog"), ("4s".into(), "TIERCOLL_WATCHDOG".into()));
}

#[test]
fn a_bad_variable_stops_the_start_with_one_message() {
    for (name, text, advice) in [
        (
            "RULES",
            "allreduce:4k-inf:@rnig",
            "did you mean `ring`?\n    allreduce:4k-inf:@rnig\n                      ^^^^\n",
        ),
        ("REPRODUCIBLE", "ture", "did you mean `true`?"),
        ("REPRODUCIBLE", "-1", "choose from"),
        ("REPORT", "report", "ends in .json"),
        ("WATCHDOG", "soon", "not a time"),
        ("LOG", "tiercoll=debgu", "did you mean `debug`?"),
    ] {
        assert_has(
            &User::new().run(&[(name, text)], "bench -n 4").complaint(),
            &[&format!("TIERCOLL_{name}: "), advice],
        );
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let user = User::new();
    for (text, message) in [
        ("rules = []", "must start with `version = 1`"),
        ("version = 2\nnovelty = 1", "bad.toml:1: this release of tiercoll reads files of version 1"),
        (
            "version = 1\n\nwatchdgo = 1",
            "bad.toml:3: no setting is called `watchdgo`; did you mean `watchdog`?",
        ),
        (
            "version = 1\nrules = [\n'bcast:@flat',\n'bcast:@falt']",
            "bad.toml:4: no algorithm is called `falt`",
        ),
        ("version = 1\nrules = bcast:@flat", "bad.toml:2: not valid TOML"),
        ("version = 1\n[[rules]]\nalgorithm = 'flat'", "rules are a list"),
        ("version = 1\nreport = 1\nREPORT = 0", "set twice"),
        ("version = 1\nrules_file = 'bad.toml'", "cannot name another"),
        (&format!("version = 1\nrules = {}", "[".repeat(100_000)), "not valid TOML"),
        (&" ".repeat(2 << 20), "larger than 1 MiB"),
    ] {
        user.write("bad.toml", text);
        assert_has(&user.run(&[("RULES_FILE", "bad.toml")], "info").complaint(), &[message]);
    }
    assert_has(&user.run(&[("RULES_FILE", "absent.toml")], "info").complaint(), &["cannot read absent.toml"]);
}

#[test]
fn a_damaged_file_is_read_or_refused_without_a_panic() {
    let (user, mut random, mut read) = (User::new(), fastrand::Rng::with_seed(1), 0);
    let pieces = ["\"", "'", "[", "]", "\n", "\r", "=", ".", "é", "#", "{", "\\", "\u{1b}", ""];
    for _ in 0..1500 {
        let (mut text, at) = (VERSION_1.to_string(), random.usize(..=VERSION_1.len()));
        text.replace_range(
            at..(at + random.usize(..8).pow(3)).min(text.len()),
            random.choice(pieces).unwrap(),
        );
        user.write("damaged.toml", text);
        match tiercoll::settings::read_file(&mut Default::default(), &user.home().join("damaged.toml")) {
            Ok(()) => read += 1,
            Err(why) => assert!(why.contains("damaged.toml") && !why.contains('\u{1b}'), "{why}"),
        }
    }
    assert!((50..1450).contains(&read), "{read} were read");
}

#[test]
fn an_unknown_variable_gets_one_warning_a_job() {
    let said = User::new().run(&[("RULE", "bcast:@host")], "bench barrier -n 3 --time 0");
    assert!(said.success);
    assert_eq!(
        said.errors,
        "tiercoll: TIERCOLL_RULE is not a setting, and is ignored; did you mean TIERCOLL_RULES?\n"
    );
}

#[test]
fn the_log_is_filtered_and_names_the_rank() {
    let log = |filter| User::new().run(&[("LOG", filter)], "bench barrier -n 2 --time 0").errors;
    assert_has(&log("warn,tiercoll::team=debug"), &["rank 1 DEBUG", "joined a team"]);
    assert_eq!(log("warn,tiercoll::shm=debug"), "");
}
