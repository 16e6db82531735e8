//! The examples, as `cargo test` has built them, on four processes and two virtual nodes.

use std::process::{Command, Stdio};

use tiercoll::UniqueId;

use crate::loopback;

#[test]
fn each_prints_its_results() {
    for (name, expected) in [
        ("allreduce", "rank 0 of 4: the sum is 10"),
        ("collectives", "highest 7.5 on rank 3, gathered [1, 2, 2, 3, 3, 3], joined 1234"),
        ("requests", "sum 6, least 0, most 3, power 256"),
        ("signals", "rank 0 received 4, and the sum is 10"),
        ("teams", "row 1, column 2 down to rank 2, nodes 2"),
    ] {
        let program = std::env::current_exe().unwrap().with_file_name("../examples").join(name);
        let id = UniqueId::with(&loopback()).unwrap().to_string();
        let ranks = [("0", "a"), ("1", "b"), ("2", "b"), ("3", "a")].map(|(rank, node)| {
            Command::new(&program)
                .envs([("TIERCOLL_UNIQUE_ID", &*id), ("TIERCOLL_RANK", rank), ("TIERCOLL_RANKS", "4")])
                .envs([("TIERCOLL_HOST_ID", node), ("TIERCOLL_TCP_INTERFACES", "lo")])
                .stdout(Stdio::piped())
                .spawn()
                .expect("`cargo build --examples` builds it")
        });
        let outputs = ranks.map(|rank| rank.wait_with_output().unwrap());
        assert!(outputs.iter().all(|output| output.status.success()), "{name} failed");
        assert_eq!(String::from_utf8_lossy(&outputs[0].stdout).trim_end(), expected);
    }
}
