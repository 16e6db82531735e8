//! What only RDMA has. Soft-RoCE reaches no GPU, so main memory plays its part.

use std::process::Command;

use tiercoll_nccl::abi::{CUDA, Code, HOST};

use crate::host::{LOG, Plugin, VERSIONS, logged};
use crate::job::job;

/// Makes it seem to this process, in a mount namespace of its own, that NVIDIA's peer memory module is loaded.
fn pretend_peer_memory() {
    // SAFETY: it only gives this thread its own view of the mounts.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
    let script = "mount --make-rprivate / && mount -t tmpfs modules /sys/module && mkdir /sys/module/nvidia_peermem \
                  && touch /sys/module/nvidia_peermem/version";
    assert!(Command::new("/bin/sh").args(["-c", script]).status().unwrap().success());
}

#[test]
fn gpu_memory_is_never_touched_by_the_processor_and_is_flushed() {
    job(2, &[], |rank| {
        pretend_peer_memory();
        for version in VERSIONS {
            let mut plugin = Plugin::started(version);
            assert_eq!(plugin.describe(0).unwrap().pointers, HOST | CUDA);
            assert!(plugin.init_collnet().is_err(), "it would turn GPUDirect off");
            let mut end = rank.pair(&plugin, 100_000);
            plugin.deregister(end.comm, end.region);
            end.region = plugin.register(end.comm, &end.bytes, CUDA).unwrap();
            for len in [0, 8, 100_000] {
                end.pass(len, len, 1);
                let flush =
                    plugin.flush(end.comm, end.bytes.as_ptr() as usize, len as i32, end.region).unwrap();
                assert_eq!(flush.map(|request| end.finish(request).unwrap()), (len > 0).then(Vec::new));
            }
            assert!(version == 4 || plugin.register_dmabuf(end.comm, &end.bytes, 0) == Err(Code::SYSTEM));
            rank.meet();
        }
        let log = LOG.lock().unwrap();
        let closed = log
            .iter()
            .filter(|(_, line)| line.contains("2 flushes over verbs") && line.ends_with("staged 0 bytes"));
        assert_eq!(closed.count(), VERSIONS.len(), "{log:?}");
    });
}

#[test]
fn asking_for_collnet_turns_gpudirect_off() {
    job(1, &[("NCCL_COLLNET_ENABLE", "1")], |_| {
        pretend_peer_memory();
        let mut plugin = Plugin::started(12);
        assert_eq!((plugin.describe(0).unwrap().pointers, plugin.init_collnet()), (HOST, Ok(())));
    });
}

#[test]
fn the_variables_choose_the_port_and_the_path() {
    let variables = [
        ("NCCL_IB_HCA", "^rxe0"),
        ("NCCL_IB_ADDR_RANGE", "10.78.0.0/24"),
        ("NCCL_IB_PKEY", "0"),
        ("NCCL_IB_SL", "1"),
        ("NCCL_IB_IS_GLOBAL", "1"),
        ("NCCL_IB_SPLIT_DATA_ON_QPS", "0"),
        ("NCCL_IB_TIMEOUT", "0x14"),
        ("NCCL_IB_PCI_RELAXED_ORDERING", "0"),
    ];
    job(2, &variables, |rank| {
        let mut plugin = Plugin::open(11);
        plugin.init(8).unwrap();
        assert_eq!((plugin.devices(), plugin.describe(0).unwrap().name), ([1; 2], c"rxe1"));
        rank.pair(&plugin, 5000).pass(5000, 5000, 1);
        assert!(logged("over verbs"));
    });
}

#[test]
fn a_gid_that_the_port_lacks_is_refused() {
    job(1, &[("NCCL_IB_GID_INDEX", "9")], |_| {
        assert!(Plugin::open(12).init(-1).is_err() && logged("has no such GID"))
    });
}

#[test]
fn ports_that_cannot_be_driven_are_not_replaced_with_tcp() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libibverbs.so.1"), "not a library").unwrap();
    job(1, &[("LD_LIBRARY_PATH", folder.path().to_str().unwrap())], |_| {
        assert_eq!(Plugin::open(12).init(-1), Err(Code::SYSTEM));
        assert!(
            matches!(&LOG.lock().unwrap()[..], [(2, line)] if line.contains("would replace RDMA with TCP"))
        );
    });
}

#[test]
fn tcp_is_used_beside_rdma_ports_when_it_is_asked_for() {
    job(2, &[("NCCL_IB_DISABLE", "1")], |rank| {
        rank.pair(&Plugin::started(12), 8).pass(8, 8, 1);
        assert!(logged("over tcp"));
    });
}
