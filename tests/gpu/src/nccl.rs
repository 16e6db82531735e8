//! NCCL's functions. Ranks pass messages as files, in a folder that the unique id names.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tiercoll_kernels::{Element, Element::*, Kernel, Op};

use crate::driver::{captures, current};
use crate::fails;
use crate::memory::{self, reach};
use crate::stream::{Stream, wait_until};

const SYSTEM_ERROR: u32 = 2;
const IN_PROGRESS: u32 = 7;
const ELEMENTS: [Element; 10] = [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16];
const OPS: [Op; 4] = [Op::Sum, Op::Product, Op::Max, Op::Min];

#[repr(C)]
struct Id([u8; 128]);

struct Comm {
    folder: PathBuf,
    rank: usize,
    ranks: usize,
    device: usize,
    /// The messages sent to and received from each rank.
    counts: Mutex<Vec<[usize; 2]>>,
    /// How many groups have been issued, and how many have run. They run in that order on any stream.
    issued: AtomicUsize,
    finished: AtomicUsize,
    aborted: AtomicBool,
}

/// One call: what it sends to whom, and whose messages it folds into where.
struct Step {
    sends: Vec<(usize, usize)>,
    receives: Vec<(Vec<usize>, usize)>,
    len: usize,
    kernel: Kernel,
}

static RESET: AtomicBool = AtomicBool::new(false);
type Group = (Option<(&'static Comm, usize)>, Vec<Step>);
thread_local!(static GROUP: RefCell<Option<Group>> = const { RefCell::new(None) });

pub fn reset() {
    RESET.store(true, SeqCst);
}

impl Comm {
    fn file(&self, peer: usize, receives: bool) -> PathBuf {
        let count = &mut self.counts.lock().unwrap()[peer][usize::from(receives)];
        *count += 1;
        let (from, to) = if receives { (peer, self.rank) } else { (self.rank, peer) };
        self.folder.join(format!("{from}-{to}-{count}"))
    }

    fn send(&self, peer: usize, bytes: &[u8]) {
        let file = self.file(peer, false);
        std::fs::write(file.with_extension("part"), bytes).unwrap();
        std::fs::rename(file.with_extension("part"), file).unwrap();
    }

    fn receive(&self, peer: usize) -> Option<Vec<u8>> {
        let file = self.file(peer, true);
        wait_until(|| file.exists() || self.aborted.load(SeqCst));
        std::fs::read(&file).ok().inspect(|_| std::fs::remove_file(&file).unwrap())
    }

    fn run(&self, steps: &[Step]) -> Option<()> {
        for step in steps {
            for &(peer, from) in &step.sends {
                // SAFETY: `reach` checks the range.
                self.send(peer, unsafe { std::slice::from_raw_parts(reach(from, step.len), step.len) });
            }
        }
        for Step { receives, len, kernel, .. } in steps {
            for (peers, to) in receives {
                // Backwards, since NCCL's order is not ours.
                for (index, &peer) in peers.iter().rev().enumerate() {
                    let (bytes, to) = (self.receive(peer)?, reach(*to, *len));
                    assert_eq!(bytes.len(), *len, "the ranks' calls differ");
                    // SAFETY: both have that length.
                    unsafe {
                        if index == 0 {
                            to.copy_from(bytes.as_ptr(), *len)
                        } else {
                            kernel.apply(to, to, bytes.as_ptr(), *len)
                        }
                    }
                }
            }
        }
        Some(())
    }

    /// Adds a call to the open group.
    fn add(
        &'static self,
        stream: usize,
        (count, kind, op): (usize, usize, usize),
        sends: Vec<(usize, usize)>,
        receives: Vec<(Vec<usize>, usize)>,
    ) -> u32 {
        assert!(!self.aborted.load(SeqCst) && current() == self.device);
        for address in sends.iter().map(|it| it.1).chain(receives.iter().map(|it| it.1)) {
            assert!(memory::find(address).is_some_and(|it| it.start != it.bytes && it.device == self.device));
            assert!(address.is_multiple_of(ELEMENTS[kind].size()), "a buffer is not aligned");
        }
        let (len, kernel) = (count * ELEMENTS[kind].size(), Kernel::find(ELEMENTS[kind], OPS[op]).unwrap());
        GROUP.with_borrow_mut(|group| {
            let (target, steps) = group.as_mut().expect("the double takes calls only in groups");
            *target = Some((self, stream));
            steps.push(Step { sends, receives, len, kernel });
        });
        0
    }

    fn all(&self) -> Vec<usize> {
        (0..self.ranks).collect()
    }

    /// Each rank, with a block of `stride` bytes from `address` on.
    fn each(&self, address: usize, stride: usize) -> Vec<(usize, usize)> {
        (0..self.ranks).map(|rank| (rank, address + rank * stride)).collect()
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: &mut c_int) -> u32 {
    *version = 22809;
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(_: u32) -> *const c_char {
    c"unhandled system error".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: &mut Id) -> u32 {
    let folder = std::env::temp_dir().join(format!("nccl-{:x}", fastrand::u64(..)));
    std::fs::create_dir(&folder).unwrap();
    let name = folder.as_os_str().as_encoded_bytes();
    id.0.fill(0);
    id.0[..name.len()].copy_from_slice(name);
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(to: &mut *const Comm, ranks: c_int, id: Id, rank: c_int) -> u32 {
    let (rank, ranks, device) = (rank as usize, ranks as usize, current());
    let folder = CStr::from_bytes_until_nul(&id.0).unwrap().to_str().unwrap().into();
    let (counts, (issued, finished, aborted)) = (vec![[0; 2]; ranks].into(), Default::default());
    let comm = Box::leak(Box::new(Comm { folder, rank, ranks, device, counts, issued, finished, aborted }));
    (0..ranks).for_each(|peer| comm.send(peer, &[device as u8]));
    let sharers = (0..ranks).filter(|&peer| comm.receive(peer).unwrap() == [device as u8]).count();
    assert_eq!(sharers, 1, "duplicate GPU detected");
    *to = comm;
    if fails("ncclCommInitRank", device) { SYSTEM_ERROR } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(comm: &Comm) -> u32 {
    assert!(!RESET.load(SeqCst), "a communicator was used after its device was reset");
    assert!(!captures(comm.device), "an abort waits for ever for a graph");
    assert!(!comm.aborted.swap(true, SeqCst), "a communicator was freed twice");
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(comm: &Comm, error: &mut u32) -> u32 {
    *error = if fails("ncclCommGetAsyncError", comm.device) { SYSTEM_ERROR } else { 0 };
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> u32 {
    assert!(GROUP.replace(Some((None, Vec::new()))).is_none());
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> u32 {
    let (Some((comm, stream)), steps) = GROUP.take().expect("an end without a start") else { return 0 };
    if fails("ncclGroupEnd", comm.device) {
        return SYSTEM_ERROR;
    }
    let turn = comm.issued.fetch_add(1, SeqCst);
    Stream::of(stream).enqueue(move || {
        wait_until(|| comm.finished.load(SeqCst) == turn);
        comm.run(&steps);
        comm.finished.fetch_add(1, SeqCst);
    });
    if std::env::var("NCCL_COMM_BLOCKING").is_ok_and(|it| it == "0") { IN_PROGRESS } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: usize,
    to: usize,
    count: usize,
    kind: u32,
    op: u32,
    comm: &'static Comm,
    stream: usize,
) -> u32 {
    comm.add(stream, (count, kind as _, op as _), comm.each(from, 0), vec![(comm.all(), to)])
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduce(
    from: usize,
    to: usize,
    count: usize,
    kind: u32,
    op: u32,
    root: u32,
    comm: &'static Comm,
    stream: usize,
) -> u32 {
    let receives = (comm.rank == root as usize).then(|| (comm.all(), to));
    comm.add(stream, (count, kind as _, op as _), vec![(root as _, from)], receives.into_iter().collect())
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    from: usize,
    to: usize,
    count: usize,
    kind: u32,
    op: u32,
    comm: &'static Comm,
    stream: usize,
) -> u32 {
    let len = count * ELEMENTS[kind as usize].size();
    assert!(
        to == from + comm.rank * len || to + len <= from || from + comm.ranks * len <= to,
        "not NCCL's way in place"
    );
    comm.add(stream, (count, kind as _, op as _), comm.each(from, len), vec![(comm.all(), to)])
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    from: usize,
    to: usize,
    count: usize,
    kind: u32,
    root: u32,
    comm: &'static Comm,
    stream: usize,
) -> u32 {
    let sends = if comm.rank == root as usize { comm.each(from, 0) } else { Vec::new() };
    comm.add(stream, (count, kind as _, 0), sends, vec![(vec![root as _], to)])
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: usize,
    to: usize,
    count: usize,
    kind: u32,
    comm: &'static Comm,
    stream: usize,
) -> u32 {
    let receives = comm.each(to, count * ELEMENTS[kind as usize].size()).into_iter();
    comm.add(
        stream,
        (count, kind as _, 0),
        comm.each(from, 0),
        receives.map(|(peer, to)| (vec![peer], to)).collect(),
    )
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    from: usize,
    count: usize,
    kind: u32,
    peer: u32,
    comm: &'static Comm,
    stream: usize,
) -> u32 {
    comm.add(stream, (count, kind as _, 0), vec![(peer as _, from)], Vec::new())
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    to: usize,
    count: usize,
    kind: u32,
    peer: u32,
    comm: &'static Comm,
    stream: usize,
) -> u32 {
    let overlaps = |step: &Step| step.sends.iter().any(|send| send.1 == to);
    assert!(
        !GROUP.with_borrow(|group| group.iter().flat_map(|it| &it.1).any(overlaps)),
        "an alltoall in place"
    );
    comm.add(stream, (count, kind as _, 0), Vec::new(), vec![(vec![peer as _], to)])
}
