//! The C interface of `libsharp_coll`, as of its header of 2023. Its records carry no version, so ours start as zeroes.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;
use std::path::Path;

use tiercoll_kernels::{Element, Op};

pub type Handle = *mut c_void;

/// A streaming tree's lock was taken. The call may be made again.
pub const LOCK_FAILED: c_int = -18;
pub const OUT_OF_BAND_FAILED: c_int = -15;

/// Flags of [`Config`].
pub const HIDE_ERRORS: u32 = 1;
pub const ALLOCATE_GROUPS_AT_ONCE: u32 = 2;

/// The streaming tree, in [`Capabilities::features`].
pub const STREAMING_TREE: u64 = 4;

/// Values of [`ReduceSpec::mode`].
pub const DATAGRAM: c_int = 1;
pub const STREAMING: c_int = 2;

/// The library's number for a type.
pub fn datatype(element: Element) -> Option<c_int> {
    use Element::*;
    let types = [U32, I32, U64, I64, F32, F64, U16, I16, F16, Bf16, U8, I8];
    types.iter().position(|&known| known == element).map(|number| number as c_int)
}

/// The library's number for an operation. No switch multiplies, and the others have conventions of their own.
pub fn operation(op: Op) -> Option<c_int> {
    match op {
        Op::Max => Some(0),
        Op::Min => Some(1),
        Op::Sum => Some(2),
        Op::BitAnd => Some(5),
        Op::BitOr => Some(7),
        Op::BitXor => Some(9),
        _ => None,
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    pub devices: *const c_char,
    pub polls: c_int,
    pub timeout: c_int,
    pub flags: u32,
    pub reserved: [c_int; 3],
}

#[repr(C)]
pub struct InitSpec {
    pub job: u64,
    pub rank: c_int,
    pub size: c_int,
    pub progress: Option<extern "C" fn() -> c_int>,
    pub channel: c_int,
    pub config: Config,
    pub bcast: unsafe extern "C" fn(context: Handle, buffer: *mut u8, len: c_int, root: c_int) -> c_int,
    pub barrier: unsafe extern "C" fn(context: Handle) -> c_int,
    pub gather:
        unsafe extern "C" fn(context: Handle, root: c_int, from: *mut u8, to: *mut u8, len: c_int) -> c_int,
    pub local_rank: c_int,
    pub threads: c_int,
    pub context: Handle,
    pub reserved: [c_int; 4],
}

#[repr(C)]
pub struct GroupSpec {
    pub rank: c_int,
    pub size: c_int,
    pub context: Handle,
    pub world_ranks: *const u32,
    pub reserved: [c_int; 2],
}

#[derive(Debug, Default)]
#[repr(C)]
pub struct Capabilities {
    before: [u64; 3],
    pub datatypes: u64,
    tag_datatypes: u64,
    pub operations: u64,
    pub features: u64,
    reserved: [u64; 4],
    pub transactions: c_int,
    pub payload: c_int,
    pub groups: c_int,
    channels: c_int,
    transactions_per_group: c_int,
    /// In case a later release has more to say.
    spare: [u64; 32],
}

/// A contiguous buffer in main memory, as the zeroes at its start say.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Buffer {
    pub kinds: [c_int; 4],
    pub address: usize,
    pub len: usize,
    pub registration: usize,
}

#[derive(Default)]
#[repr(C)]
pub struct ReduceSpec {
    pub root: c_int,
    pub from: Buffer,
    pub to: Buffer,
    pub datatype: c_int,
    pub elements: usize,
    pub operation: c_int,
    pub tag_datatype: c_int,
    pub mode: c_int,
    pub lock_batch: c_int,
    pub offset: usize,
    pub reserved: [c_int; 2],
}

#[derive(Default)]
#[repr(C)]
pub struct BcastSpec {
    pub root: c_int,
    pub buffer: Buffer,
    pub len: usize,
    pub reserved: [c_int; 4],
}

#[derive(Default)]
#[repr(C)]
pub struct GatherSpec {
    pub from: Buffer,
    pub to: Buffer,
    pub datatype: c_int,
    pub len: usize,
    pub offset: usize,
    pub reserved: [c_int; 4],
}

const _: () = {
    assert!(size_of::<Config>() == 32 && size_of::<GroupSpec>() == 32 && size_of::<Buffer>() == 40);
    assert!(
        size_of::<InitSpec>() == 120
            && offset_of!(InitSpec, bcast) == 64
            && offset_of!(InitSpec, context) == 96
    );
    assert!(offset_of!(Capabilities, datatypes) == 24 && offset_of!(Capabilities, transactions) == 88);
    assert!(size_of::<ReduceSpec>() == 136 && offset_of!(ReduceSpec, elements) == 96);
    assert!(size_of::<BcastSpec>() == 72 && size_of::<GatherSpec>() == 120);
};

/// The library's entry points.
pub struct Library {
    pub config: Config,
    pub init: unsafe extern "C" fn(*mut InitSpec, *mut Handle) -> c_int,
    pub finalize: unsafe extern "C" fn(Handle) -> c_int,
    pub capabilities: unsafe extern "C" fn(Handle, *mut Capabilities) -> c_int,
    pub progress: unsafe extern "C" fn(Handle) -> c_int,
    pub open_group: unsafe extern "C" fn(Handle, *mut GroupSpec, *mut Handle) -> c_int,
    pub close_group: unsafe extern "C" fn(Handle) -> c_int,
    pub register: unsafe extern "C" fn(Handle, *mut u8, usize, *mut Handle) -> c_int,
    pub deregister: unsafe extern "C" fn(Handle, Handle) -> c_int,
    pub barrier: unsafe extern "C" fn(Handle, *mut Handle) -> c_int,
    pub allreduce: unsafe extern "C" fn(Handle, *mut ReduceSpec, *mut Handle) -> c_int,
    pub bcast: Option<unsafe extern "C" fn(Handle, *mut BcastSpec, *mut Handle) -> c_int>,
    pub allgather: Option<unsafe extern "C" fn(Handle, *mut GatherSpec, *mut Handle) -> c_int>,
    pub test: unsafe extern "C" fn(Handle) -> c_int,
    pub free: unsafe extern "C" fn(Handle) -> c_int,
    pub describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// Loads it for good: it has threads and exit handlers of its own.
    ///
    /// # Safety
    /// `path` names `libsharp_coll`, or something with its interface.
    pub unsafe fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the caller's promise, and the types above are those of the library's header.
        unsafe {
            let library = std::mem::ManuallyDrop::new(libloading::Library::new(path)?);
            Ok(Self {
                config: **library.get::<*const Config>("sharp_coll_default_config")?,
                init: *library.get("sharp_coll_init")?,
                finalize: *library.get("sharp_coll_finalize")?,
                capabilities: *library.get("sharp_coll_caps_query")?,
                progress: *library.get("sharp_coll_progress")?,
                open_group: *library.get("sharp_coll_comm_init")?,
                close_group: *library.get("sharp_coll_comm_destroy")?,
                register: *library.get("sharp_coll_reg_mr")?,
                deregister: *library.get("sharp_coll_dereg_mr")?,
                barrier: *library.get("sharp_coll_do_barrier_nb")?,
                allreduce: *library.get("sharp_coll_do_allreduce_nb")?,
                bcast: library.get("sharp_coll_do_bcast_nb").ok().map(|symbol| *symbol),
                allgather: library.get("sharp_coll_do_allgather_nb").ok().map(|symbol| *symbol),
                test: *library.get("sharp_coll_req_test")?,
                free: *library.get("sharp_coll_req_free")?,
                describe: *library.get("sharp_coll_strerror")?,
            })
        }
    }
}
