//! An NCCL communicator over the ranks of one node.

use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::nccl::sys::ncclDataType_t::*;
use cudarc::nccl::sys::{
    self, cudaStream_t, ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId,
};
use tiercoll_algorithms::Collective::*;

use super::device::{Device, Stream};
use super::library::{functions, invoke};
use crate::{Call, Element, Error, Op, Reduction, Result, Span};

/// NCCL 2.10, the first with bfloat16.
const OLDEST: c_int = 21000;
const NAME: &str = "libnccl.so.2";
/// The most communicators in a process. Each takes hundreds of megabytes of the device's memory.
const MOST: usize = 8;

static COMMUNICATORS: AtomicUsize = AtomicUsize::new(0);

type From = *const c_void;
type To = *mut c_void;

functions! {
    Nccl in sys:
    ncclGetVersion(*mut c_int);
    ncclGetUniqueId(*mut ncclUniqueId);
    ncclCommInitRank(*mut ncclComm_t, c_int, ncclUniqueId, c_int);
    ncclCommAbort(ncclComm_t);
    ncclCommGetAsyncError(ncclComm_t, *mut ncclResult_t);
    ncclGetErrorString(ncclResult_t);
    ncclGroupStart();
    ncclGroupEnd();
    ncclAllReduce(From, To, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t);
    ncclReduce(From, To, usize, ncclDataType_t, ncclRedOp_t, c_int, ncclComm_t, cudaStream_t);
    ncclReduceScatter(From, To, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t);
    ncclBroadcast(From, To, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t);
    ncclAllGather(From, To, usize, ncclDataType_t, ncclComm_t, cudaStream_t);
    ncclSend(From, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t);
    ncclRecv(To, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t);
}

/// Where the library may be, best first. Opening it by name gives the one that the program has loaded, if any.
fn places() -> Vec<OsString> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(path) = variable("NCCL_PATH") {
        let places = [path.join(NAME), path.join("lib").join(NAME), path.join("lib64").join(NAME), path];
        return places.into_iter().filter(|place| place.is_file()).map(PathBuf::into).collect();
    }
    let program = std::env::current_exe().ok().and_then(|path| Some(path.parent()?.parent()?.into()));
    let prefixes = [variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), program].into_iter().flatten();
    let pythons = prefixes.filter_map(|prefix| prefix.join("lib").read_dir().ok()).flatten().flatten();
    let wheels = pythons.map(|python| python.path().join("site-packages/nvidia/nccl/lib").join(NAME));
    [NAME.into()].into_iter().chain(wheels.filter(|wheel| wheel.is_file()).map(PathBuf::into)).collect()
}

impl Nccl {
    pub fn find() -> Option<&'static Self> {
        static NCCL: OnceLock<Option<Nccl>> = OnceLock::new();
        let open = |place: OsString| {
            let nccl =
                Self::open(&place).inspect_err(|error| tracing::info!(?error, "cannot use NCCL")).ok()?;
            let mut version = 0;
            // SAFETY: the pointer is to an `int`.
            unsafe { invoke!(nccl, ncclGetVersion(&mut version)) }.ok()?;
            (version >= OLDEST).then_some(nccl)
        };
        NCCL.get_or_init(|| places().into_iter().find_map(open)).as_ref()
    }

    fn check(&self, function: &str, code: u32) -> Result {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: this is the function's true type, and it gives a static string for any number.
        let words = unsafe {
            type Describe = unsafe extern "C" fn(u32) -> *const c_char;
            CStr::from_ptr(std::mem::transmute::<*const (), Describe>(self.ncclGetErrorString as _)(code))
        };
        Err(Error::Failed(format!("{function} failed: {}", words.to_string_lossy())))
    }

    pub fn unique_id(&self) -> Result<[u8; 128]> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        // SAFETY: the pointer is to an id.
        unsafe { invoke!(self, ncclGetUniqueId(&mut id)) }.map(|()| bytemuck::cast(id.internal))
    }
}

/// NCCL's names for a reduction, or bytes for a call that only moves data.
#[derive(Clone, Copy)]
pub struct Typing(ncclDataType_t, ncclRedOp_t);

impl Typing {
    /// `None` if NCCL lacks the type or the operation.
    pub fn of(reduction: &Reduction) -> Option<Self> {
        let (element, op) = match *reduction {
            Reduction::None => (Element::U8, Op::Sum),
            Reduction::Kernel(_, element, op) => (element, op),
            Reduction::Custom(_) => return None,
        };
        let element = match element {
            Element::I8 => ncclInt8,
            Element::U8 => ncclUint8,
            Element::I32 => ncclInt32,
            Element::U32 => ncclUint32,
            Element::I64 => ncclInt64,
            Element::U64 => ncclUint64,
            Element::F16 => ncclFloat16,
            Element::Bf16 => ncclBfloat16,
            Element::F32 => ncclFloat32,
            Element::F64 => ncclFloat64,
            _ => return None,
        };
        let op = match op {
            Op::Sum => ncclRedOp_t::ncclSum,
            Op::Product => ncclRedOp_t::ncclProd,
            Op::Max => ncclRedOp_t::ncclMax,
            Op::Min => ncclRedOp_t::ncclMin,
            _ => return None,
        };
        Some(Self(element, op))
    }
}

pub struct Communicator {
    nccl: &'static Nccl,
    pub device: Arc<Device>,
    ranks: usize,
    /// 0 once it has been aborted.
    handle: Mutex<usize>,
    /// Whether a CUDA graph may hold one of its calls. NCCL frees it only once all such graphs are gone.
    pub is_captured: AtomicBool,
}

impl Communicator {
    /// Whether the process may have another.
    pub fn has_room() -> bool {
        COMMUNICATORS.load(Relaxed) < MOST
    }

    /// Blocks until all `ranks` have called it.
    pub fn join(
        nccl: &'static Nccl,
        device: &Arc<Device>,
        id: [u8; 128],
        rank: usize,
        ranks: usize,
    ) -> Result<Self> {
        let (mut handle, id) = (null_mut(), ncclUniqueId { internal: bytemuck::cast(id) });
        // SAFETY: the pointer is to a handle.
        let start = || unsafe { invoke!(nccl, ncclCommInitRank(&mut handle, ranks as _, id, rank as _)) };
        device.within(start)?;
        COMMUNICATORS.fetch_add(1, Relaxed);
        Ok(Self {
            nccl,
            device: device.clone(),
            ranks,
            handle: Mutex::new(handle as usize),
            is_captured: false.into(),
        })
    }

    fn with(&self, work: impl FnOnce(ncclComm_t) -> Result) -> Result {
        match *self.handle.lock().unwrap() {
            0 => Err(Error::Failed("an earlier call through NCCL failed".into())),
            handle => self.device.within(|| work(handle as _)),
        }
    }

    /// Enqueues `calls`, whose ranks and roots are members of the node, as one group.
    ///
    /// # Safety
    /// Their buffers are on the device and aligned, and stay valid until the stream has passed them.
    pub unsafe fn enqueue<'a>(
        &self,
        calls: impl IntoIterator<Item = Call<'a>>,
        typing: Typing,
        stream: &Stream,
    ) -> Result {
        // SAFETY: the caller's promise, and the group is closed whatever happens in it.
        self.with(|handle| unsafe {
            invoke!(self.nccl, ncclGroupStart())?;
            let outcome = calls
                .into_iter()
                .try_for_each(|call| self.one(handle, &call, typing, stream.handle().cast()));
            let mut code = (self.nccl.ncclGroupEnd)();
            // Under `NCCL_COMM_BLOCKING=0`, a thread of NCCL's puts the work on the stream.
            while code == ncclResult_t::ncclInProgress as u32 {
                invoke!(self.nccl, ncclCommGetAsyncError(handle, (&raw mut code).cast()))?;
            }
            outcome.and(self.nccl.check("ncclGroupEnd", code))
        })
    }

    unsafe fn one(
        &self,
        handle: ncclComm_t,
        call: &Call,
        Typing(kind, op): Typing,
        stream: cudaStream_t,
    ) -> Result {
        let (nccl, root, count, bytes) =
            (self.nccl, call.root as c_int, call.bytes / call.element, call.bytes);
        let at = |span: Span| span.address() as To;
        let (from, to) = (at(call.input()), at(call.output()));
        // SAFETY: the caller's promise.
        unsafe {
            match call.collective {
                Allreduce => invoke!(nccl, ncclAllReduce(from, to, count, kind, op, handle, stream)),
                Reduce => invoke!(nccl, ncclReduce(from, to, count, kind, op, root, handle, stream)),
                ReduceScatterBlock => {
                    invoke!(nccl, ncclReduceScatter(from, to, count, kind, op, handle, stream))
                }
                Bcast => invoke!(nccl, ncclBroadcast(to, to, bytes, ncclUint8, root, handle, stream)),
                Allgather => invoke!(nccl, ncclAllGather(from, to, bytes, ncclUint8, handle, stream)),
                Alltoall => (0..self.ranks).try_for_each(|peer| {
                    let (from, to) = (at(call.send.get(peer)), at(call.recv.get(peer)));
                    invoke!(nccl, ncclSend(from, bytes, ncclUint8, peer as _, handle, stream))?;
                    invoke!(nccl, ncclRecv(to, bytes, ncclUint8, peer as _, handle, stream))
                }),
                other => unreachable!("NCCL has no {other}"),
            }
        }
    }

    /// Any error that NCCL has met since the work was enqueued.
    pub fn check(&self) -> Result {
        let mut code = 0u32;
        // SAFETY: the communicator is alive, and the enum is a number.
        self.with(|handle| unsafe {
            invoke!(self.nccl, ncclCommGetAsyncError(handle, (&raw mut code).cast()))
        })?;
        self.nccl.check("NCCL", code)
    }

    /// Ends its kernels and frees it. Unlike `ncclCommDestroy`, this waits for no peer.
    pub fn abort(&self) {
        let handle = std::mem::take(&mut *self.handle.lock().unwrap());
        if handle != 0 {
            COMMUNICATORS.fetch_sub(1, Relaxed);
            let (nccl, device) = (self.nccl, self.device.clone());
            // SAFETY: the handle was alive, and is never used again.
            let end = move || drop(device.within(|| unsafe { invoke!(nccl, ncclCommAbort(handle as _)) }));
            match (self.device.is_alive(), self.is_captured.load(Relaxed)) {
                (false, _) => {}
                (true, false) => end(),
                (true, true) => drop(std::thread::Builder::new().name("tiercoll-abort".into()).spawn(end)),
            }
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // One that a graph may still launch stays, and goes on counting against the limit.
        if !*self.is_captured.get_mut() {
            self.abort();
        }
    }
}
