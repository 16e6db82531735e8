//! The host as the preload library sees it, and what the front end needs from us in return.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use tiercoll_mpi::{Family, Handle, Host, Kept, LazyHandle, Library, Object, Shell, Status, host, say};

tiercoll_mpi::functions! {
    /// The host's functions that the front end does not use.
    pub struct Functions = "P";
    required {
        MPI_Allgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle);
        MPI_Grequest_start(
            unsafe extern "C" fn(usize, usize) -> c_int,
            unsafe extern "C" fn(usize) -> c_int,
            extern "C" fn(usize, c_int) -> c_int,
            usize,
            *mut Handle
        );
        MPI_Grequest_complete(Handle);
        MPI_Recv_init(usize, c_int, Handle, c_int, c_int, Handle, *mut Handle);
        MPI_Start(*mut u32);
        MPI_Info_get(Handle, *const c_char, c_int, *mut u8, *mut c_int);
        MPI_Op_free(*mut Handle);
    }
    optional {
        MPIX_Async_start(extern "C" fn(usize) -> c_int, usize, c_int);
        MPIX_Request_is_complete(Handle);
    }
}

/// `None` if every call goes straight to the host.
static FUNCTIONS: OnceLock<Option<Functions>> = OnceLock::new();
/// Whether the program has made a communicator in one of the ways by which another job's processes enter one.
pub static MERGED: AtomicBool = AtomicBool::new(false);
/// A generalised request that never completes. Asking for its status drives the host, and needs no communicator.
static IDLE: LazyHandle = LazyHandle::new();
/// For each user operation in use by requests: how many they are, and whether the program has freed it.
static OPERATIONS: Mutex<BTreeMap<Handle, (usize, bool)>> = Mutex::new(BTreeMap::new());

/// The host, unless this library stands aside.
#[inline]
pub fn attached() -> Option<&'static Host> {
    FUNCTIONS.get_or_init(attach).as_ref().map(|_| host())
}

/// Whether every call goes straight to the host, or every one `about_requests`, if a call has found that out.
pub fn stands_aside(about_requests: bool) -> Option<bool> {
    Some(FUNCTIONS.get()?.is_none() || about_requests && host().unhooked.is_some())
}

/// The host's functions, once [`attached`] has given the host.
#[inline]
pub fn functions() -> &'static Functions {
    FUNCTIONS.get().and_then(Option::as_ref).expect("only an attached library calls the host")
}

fn attach() -> Option<Functions> {
    let attached = Library::get().and_then(|library| {
        if component_serves(library) {
            return Ok(None);
        }
        let functions = Functions::load(library)?;
        let hooked = library.family == Family::Mpich
            && functions.MPIX_Async_start.is_some()
            && functions.MPIX_Request_is_complete.is_some();
        Host::attach(&Preload, (!hooked).then_some("this MPI cannot drive tiercoll's non-blocking calls"))?;
        Ok(Some(functions))
    });
    attached.inspect_err(|why| say(format_args!("not in use: {why}"))).ok().flatten()
}

/// Whether our component is on offer to an Open MPI that can load it. `tiercoll run` offers both ways when it
/// cannot see which MPI a program will open.
fn component_serves(library: &Library) -> bool {
    let path = std::env::var_os("OMPI_MCA_mca_base_component_path").unwrap_or_default();
    // SAFETY: it is a pointer variable, which is null in a build that opens no libraries.
    let opens = |loader: usize| unsafe { *(loader as *const usize) } != 0;
    matches!(library.open_mpi_series(), Some((4, 1) | (5, 0)))
        && library.data("opal_dl").is_some_and(opens)
        && std::env::split_paths(&path).any(|folder| folder.join("mca_coll_tiercoll.so").exists())
}

struct Preload;

impl Shell for Preload {
    fn keep(&self, object: Object) -> Result<Kept, c_int> {
        let (host, mut holder) = (host(), 0);
        // A handle stays valid while anything refers to its object, so a type is held by a type made from it and a
        // communicator by a request. Nothing can refer to an operation, so there `MPI_Op_free` is put off.
        // SAFETY: the objects are alive, and each holder is freed once, by the function that is paired with it.
        let (code, release): (_, unsafe fn(Handle)) = unsafe {
            match object {
                Object::Datatype(datatype) => {
                    ((host.mpi.Type_contiguous)(1, datatype, &mut holder), free_datatype)
                }
                Object::Communicator(communicator) => {
                    (inactive_request(communicator, &mut holder), free_request)
                }
                Object::Operation(op) => {
                    OPERATIONS.lock().unwrap().entry(op).or_default().0 += 1;
                    holder = op;
                    (0, release_operation)
                }
            }
        };
        if code == 0 { Ok(Kept(release, holder)) } else { Err(code) }
    }

    fn is_complete(&self, request: Handle) -> bool {
        // SAFETY: the request is alive. The function returns a C `bool`, in the low byte.
        functions()
            .MPIX_Request_is_complete
            .is_none_or(|is_complete| unsafe { is_complete(request) } as u8 != 0)
    }

    fn drive(&self) {
        extern "C" fn nothing(_: usize) -> c_int {
            0
        }
        extern "C" fn no_status(_: usize, _: usize) -> c_int {
            0
        }
        let functions = functions();
        // SAFETY: the callbacks have the types that MPI asks for, and the request lives until MPI ends.
        unsafe {
            let idle = IDLE.get(|| {
                let mut request = 0;
                (functions.MPI_Grequest_start)(
                    no_status,
                    nothing,
                    crate::requests::ignore_cancel,
                    0,
                    &mut request,
                );
                request
            });
            (host().mpi.Request_get_status)(idle, &mut 0, &mut Status::default());
        }
    }

    fn may_span_jobs(&self) -> bool {
        MERGED.load(Relaxed)
    }
}

/// Makes a persistent request on a live communicator, which is never started.
pub unsafe fn inactive_request(communicator: Handle, request: &mut Handle) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { (functions().MPI_Recv_init)(0, 0, host().byte, 0, 0, communicator, request) }
}

/// Frees a live request.
pub unsafe fn free_request(mut request: Handle) {
    // SAFETY: the caller's promise.
    unsafe { (host().mpi.Request_free)(&mut request) };
}

unsafe fn free_datatype(mut datatype: Handle) {
    // SAFETY: `keep` made the type.
    unsafe { (host().mpi.Type_free)(&mut datatype) };
}

unsafe fn release_operation(mut op: Handle) {
    let mut operations = OPERATIONS.lock().unwrap();
    let uses = operations.get_mut(&op).expect("`keep` counted this use");
    uses.0 -= 1;
    if uses.0 == 0 && operations.remove(&op) == Some((0, true)) {
        drop(operations);
        // SAFETY: the program asked for this, and nothing uses the operation any more.
        unsafe { (functions().MPI_Op_free)(&mut op) };
    }
}

intercept!("Op_free", (op: *mut u32), |real| {
    /// Requests are taken only from the MPICH family.
    const MPICH_OP_NULL: u32 = 0x1800_0000;
    let mut operations = OPERATIONS.lock().unwrap();
    if let Some(uses) = op.as_ref().and_then(|&op| operations.get_mut(&(op as Handle))) {
        (uses.1, *op) = (true, MPICH_OP_NULL);
        return 0;
    }
    drop(operations);
    real()
});

/// Gives back what [`Shell::drive`] made, before MPI ends.
pub fn end_idle_request() {
    if let Some(request) = IDLE.take() {
        // SAFETY: it is our generalised request, and no call is under way.
        unsafe {
            (functions().MPI_Grequest_complete)(request);
            free_request(request);
        }
    }
}

/// Forgets a request that was made again while MPI was ending.
pub fn forget_idle_request() {
    IDLE.take();
}
