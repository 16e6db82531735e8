use crate::{User, assert_has};

const LARGE: &str = "explain allreduce --bytes 1MiB --nodes 16 --ranks-per-node 64";

#[test]
fn explain_shows_each_level_with_its_rule_and_source() {
    let user = User::new();
    let levels = [
        "└─ network, 16 nodes, between 4 leaders",
        "from  built-in, line",
        "modelled",
        "└─ node, 64 ranks each",
    ];
    assert_has(&user.run(&[], LARGE).output(), &levels);

    user.write("rules.toml", "version = 1\nrules = 'level=node:1m-inf:@flat'");
    let settings = [("RULES", "allreduce:@slices#allreduce:@ring"), ("RULES_FILE", "rules.toml")];
    let network = ["between 1 leader of each: @ring", "from  TIERCOLL_RULES", "└─ switch, 4 nodes each"];
    let node = [
        "└─ node, 64 ranks each: @flat",
        "from  rules.toml:2",
        "Passed over: allreduce:@slices",
        "across nodes",
    ];
    assert_has(
        &user.run(&settings, &format!("{LARGE} --nodes-per-switch 4")).output(),
        &[&network[..], &node].concat(),
    );
    let in_order = user.run(&settings, &format!("{LARGE} --non-commutative")).output();
    assert_has(&in_order, &["Passed over: allreduce:@ring", "rank order"]);
    assert_has(&user.run(&[("RULES", "@sharp")], LARGE).output(), &["needs the trees of TIERCOLL_SHARP"]);
    assert_has(
        &user.run(&[("RULES", "bcast:@host")], "explain bcast").output(),
        &["@host", "TIERCOLL_RULES"],
    );
}

#[test]
fn check_finds_the_rules_that_never_decide_a_call() {
    let check = |rules| User::new().run(&[("RULES", rules)], "rules check");
    for (rules, finding) in [
        ("bcast:@flat#bcast:0-4k:@tree", "bcast:0-4k:@tree is shadowed"),
        (
            "bcast:0-1k:@flat#bcast:1025-inf:@host#bcast:[4-8]:nodes=1:@tree",
            "\n    bcast:1025-inf:@host  (TIERCOLL_RULES)",
        ),
        ("reduce:[1-8]:@host#reduce:ppn=9-inf:@host#reduce:type=f32:@tree", "is shadowed"),
        ("level=node:@flat#bcast:level=node:@tree", "is shadowed"),
        ("allreduce:nodes=1:@ring", "never applies"),
        ("bcast:[4]:nodes=8:@host", "never applies"),
        ("barrier:4k-inf:@flat", "never applies"),
        ("cuda:@host#bcast:cuda:@flat", "is shadowed"),
        ("@sharp#allreduce:@sharp", "is shadowed"),
    ] {
        let said = check(rules);
        assert!(!said.success, "{rules}");
        assert_has(&said.out, &[finding, "1 can never decide"]);
    }
    for rules in [
        "bcast:0-1k:@flat#bcast:1026-inf:@host#bcast:@tree",
        "@host#cuda:@flat",
        "allreduce:@sharp#allreduce:@double_tree",
        "allreduce:@ring#allreduce:@flat",
        "allreduce:@tree#allreduce:@flat",
        "reduce:type=f32:@flat#reduce:op=sum:@tree",
        "bcast:nodes=1:@host#bcast:level=node:@tree",
        "bcast:[1000]:nodes=7:@knomial",
    ] {
        assert_has(&check(rules).output(), &["each can decide"]);
    }
}

#[test]
fn the_built_in_rules_have_no_simulated_cliff_at_64_ranks() {
    const SIZED: &str =
        "bcast,reduce,allreduce,gather,scatter,allgather,allgatherv,alltoall,reduce_scatter_block,scan";
    let simulate = |rules, collectives, nodes: usize| {
        let machine = format!("--nodes {nodes} --ranks-per-node {}", 64 / nodes);
        let arguments = format!("simulate {collectives} --bytes 8,128,2k,33k --cliffs {machine}");
        User::new().run(&[("RULES", rules)], &arguments).output()
    };
    for nodes in [1, 8, 64] {
        let table = simulate("", SIZED, nodes);
        assert_eq!(table.matches("No cliff").count(), 10, "{table}");
    }
    assert_has(&simulate("0-100:@left_fold", "allreduce", 64), &["Cliff in allreduce: 96 B takes"]);
}
