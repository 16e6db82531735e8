//! Open MPI requests for our non-blocking and persistent calls, and the hook that advances them.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_queue::ArrayQueue;
use tiercoll_mpi::{Arguments, Handle, Outcome, Persistent};

use crate::internals::internals;
use crate::module::Module;
use crate::object;

const POINT_TO_POINT: c_int = 0;
const COLLECTIVE: c_int = 4;
const PENDING: usize = 0;
const COMPLETED: usize = 1;
const INVALID: c_int = 0;
const INACTIVE: c_int = 1;
const ACTIVE: c_int = 2;
const MPI_UNDEFINED: c_int = -32766;
const MPI_ERR_REQUEST: c_int = 7;
const MPI_ERR_NO_MEM: c_int = 39;

/// `ompi_request_t`.
#[repr(C)]
pub struct HostRequest {
    list_item: [usize; 7],
    pub kind: c_int,
    status: Status,
    /// `PENDING`, `COMPLETED`, or the address of a waiting thread's record.
    complete: AtomicUsize,
    state: c_int,
    persistent: bool,
    fortran_index: c_int,
    start: Option<unsafe extern "C" fn(usize, *const *mut Self) -> c_int>,
    free: Option<unsafe extern "C" fn(*mut *mut Self) -> c_int>,
    cancel: Option<extern "C" fn(*mut Self, c_int) -> c_int>,
    callback: [usize; 2],
    communicator: Handle,
}

#[repr(C)]
struct Status {
    source: c_int,
    tag: c_int,
    error: c_int,
    cancelled: c_int,
    count: usize,
}

/// The memory of freed requests, so that a warm call allocates none.
static SPARE: LazyLock<ArrayQueue<usize>> = LazyLock::new(|| ArrayQueue::new(64));
static HOOKED: AtomicBool = AtomicBool::new(false);

impl HostRequest {
    /// Whether a live request is complete.
    pub unsafe fn is_complete(request: *const Self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (*request).complete.load(Acquire) == COMPLETED }
    }

    /// The word after the host's part of our request, which holds its persistent call or null.
    unsafe fn call(request: *mut Self) -> *mut *mut Persistent {
        // SAFETY: `new` left room for it.
        unsafe { request.byte_add((*internals().request).size).cast() }
    }

    /// An inactive request that keeps a live communicator, or `None` for lack of memory.
    unsafe fn new(communicator: Handle, call: Option<Persistent>) -> Option<*mut Self> {
        let internals = internals();
        // SAFETY: the memory has room for an object of the class and one word.
        unsafe {
            let allocate = || libc::malloc((*internals.request).size + size_of::<usize>()) as usize;
            let memory = Some(SPARE.pop().unwrap_or_else(allocate)).filter(|&memory| memory != 0)?;
            object::construct(memory, internals.request);
            object::retain(communicator);
            let request = memory as *mut Self;
            let fields = &mut *request;
            (fields.kind, fields.state, fields.persistent) = (COLLECTIVE, INACTIVE, call.is_some());
            fields.start = Some(restart);
            fields.free = Some(free);
            fields.cancel = Some(cancel);
            (fields.status.source, fields.status.tag, fields.communicator) = (-1, -1, communicator);
            *Self::call(request) = call.map_or(std::ptr::null_mut(), |call| Box::into_raw(Box::new(call)));
            if !HOOKED.load(Relaxed) && !HOOKED.swap(true, Relaxed) {
                (internals.functions.opal_progress_register)(progress);
            }
            Some(request)
        }
    }

    /// Marks an inactive request as under way.
    unsafe fn activate(request: *mut Self) {
        // SAFETY: no other thread uses an inactive request. The host's completion drops this reference.
        unsafe {
            ((*request).kind, (*request).state, (*request).status.error) = (COLLECTIVE, ACTIVE, 0);
            (*request).complete.store(PENDING, Relaxed);
            object::retain(request as usize);
        }
    }
}

/// Starts a non-blocking call and writes its request to `out`. The rules are those of `Communicator::prepare`.
#[inline(always)]
pub unsafe fn start(
    module: &Module,
    communicator: Handle,
    arguments: &Arguments,
    out: *mut usize,
) -> Outcome {
    // SAFETY: the caller's promises.
    unsafe {
        module.communicator.prepare(arguments, complete).and_then(|call| {
            let request = HostRequest::new(communicator, None).ok_or(MPI_ERR_NO_MEM)?;
            HostRequest::activate(request);
            *out = request as usize;
            call.start(request as usize);
            Ok(())
        })
    }
}

/// Makes a persistent request and writes it to `out`. The rules are those of `Communicator::persist`.
pub unsafe fn persist(
    module: &Module,
    communicator: Handle,
    arguments: &Arguments,
    out: *mut usize,
) -> Outcome {
    // SAFETY: the caller's promises.
    unsafe {
        let allgather = |mine: &[u8], all: &mut [u8]| module.allgather(communicator, mine, all);
        module.communicator.persist(arguments, &allgather, complete).and_then(|call| {
            *out = HostRequest::new(communicator, Some(call)).ok_or(MPI_ERR_NO_MEM)? as usize;
            Ok(())
        })
    }
}

unsafe fn complete(request: usize, code: c_int) {
    // SAFETY: the request is active. This function, unlike the inline one that it wraps, is exported: it completes
    // any request, wakes its waiter and drops a reference.
    unsafe {
        let fields = request as *mut HostRequest;
        if code != 0 {
            // Open MPI 4.1 raises a collective request's error on the world, but this kind's on its communicator.
            ((*fields).kind, (*fields).status.error) = (POINT_TO_POINT, code);
        }
        (internals().functions.ompi_grequest_complete)(request);
    }
}

unsafe extern "C" fn restart(count: usize, requests: *const *mut HostRequest) -> c_int {
    // SAFETY: the host passes that many of our requests.
    unsafe {
        for &request in std::slice::from_raw_parts(requests, count) {
            let call = (*HostRequest::call(request)).as_ref().filter(|_| HostRequest::is_complete(request));
            let Some(call) = call else { return MPI_ERR_REQUEST };
            HostRequest::activate(request);
            call.start(request as usize);
        }
    }
    0
}

unsafe extern "C" fn free(handle: *mut *mut HostRequest) -> c_int {
    let internals = internals();
    // SAFETY: the host passes one of our requests, which is not used again once it is complete and freed.
    unsafe {
        let request = *handle;
        if !HostRequest::is_complete(request) {
            return MPI_ERR_REQUEST;
        }
        let (call, index) = (*HostRequest::call(request), (*request).fortran_index);
        if index != MPI_UNDEFINED {
            (internals.functions.opal_pointer_array_set_item)(internals.fortran_requests, index, 0);
        }
        ((*request).state, (*request).fortran_index) = (INVALID, MPI_UNDEFINED);
        if !call.is_null() {
            drop(Box::from_raw(call));
        }
        // The host frees a failed request before it calls the communicator's handler, so that reference stays.
        if (*request).status.error == 0 || !call.is_null() {
            object::release((*request).communicator);
        }
        if object::destruct_if_last(request as usize) && SPARE.push(request as usize).is_err() {
            libc::free(request.cast());
        }
        *handle = internals.null_request as _;
    }
    0
}

/// MPI does not allow a collective to be cancelled.
extern "C" fn cancel(_: *mut HostRequest, _: c_int) -> c_int {
    MPI_ERR_REQUEST
}

extern "C" fn progress() -> c_int {
    tiercoll_mpi::progress();
    0
}

/// Leaves the host's progress engine, at its end.
pub fn unhook() {
    if HOOKED.swap(false, Relaxed) {
        // SAFETY: the function is registered.
        unsafe { (internals().functions.opal_progress_unregister)(progress) };
    }
}
