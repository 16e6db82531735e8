//! Finds `scoll/mpi`, through which Open MPI's OpenSHMEM turns the program's collectives into calls of ours.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The object that holds `address`.
fn object_at(address: *mut c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: it fills `info` in if it finds an object, and none is at null.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

fn symbol(handle: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the handle is the default one or an open one.
    Some(unsafe { libc::dlsym(handle, name.as_ptr()) }).filter(|address| !address.is_null())
}

/// Opens it for good where it is a file beside Open MPI's other components. OpenSHMEM opens it only after MPI
/// has started, and then gets this copy.
fn open() -> Option<*mut c_void> {
    let basic = object_at(symbol(libc::RTLD_DEFAULT, c"mca_coll_basic_component")?)?;
    // SAFETY: the loader keeps the name for as long as the object is loaded.
    let path = unsafe { CStr::from_ptr(basic.dli_fname) }.to_bytes();
    let folder = &path[..path.iter().rposition(|&byte| byte == b'/')?];
    let files = [&b"/mca_scoll_mpi.so"[..], b"/openmpi/mca_scoll_mpi.so"];
    files.into_iter().find_map(|file| {
        let path = CString::new([folder, file].concat()).ok()?;
        // SAFETY: it is a component of this Open MPI, with no initialisers of its own.
        Some(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) }).filter(|handle| !handle.is_null())
    })
}

/// The addresses that hold the code of `scoll/mpi`, if the program uses OpenSHMEM. Where it is built into
/// `liboshmem`, the rest of that library comes along, but it calls only MPI's bindings.
pub fn code() -> Option<Range<usize>> {
    const RECORD: &CStr = c"mca_scoll_mpi_component";
    symbol(libc::RTLD_DEFAULT, c"oshmem_group_all")?;
    let record = symbol(libc::RTLD_DEFAULT, RECORD).or_else(|| symbol(open()?, RECORD))?;
    // An object's code lies before its writable data.
    Some(object_at(record)?.dli_fbase as usize..record as usize)
}
