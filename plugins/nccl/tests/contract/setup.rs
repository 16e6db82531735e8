//! Loading, devices, variables and connections.

use std::collections::BTreeSet;

use tiercoll_nccl::abi::{Code, LONGEST};

use crate::host::{LOG, Plugin, VERSIONS, logged};
use crate::job::{End, RDMA, TRANSPORT, job, poll};

fn entries(folder: &str) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

#[test]
fn both_tables_of_every_version_describe_the_same_devices() {
    job(1, &[], |_| {
        for version in VERSIONS {
            let mut plugin = Plugin::started(version);
            plugin.init_collnet().unwrap();
            let ([count, others], mut names) = (plugin.devices(), BTreeSet::new());
            assert_eq!([count, others], [if RDMA { 2 } else { 1 }; 2]);
            for index in 0..count {
                let (net, collnet) =
                    (plugin.describe(index).unwrap(), plugin.describe_collnet(index).unwrap());
                assert!(net.name == collnet.name && names.insert(net.name));
                assert!(net.speed > 0 && (net.pointers, collnet.pointers) == (1, 1));
                assert_eq!(
                    (net.receives, net.longest, collnet.longest),
                    (if version == 4 { 1 } else { 8 }, LONGEST, LONGEST)
                );
            }
            assert_eq!(plugin.describe(count), Err(Code::ARGUMENT));
            assert_eq!(plugin.listen(-1).err(), Some(Code::ARGUMENT));
            plugin.finalize();
        }
        assert!(logged(&format!("/{TRANSPORT}")));
    });
}

#[test]
fn one_thread_connects_all_ranks_and_itself_by_polling() {
    job(3, &[], |rank| {
        for version in VERSIONS {
            let plugin = Plugin::started(version);
            let (listeners, mut handles): (Vec<_>, Vec<_>) = (0..rank.ranks)
                .map(|caller| {
                    let (listener, handle) = plugin.listen(0).unwrap();
                    assert!(version == 4 || plugin.accept(listener) == Ok(None));
                    (listener, Some(rank.share(handle)).filter(|_| caller == rank.rank))
                })
                .unzip();
            let mut handles = handles[rank.rank].take().unwrap();
            // Version 4 blocks, and all its ranks connect before any accepts.
            let mut comms = vec![None; 2 * rank.ranks];
            while comms.contains(&None) {
                for (index, comm) in comms.iter_mut().enumerate().filter(|(_, comm)| comm.is_none()) {
                    *comm = match index.checked_sub(rank.ranks) {
                        None => plugin.connect(0, &mut handles[index]).unwrap(),
                        Some(caller) => plugin.accept(listeners[caller]).unwrap(),
                    };
                    assert!(version > 4 || comm.is_some());
                }
            }
            listeners.into_iter().for_each(|listener| plugin.close_listen(listener));
            let mut ends: Vec<_> = comms
                .iter()
                .enumerate()
                .map(|(index, comm)| End::new(&plugin, comm.unwrap(), index < rank.ranks, 1))
                .collect();
            ends.iter_mut().for_each(|end| end.bytes[0] = if end.sends { rank.rank as u8 } else { 9 });
            let requests: Vec<_> = ends.iter_mut().map(|end| end.start(0, 1)).collect();
            let mut done = vec![false; requests.len()];
            while done.contains(&false) {
                done.iter_mut()
                    .zip(&requests)
                    .for_each(|(done, &request)| *done = *done || plugin.test(request, None).unwrap());
            }
            assert_eq!(ends[rank.ranks..].iter().map(|end| end.bytes[0]).collect::<Vec<_>>(), [0, 1, 2]);
            rank.meet();
        }
    });
}

#[test]
fn a_handle_has_64_bytes_and_serves_all_versions() {
    job(2, &[], |rank| {
        let plugin = Plugin::started([12, 4][rank.rank]);
        let (listener, handle) = plugin.listen(0).unwrap();
        assert_eq!(handle[64..], [0xee; 64]);
        plugin.close_listen(listener);
        rank.pair(&plugin, 100).pass(100, 100, 1);
        rank.meet();
    });
}

#[test]
fn a_foreign_handle_or_one_whose_listener_has_gone_is_an_error() {
    job(1, &[], |_| {
        let plugin = Plugin::started(12);
        assert_eq!(plugin.connect(0, &mut [7; 128]), Err(Code::USAGE));
        let (listener, mut handle) = plugin.listen(0).unwrap();
        plugin.close_listen(listener);
        assert_eq!(poll(|| plugin.connect(0, &mut handle)), Err(Code::REMOTE));
        assert!(logged("does not use this version") && logged("cannot be reached"));
    });
}

#[test]
fn unloading_leaves_no_thread_or_descriptor_and_the_names_stay() {
    job(2, &[], |rank| {
        let (before, mut names) = (["/proc/self/task", "/proc/self/fd"].map(entries), Vec::new());
        for version in VERSIONS {
            let plugin = Plugin::started(version);
            names.push(plugin.describe(0).unwrap().name);
            rank.pair(&plugin, 100).pass(100, 100, 1);
            plugin.finalize();
            // A thread that has been joined may be listed a moment longer.
            poll(|| Ok((["/proc/self/task", "/proc/self/fd"].map(entries) == before).then_some(()))).unwrap();
        }
        assert!(names.iter().all(|&name| name == if RDMA { c"rxe0" } else { c"lo" }));
    });
}

/// Checks that the plugin declines under a variable, with these words as a warning or else only as information.
fn declines(variable: (&str, &str), words: &str, warns: bool) {
    job(1, &[variable], |_| {
        for version in VERSIONS {
            let mut plugin = Plugin::open(version);
            assert!(plugin.init(-1).is_err() && plugin.init_collnet().is_err());
            plugin.finalize();
        }
        assert!(logged(words), "{LOG:?}");
        assert_eq!(LOG.lock().unwrap().iter().any(|line| line.0 == 2), warns);
    });
}

#[test]
fn a_failed_start_names_its_cause_as_plain_text_and_may_be_finalized() {
    declines(("NCCL_SOCKET_IFNAME", "%s%n"), "matches NCCL_SOCKET_IFNAME=%s%n", true);
}

#[test]
fn a_variable_that_is_no_number_is_refused() {
    declines(("NCCL_IB_DISABLE", "yes"), "NCCL_IB_DISABLE: `yes` is not a number", true);
}

#[test]
fn the_switch_of_the_mellanox_plugin_turns_this_one_off() {
    declines(("NCCL_IBEXT_DISABLE", "1"), "NCCL_IBEXT_DISABLE", false);
}

#[test]
fn the_address_of_the_root_chooses_the_interface() {
    job(1, &[("NCCL_SOCKET_IFNAME", ""), ("NCCL_COMM_ID", "127.0.0.2:9"), ("NCCL_IB_DISABLE", "1")], |_| {
        // InfiniBand interfaces come first, as in NCCL.
        let name = Plugin::started(12).describe(0).unwrap().name;
        assert!(name == c"lo" || name.to_bytes().starts_with(b"ib"), "{name:?}");
    });
}

#[test]
fn several_sockets_or_queue_pairs_carry_a_comm() {
    let variables = [
        ("NCCL_SOCKET_NTHREADS", "3"),
        ("NCCL_NSOCKS_PERTHREAD", "2"),
        ("NCCL_IB_QPS_PER_CONNECTION", "6"),
        ("NCCL_SOCKET_SNDBUF", "200000"),
        ("NCCL_SOCKET_RCVBUF", "-1"),
    ];
    job(2, &variables, |rank| {
        let plugin = Plugin::started(12);
        let mut end = rank.pair(&plugin, 1 << 20);
        (0..12).for_each(|seed| end.pass(1 << 20, 1 << 20, seed));
        rank.meet();
        drop(end);
        assert!(rank.rank == 1 || logged(&format!("over {TRANSPORT} on 6 connections")), "{LOG:?}");
    });
}
