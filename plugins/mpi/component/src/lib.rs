//! tiercoll as a `coll` component of Open MPI 4.1 and 5.0.
//!
//! One binary serves both, with no headers: it measures the host's layouts from the class records that the host
//! exports, and declines where they are not the ones that it knows.

mod info;
mod internals;
mod module;
mod object;
mod openshmem;
mod parameters;
mod request;
mod slots;
mod table;

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tiercoll_mpi::{Handle, Library};

use crate::internals::Internals;
use crate::parameters::PRIORITY;

/// Open MPI's codes for a failure, and for a component that bows out quietly.
const ERROR: c_int = -1;
const NOT_AVAILABLE: c_int = -16;

/// Whether a communicator was offered to us, which `ompi_info` never does.
static USED: AtomicBool = AtomicBool::new(false);

/// `mca_coll_base_component_2_0_0_t` and `mca_coll_base_component_2_4_0_t`.
#[repr(C)]
struct Component {
    mca_version: [c_int; 3],
    project: [u8; 16],
    project_version: [c_int; 3],
    framework: [u8; 32],
    framework_version: [c_int; 3],
    name: [u8; 64],
    version: [c_int; 3],
    open: extern "C" fn() -> c_int,
    close: extern "C" fn() -> c_int,
    query: usize,
    register: extern "C" fn() -> c_int,
    /// Flags, metadata and reserved bytes.
    zeroes: [u32; 17],
    init_query: extern "C" fn(bool, bool) -> c_int,
    comm_query: unsafe extern "C" fn(Handle, *mut c_int) -> usize,
}

const _: () = assert!(size_of::<Component>() == 280);

#[repr(transparent)]
struct Exported(UnsafeCell<Component>);

// SAFETY: it is written only while the library is being loaded.
unsafe impl Sync for Exported {}

const fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    bytes
}

const fn number(text: &str) -> c_int {
    let Ok(number) = c_int::from_str_radix(text, 10) else { panic!("not a number") };
    number
}

#[unsafe(export_name = "mca_coll_tiercoll_component")]
static COMPONENT: Exported = Exported(UnsafeCell::new(Component {
    mca_version: [2, 1, 0],
    project: padded("ompi"),
    project_version: [4, 1, 0],
    framework: padded("coll"),
    framework_version: [2, 0, 0],
    name: padded("tiercoll"),
    version: [
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
        number(env!("CARGO_PKG_VERSION_PATCH")),
    ],
    open,
    close,
    query: 0,
    register,
    zeroes: [0; 17],
    init_query,
    comm_query,
}));

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = match_version;

/// Claims the framework version of the Open MPI that is loading us, which takes only an exact match.
extern "C" fn match_version() {
    if Library::get().is_ok_and(|library| library.open_mpi_series() == Some((5, 0))) {
        // SAFETY: the host cannot read the record until loading has ended.
        let component = unsafe { &mut *COMPONENT.0.get() };
        (component.project_version, component.framework_version) = ([5, 0, 0], [2, 4, 0]);
    }
}

extern "C" fn register() -> c_int {
    if parameters::register(COMPONENT.0.get() as usize).is_some() { 0 } else { NOT_AVAILABLE }
}

extern "C" fn open() -> c_int {
    0
}

extern "C" fn init_query(_progress_threads: bool, _mpi_threads: bool) -> c_int {
    if PRIORITY.load(Relaxed) < 0 {
        return NOT_AVAILABLE;
    }
    match Internals::attach() {
        Ok(()) => 0,
        Err(why) => {
            tiercoll_mpi::say(format_args!("not in use: {why}"));
            NOT_AVAILABLE
        }
    }
}

/// Offers a module. MPI may not be called here, nor in `enable`: it may not be initialised yet.
unsafe extern "C" fn comm_query(communicator: Handle, priority: *mut c_int) -> usize {
    USED.store(true, Relaxed);
    // SAFETY: the host passes the address of an `int`.
    unsafe { *priority = PRIORITY.load(Relaxed) };
    module::create(communicator)
}

/// Runs at `MPI_Finalize`, or at the end of the last session.
extern "C" fn close() -> c_int {
    if USED.swap(false, Relaxed) {
        request::unhook();
        tiercoll_mpi::finish();
    }
    0
}
