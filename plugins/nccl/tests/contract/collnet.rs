//! Collectives.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use half::{bf16, f16};
use tiercoll::Settings;
use tiercoll::offload::{Key, Quotas, Server};
use tiercoll::transport::Transport;
use tiercoll_nccl::abi::{CUDA, Code, HOST, REQUESTS};

use crate::host::{LOG, Outcome, Plugin, VERSIONS, logged};
use crate::job::{Rank, TRANSPORT, job, pattern, poll};

const I32: c_int = 2;

fn join(rank: &Rank, version: u32) -> (Plugin, Outcome<usize>) {
    let mut plugin = Plugin::started(version);
    plugin.init_collnet().unwrap();
    let comm = plugin.join(rank.rank, |handle| rank.share(handle));
    (plugin, comm)
}

fn finish(plugin: &Plugin, request: Outcome<Option<usize>>) -> Outcome<usize> {
    let request = request?.expect("it was declined");
    poll(|| plugin.test_collnet(request))
}

/// A small whole number as each of NCCL's types, by their numbers.
fn encode(kind: c_int, value: u8) -> Vec<u8> {
    match kind {
        6 => f16::from(value).to_ne_bytes().into(),
        7 => f32::from(value).to_ne_bytes().into(),
        8 => f64::from(value).to_ne_bytes().into(),
        9 => bf16::from(value).to_ne_bytes().into(),
        _ => u64::from(value).to_le_bytes()[..[1, 4, 8][kind as usize / 2]].into(),
    }
}

/// What `rank` has at `index`, from 1 to 3.
fn value(rank: usize, index: usize) -> u8 {
    (1 + (index * index / 3 + rank * (index % 5)) % 3) as u8
}

fn vector(kind: c_int, range: std::ops::Range<usize>, value: impl Fn(usize) -> u8) -> Vec<u8> {
    range.flat_map(|index| encode(kind, value(index))).collect()
}

fn allreduces(rank: &Rank, plugin: &Plugin, comm: usize) {
    let ops: [fn(u8, u8) -> u8; 4] = [|a, b| a + b, |a, b| a * b, u8::max, u8::min];
    let all = (0..10).flat_map(|kind| (0..4).map(move |op| (kind, op, 1 + 7 * kind as usize)));
    for (kind, op, count) in all.chain([(I32, 0, 0), (7, 0, 30_011)]) {
        assert!(plugin.supports(kind, op));
        let mut from = vector(kind, 0..count, |index| value(rank.rank, index));
        let mut to = vec![0; from.len()];
        let buffers = [from.as_mut_ptr(), if op == 1 { from.as_mut_ptr() } else { to.as_mut_ptr() }]
            .map(|it| it as usize);
        assert_eq!(finish(plugin, plugin.allreduce(comm, buffers, count, kind, op)), Ok(to.len()));
        let result = |index| (0..rank.ranks).map(|rank| value(rank, index)).reduce(ops[op as usize]).unwrap();
        assert!(
            if op == 1 { from } else { to } == vector(kind, 0..count, result),
            "type {kind}, operation {op}"
        );
    }
}

/// Windows of a vector of 3 blocks of 100 words: whole, within a block, across blocks, and empty.
fn windows(rank: &Rank, plugin: &Plugin, comm: usize) {
    for (start, end) in [(0, 300), (110, 150), (100, 200), (50, 299), (99, 101), (7, 7)] {
        let own = start.max(100 * rank.rank).min(end)..end.min(100 * rank.rank + 100).max(start);
        for (pieces, in_place) in [(1, false), (1, true), (2, false)] {
            let parts = |window: &mut Vec<u8>| {
                let (at, len) = (window.as_mut_ptr() as usize, window.len());
                if pieces == 1 { vec![(at, len)] } else { vec![(at, len / 3), (at + len / 3, len - len / 3)] }
            };
            let (all, place) = (pattern(1200, start as u64), 4 * (own.start - start)..4 * (own.end - start));
            let (mut window, mut mine) =
                (vec![0xee; 4 * (end - start)], all[4 * own.start..4 * own.end].to_vec());
            let mut address = |window: &mut Vec<u8>| if in_place { window[place.clone()].as_mut_ptr() } else { mine.as_mut_ptr() } as usize;
            if in_place {
                window[place.clone()].copy_from_slice(&all[4 * own.start..4 * own.end]);
            }
            finish(
                plugin,
                plugin.window(comm, address(&mut window), &parts(&mut window), [400, 4 * start], None),
            )
            .unwrap();
            assert!(window == all[4 * start..4 * end], "allgather of {start}..{end}");

            let mut window = vector(I32, start..end, |index| value(rank.rank, index));
            finish(
                plugin,
                plugin.window(comm, address(&mut window), &parts(&mut window), [400, 4 * start], Some(I32)),
            )
            .unwrap();
            let sums = vector(I32, own.clone(), |index| (0..rank.ranks).map(|rank| value(rank, index)).sum());
            assert!(
                if in_place { &window[place] } else { &mine } == sums,
                "reduce-scatter of {start}..{end}"
            );
        }
    }
}

#[test]
fn every_version_reduces_gathers_and_scatters() {
    job(3, &[], |rank| {
        for version in VERSIONS {
            let (plugin, comm) = join(rank, version);
            allreduces(rank, &plugin, comm.unwrap());
            (version >= 8).then(|| windows(rank, &plugin, comm.unwrap()));
            plugin.close_collnet(comm.unwrap());
        }
        assert!(logged("collnet ran") && logged(&format!("over {TRANSPORT}")), "{LOG:?}");
    });
}

#[test]
fn requests_queue_up_to_a_limit_and_testing_one_advances_all() {
    job(2, &[], |rank| {
        let (plugin, comm) = join(rank, 12);
        let mut words: Vec<i32> = (0..=REQUESTS as i32).collect();
        let start = |word: &mut i32| {
            plugin.allreduce(comm.unwrap(), [&raw mut *word as usize; 2], 1, I32, 0).unwrap()
        };
        let requests: Vec<_> = words.iter_mut().map_while(start).collect();
        assert_eq!(requests.len(), REQUESTS);
        requests.into_iter().rev().for_each(|request| assert_eq!(finish(&plugin, Ok(Some(request))), Ok(4)));
        assert!((0..REQUESTS).all(|index| words[index] == 2 * index as i32));
        plugin.close_collnet(comm.unwrap());
    });
}

#[test]
fn what_it_cannot_do_is_refused_without_harm_to_the_comm() {
    job(2, &[], |rank| {
        let ((plugin, comm), mut word) = (join(rank, 12), 1i32);
        let (comm, at) = (comm.unwrap(), &raw mut word as usize);
        assert!(!plugin.supports(7, 4) && !plugin.supports(10, 0) && !plugin.supports(-1, 0));
        assert_eq!([HOST, CUDA].map(|kind| plugin.touch(comm, &[0], kind)), [Ok(()), Err(Code::ARGUMENT)]);
        assert_eq!(plugin.allreduce(comm, [at; 2], 1, 7, 4), Err(Code::ARGUMENT));
        assert_eq!(plugin.allreduce(comm, [at; 2], usize::MAX, I32, 0), Err(Code::ARGUMENT));
        assert_eq!(plugin.window(comm, at, &[(at, 4)], [4, 8], None), Err(Code::ARGUMENT));
        assert_eq!(plugin.window(comm, at, &[(at, 4)], [4, 2], Some(I32)), Err(Code::ARGUMENT));
        assert_eq!((finish(&plugin, plugin.allreduce(comm, [at; 2], 1, I32, 0)), word), (Ok(4), 2));
        plugin.close_collnet(comm);
    });
}

#[test]
fn a_comm_that_is_closed_in_mid_call_fails_its_peers_instead_of_leaving_them_waiting() {
    job(3, &[], |rank| {
        let ((plugin, comm), mut word) = (join(rank, 12), 1i32);
        let request =
            (rank.rank < 2).then(|| plugin.allreduce(comm.unwrap(), [&raw mut word as usize; 2], 1, I32, 0));
        if rank.rank == 1 {
            assert_eq!(finish(&plugin, request.unwrap()), Err(Code::REMOTE));
        }
        (rank.rank > 0).then(|| rank.meet());
        plugin.close_collnet(comm.unwrap());
        (rank.rank == 0).then(|| rank.meet());
    });
}

#[test]
fn memory_that_is_deregistered_in_mid_call_is_not_touched_again() {
    job(2, &[], |rank| {
        let ((plugin, comm), mut words) = (join(rank, 12), vec![1i32; 1000]);
        let (comm, at) = (comm.unwrap(), words.as_mut_ptr() as usize);
        (rank.rank == 1).then(|| rank.meet());
        let request = plugin.allreduce(comm, [at; 2], 1000, I32, 0);
        if rank.rank == 0 {
            plugin.touch(comm, &[0], HOST).unwrap();
            rank.meet();
        }
        // What rank 0 sent before it gave up may be all that rank 1 needs.
        let outcome = finish(&plugin, request);
        assert!(rank.rank == 1 || outcome == Err(Code::REMOTE) && words == [1; 1000]);
        rank.meet();
        plugin.close_collnet(comm);
    });
}

/// Checks which collectives the tables have under `variable`.
fn leaves(variable: &str, entries: [bool; 2]) {
    job(1, &[(variable, "1"), ("NCCL_SHARP_V3_DATATYPES", "0")], |_| {
        for version in [11, 12] {
            let mut plugin = Plugin::started(version);
            assert_eq!((plugin.init_collnet(), plugin.has_windows()), (Ok(()), entries));
            assert_eq!([0, 1, I32, 9].map(|kind| plugin.supports(kind, 0)), [false, false, true, false]);
        }
        assert!(Plugin::started(8).init_collnet().is_err() && logged("before 2.28"));
    });
}

#[test]
fn allgather_can_be_left_to_nccl() {
    leaves("NCCL_SHARP_DISABLE_ALLGATHER", [false, true]);
}

#[test]
fn reduce_scatter_can_be_left_to_nccl() {
    leaves("NCCL_SHARP_DISABLE_REDUCE_SCATTER", [true, false]);
}

#[test]
fn a_group_below_the_threshold_is_declined_on_all_ranks() {
    job(2, &[("NCCL_SHARP_GROUP_SIZE_THRESH", "3")], |rank| assert_eq!(join(rank, 12).1, Err(Code::USAGE)));
}

#[test]
fn sharp_disable_declines_the_group() {
    job(2, &[("NCCL_SHARP_DISABLE", "1")], |rank| assert_eq!(join(rank, 6).1, Err(Code::USAGE)));
}

#[test]
fn aggregation_trees_carry_every_collective_when_there_are_some() {
    let (key, stop) = (tempfile::NamedTempFile::new().unwrap(), Arc::new(AtomicBool::new(false)));
    std::fs::write(&key, format!("{:x}\n", fastrand::u128(..))).unwrap();
    let settings = Settings { sharp_key_file: Some(key.path().into()), ..Settings::default() };
    let quotas = Quotas { groups: 8, operations: 64, job_memory: 64 << 20, memory: 64 << 20 };
    let ((tell, told), stopped) = (std::sync::mpsc::channel(), stop.clone());
    // The ranks run this test too, and use the first process's node.
    std::thread::spawn(move || {
        let (socket, key) = (([127, 0, 0, 1], 0).into(), Key::read(&settings).unwrap());
        let server = Server::new(&settings, Transport::Tcp, socket, key, quotas).unwrap();
        tell.send(server.socket().to_string()).unwrap();
        server.serve(&stopped);
    });
    let variables = [
        ("TIERCOLL_SHARP", &*told.recv().unwrap()),
        ("TIERCOLL_SHARP_KEY_FILE", key.path().to_str().unwrap()),
        ("TIERCOLL_RULES", "@sharp"),
    ];
    job(3, &variables, |rank| {
        let (plugin, comm) = join(rank, 12);
        allreduces(rank, &plugin, comm.unwrap());
        windows(rank, &plugin, comm.unwrap());
        plugin.close_collnet(comm.unwrap());
        let log = LOG.lock().unwrap();
        let ran: Vec<_> = log.iter().filter(|(_, line)| line.contains("collnet ran")).collect();
        assert!(ran.len() == 5 && ran.iter().all(|(_, line)| line.contains("by sharp")), "{log:?}");
    });
    stop.store(true, Relaxed);
}
