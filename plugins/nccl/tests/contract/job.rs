//! Runs a test's ranks as processes: each is this program again, running only that test.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::host::{Handle, LOG, Outcome, Plugin};

pub const RDMA: bool = cfg!(feature = "rdma-tests");
pub const TRANSPORT: &str = if RDMA { "verbs" } else { "tcp" };

pub struct Rank {
    pub rank: usize,
    pub ranks: usize,
    folder: PathBuf,
    round: Cell<usize>,
}

/// Runs `each` in `ranks` processes, which must all succeed. A test may have one job.
pub fn job(ranks: usize, variables: &[(&str, &str)], each: impl FnOnce(&Rank)) {
    if let (Ok(rank), Some(folder)) = (std::env::var("JOB_RANK"), std::env::var_os("JOB_FOLDER")) {
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_secs(if RDMA { 280 } else { 60 }));
            std::process::abort()
        });
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            usual(panic);
            eprintln!("the plugin's log: {:#?}", LOG.try_lock());
        }));
        return each(&Rank { rank: rank.parse().unwrap(), ranks, folder: folder.into(), round: 0.into() });
    }
    let folder = tempfile::tempdir().unwrap();
    let start = |rank: usize| {
        Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
            .env_clear()
            .envs([
                ("JOB_RANK", &*rank.to_string()),
                ("NCCL_HOSTID", &rank.to_string()),
                ("NCCL_SOCKET_IFNAME", "=lo"),
            ])
            .env("JOB_FOLDER", folder.path())
            .env("TMPDIR", folder.path())
            .env("NCCL_IB_DISABLE", if RDMA { "0" } else { "1" })
            .envs(variables.iter().copied())
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut children: Vec<_> = (0..ranks).map(start).collect();
    // The first to fail ends the others, which may be waiting for it.
    let mut failed = false;
    while !children.is_empty() {
        std::thread::sleep(Duration::from_millis(10));
        children.retain_mut(|child| {
            let _ = failed.then(|| child.kill());
            child.try_wait().unwrap().inspect(|status| failed |= !status.success()).is_none()
        });
    }
    assert!(!failed, "a rank failed");
}

/// Calls until there is an answer.
pub fn poll<T>(mut call: impl FnMut() -> Outcome<Option<T>>) -> Outcome<T> {
    loop {
        match call()? {
            Some(answer) => return Ok(answer),
            None => std::thread::yield_now(),
        }
    }
}

impl Rank {
    /// Every rank's handle.
    pub fn share(&self, mine: Handle) -> Vec<Handle> {
        let round = self.round.replace(self.round.get() + 1);
        let file = |rank: usize| self.folder.join(format!("{round}-{rank}"));
        std::fs::write(file(self.rank), mine).unwrap();
        let read = |rank| loop {
            match std::fs::read(file(rank)).ok().and_then(|bytes| bytes.try_into().ok()) {
                Some(handle) => return handle,
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        (0..self.ranks).map(read).collect()
    }

    pub fn meet(&self) {
        self.share([0; 128]);
    }

    /// This rank's end of a comm from rank 0 to rank 1, with `len` registered bytes of 0xee.
    pub fn pair<'a>(&self, plugin: &'a Plugin, len: usize) -> End<'a> {
        let (listener, handle) = plugin.listen(0).unwrap();
        let (mut handles, sends) = (self.share(handle), self.rank == 0);
        let comm = poll(|| if sends { plugin.connect(0, &mut handles[1]) } else { plugin.accept(listener) })
            .unwrap();
        plugin.close_listen(listener);
        self.meet();
        End::new(plugin, comm, sends, len)
    }
}

/// A comm and its memory.
pub struct End<'a> {
    pub plugin: &'a Plugin,
    pub comm: usize,
    pub sends: bool,
    pub bytes: Vec<u8>,
    pub region: usize,
}

impl<'a> End<'a> {
    pub fn new(plugin: &'a Plugin, comm: usize, sends: bool, len: usize) -> Self {
        let bytes = vec![0xee; len];
        Self { region: plugin.register(comm, &bytes, 1).unwrap(), plugin, comm, sends, bytes }
    }

    /// Sends or receives buffers, each given by its offset, its length and its tag.
    pub fn offer(&mut self, buffers: &[(usize, usize, i32)]) -> Outcome<Option<usize>> {
        let base = self.bytes.as_mut_ptr() as usize;
        let buffers: Vec<_> = buffers.iter().map(|&(at, len, tag)| (base + at, len, tag)).collect();
        if self.sends {
            self.plugin.send(self.comm, buffers[0], self.region)
        } else {
            self.plugin.receive(self.comm, &buffers, self.region)
        }
    }

    pub fn start(&mut self, at: usize, len: usize) -> usize {
        self.offer(&[(at, len, 0)]).unwrap().expect("it was declined")
    }

    /// The sizes that the request reports.
    pub fn finish(&self, request: usize) -> Outcome<Vec<usize>> {
        let mut sizes = [-1; 9];
        poll(|| Ok(self.plugin.test(request, Some(&mut sizes))?.then_some(())))?;
        Ok(sizes.into_iter().map_while(|size| size.try_into().ok()).collect())
    }

    /// Moves one message of `len` varied bytes into a receive of `room`, and checks it.
    pub fn pass(&mut self, len: usize, room: usize, seed: u64) {
        let message = pattern(len, seed);
        self.bytes[..room].fill(0xee);
        if self.sends {
            self.bytes[..len].copy_from_slice(&message);
        }
        let request = self.start(0, if self.sends { len } else { room });
        assert_eq!(self.finish(request).unwrap(), [len]);
        assert!(self.bytes[..len] == message && self.bytes[len..room] == vec![0xee; room - len]);
    }
}

impl Drop for End<'_> {
    fn drop(&mut self) {
        self.plugin.deregister(self.comm, self.region);
        self.plugin.close(self.comm, self.sends);
    }
}

/// Bytes that differ from seed to seed, and that repeat at no power of two.
pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut unit = [0; 1021];
    fastrand::Rng::with_seed(seed).fill(&mut unit);
    let mut bytes = unit.repeat(len.div_ceil(unit.len()));
    bytes.truncate(len);
    bytes
}
