//! Non-blocking calls as generalised requests, advanced from MPICH's progress hook.
//!
//! Only the MPICH family gets here, so requests are 32 bits wide.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use tiercoll_mpi::{Arguments, Communicator, Handle, Outcome};

use crate::communicators::raise;
use crate::shell::functions;

const STREAM_NULL: c_int = 0x3c00_0000;
const ASYNC_NO_PROGRESS: c_int = 0;
const ASYNC_DONE: c_int = 1;
/// How many polls a wait makes before it enters the host.
const HURRY: u32 = 64;

/// Twice the number of calls under way, plus 1 while the hook is registered.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
/// The request that was started last, until it completes.
static LATEST: AtomicUsize = AtomicUsize::new(0);
/// Whether any request has ever failed.
static ANY_FAILED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The communicator and code of a failed request that this thread's present MPI call has come across.
    static FAILURE: Cell<Option<(Handle, c_int)>> = const { Cell::new(None) };
}

/// What a generalised request and its call share.
struct Ticket {
    request: AtomicUsize,
    communicator: Handle,
    code: AtomicI32,
}

/// Starts a non-blocking call and writes its request to `out`. The rules are those of `Communicator::prepare`.
#[inline(never)]
pub unsafe fn start(
    communicator: &Communicator,
    handle: Handle,
    arguments: &Arguments,
    out: *mut u32,
) -> Outcome {
    if out.is_null() {
        return Outcome::Host;
    }
    // SAFETY: the caller's promises.
    unsafe {
        communicator.prepare(arguments, complete).and_then(|call| {
            *out = launch(handle, |token| call.start(token))?;
            Ok(())
        })
    }
}

/// Makes a request, and has `start` begin a call whose completion is [`complete`] with the given token.
pub fn launch(communicator: Handle, start: impl FnOnce(usize)) -> Result<u32, c_int> {
    let (functions, mut request) = (functions(), 0);
    let ticket = Arc::new(Ticket { request: 0.into(), communicator, code: 0.into() });
    let state = Arc::into_raw(ticket.clone()) as usize;
    // SAFETY: the callbacks have the types that MPI asks for, and `state` is a reference for `free` to drop.
    let code = unsafe { (functions.MPI_Grequest_start)(query, free, ignore_cancel, state, &mut request) };
    if code != 0 {
        return Err(code);
    }
    ticket.request.store(request, Relaxed);
    LATEST.store(request, Relaxed);
    UNDER_WAY.fetch_add(2, AcqRel);
    start(Arc::into_raw(ticket) as usize);
    let needs_hook = |count: usize| (count != 0 && count & 1 == 0).then_some(count | 1);
    if let (Ok(_), Some(register)) =
        (UNDER_WAY.fetch_update(AcqRel, Acquire, needs_hook), functions.MPIX_Async_start)
    {
        // SAFETY: the hook has the type that MPICH asks for.
        unsafe { register(hook, 0, STREAM_NULL) };
    }
    Ok(request as u32)
}

/// Completes the request of a token from [`launch`], once.
pub unsafe fn complete(token: usize, code: c_int) {
    // SAFETY: the token is a reference to the ticket of a request that is under way.
    unsafe {
        let ticket = Arc::from_raw(token as *const Ticket);
        ticket.code.store(code, Relaxed);
        let request = ticket.request.load(Relaxed);
        if LATEST.load(Relaxed) == request {
            LATEST.store(0, Relaxed);
        }
        UNDER_WAY.fetch_sub(2, AcqRel);
        (functions().MPI_Grequest_complete)(request);
    }
}

/// Before a wait for `request`, gives the latest call a moment to complete: one turn of the host's progress engine
/// takes longer than a small call does.
#[inline]
pub unsafe fn hurry(request: *const u32) {
    for _ in 0..HURRY {
        let latest = LATEST.load(Relaxed);
        // SAFETY: the caller passes null or the address of a request.
        if latest == 0 || unsafe { request.as_ref() } != Some(&(latest as u32)) {
            break;
        }
        tiercoll_mpi::progress();
    }
}

extern "C" fn hook(_: usize) -> c_int {
    tiercoll_mpi::progress();
    let idle = UNDER_WAY.load(Relaxed) == 1 && UNDER_WAY.compare_exchange(1, 0, AcqRel, Relaxed).is_ok();
    if idle { ASYNC_DONE } else { ASYNC_NO_PROGRESS }
}

/// The host would raise a generalised request's error on the wrong communicator, so [`raise_failure`] does it.
unsafe extern "C" fn query(state: usize, _status: usize) -> c_int {
    // SAFETY: the request holds a reference to its ticket.
    let ticket = unsafe { &*(state as *const Ticket) };
    if let code @ 1.. = ticket.code.load(Relaxed) {
        FAILURE.set(Some((ticket.communicator, code)));
        ANY_FAILED.store(true, Relaxed);
    }
    0
}

unsafe extern "C" fn free(state: usize) -> c_int {
    // SAFETY: the host calls this once, for the request's reference.
    drop(unsafe { Arc::from_raw(state as *const Ticket) });
    0
}

/// MPI does not allow a collective to be cancelled.
pub extern "C" fn ignore_cancel(_: usize, _: c_int) -> c_int {
    0
}

/// The result of a wait or test for which the host gave `code`.
#[inline]
pub fn raise_failure(code: c_int) -> c_int {
    let failure = ANY_FAILED.load(Relaxed).then(|| FAILURE.take()).flatten();
    failure.map_or(code, |(communicator, code)| raise(communicator, code))
}
