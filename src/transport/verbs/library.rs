//! libibverbs, opened at run time so that tiercoll loads where it is absent.
//!
//! Only its control calls are looked up. Posting and polling are inline functions of its header, which go
//! through each context's `ops`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::LazyLock;

use ibverbs_sys::*;

macro_rules! library {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The calls, as `verbs.h` declares them.
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// It came with rdma-core 34.
            pub ibv_reg_dmabuf_mr: Option<unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_uint) -> *mut ibv_mr>,
            _open: libloading::Library,
        }

        fn open() -> Result<Library, libloading::Error> {
            // SAFETY: the library has no unusual initialisers, and each symbol is given its declared type.
            unsafe {
                let library = libloading::Library::new("libibverbs.so.1")?;
                let ibv_reg_dmabuf_mr = library.get("ibv_reg_dmabuf_mr").ok().map(|found| *found);
                Ok(Library { $($name: *library.get(stringify!($name))?,)* ibv_reg_dmabuf_mr, _open: library })
            }
        }
    };
}

library! {
    fn ibv_fork_init() -> c_int;
    fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(*mut *mut ibv_device);
    fn ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    fn ibv_close_device(*mut ibv_context) -> c_int;
    fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    fn ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    fn _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    fn ibv_get_pkey_index(*mut ibv_context, u8, u16) -> c_int;
    fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    fn ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
    fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
    fn ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    fn ibv_destroy_srq(*mut ibv_srq) -> c_int;
    fn ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    fn ibv_destroy_qp(*mut ibv_qp) -> c_int;
    fn ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    fn ibv_ack_async_event(*mut ibv_async_event);
    fn ibv_wc_status_str(ibv_wc_status::Type) -> *const c_char;
    fn ibv_event_type_str(ibv_event_type) -> *const c_char;
}

static LIBRARY: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(open);

/// Loads the library, once.
pub fn load() -> Result<(), &'static libloading::Error> {
    LIBRARY.as_ref().map(drop)
}

/// See [`guard_rdma_against_fork`](crate::transport::guard_rdma_against_fork).
pub fn guard_against_fork() {
    // SAFETY: it takes nothing, and may be called at any time.
    if let Ok(Err(error)) = load().map(|()| checked(unsafe { (verbs().ibv_fork_init)() })) {
        tracing::info!(%error, "memory was registered before RDMA could be guarded against a fork");
    }
}

/// The library, which has been loaded.
pub fn verbs() -> &'static Library {
    LIBRARY.as_ref().expect("there are no devices without the library")
}

/// The outcome of a call that returns 0 or an error number.
pub fn checked(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.abs())),
    }
}

/// One of the library's strings.
///
/// # Safety
/// `text` is terminated.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// An object of the library's, and the call that frees it. Owners declare these in the order to free them.
pub struct Owned<T> {
    object: NonNull<T>,
    free: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: the library's objects may be used from any thread, and by several.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a call has just returned: null with `errno` set, or an object.
    ///
    /// # Safety
    /// `free` frees that object, and nothing else will.
    pub unsafe fn new(object: *mut T, free: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        NonNull::new(object).map(|object| Self { object, free }).ok_or_else(io::Error::last_os_error)
    }

    pub fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`.
        if let Err(error) = checked(unsafe { (self.free)(self.raw()) }) {
            tracing::warn!(%error, object = std::any::type_name::<T>(), "cannot free an RDMA object");
        }
    }
}
