//! Ending non-blocking calls, and starting persistent ones.

use std::ffi::c_int;

use tiercoll::Result;
use tiercoll::raw::Flight;

use crate::status::{Out, free, given, guard, invalid, null, tiercoll_status};

/// A non-blocking or a persistent call.
pub struct tiercoll_request {
    pub(crate) flight: Flight,
    pub(crate) is_persistent: bool,
}

/// Has `advance` look at a request, and frees a non-blocking one that has ended. A null request has.
///
/// # Safety
/// The handle is null, or a request that no other thread is using.
unsafe fn end(handle: &mut *mut tiercoll_request, advance: fn(&mut Flight) -> Result<bool>) -> Result<bool> {
    // SAFETY: the caller's promise.
    let Some(request) = (unsafe { handle.as_mut() }) else { return Ok(true) };
    let outcome = advance(&mut request.flight);
    if !request.is_persistent && outcome != Ok(false) {
        // SAFETY: as above.
        unsafe { free(handle) };
    }
    outcome
}

/// Waits for a call to end. A non-blocking request is then freed and `*request` cleared, even after an error; a
/// persistent one can be started again. It returns at once if `*request` is NULL or not under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_wait(request: *mut *mut tiercoll_request) -> tiercoll_status {
    // SAFETY: the program passes null or a valid pointer, to null or a request.
    guard(|| unsafe { end(given(request, "request")?, |flight| flight.wait().map(|()| true)) }.map(drop))
}

/// Like `tiercoll_wait` for each of `count` requests. It waits for all, and reports the first that failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_wait_all(
    requests: *mut *mut tiercoll_request,
    count: usize,
) -> tiercoll_status {
    guard(|| {
        if requests.is_null() && count > 0 {
            return Err(null("requests"));
        } else if count > isize::MAX as usize / size_of::<usize>() {
            return Err(invalid(format_args!("{count} requests overflow the addresses")));
        }
        let mut outcome = Ok(());
        for index in 0..count {
            // SAFETY: the program passes that many, each null or a request.
            let ended = unsafe { end(&mut *requests.add(index), |flight| flight.wait().map(|()| true)) };
            outcome = outcome.and(ended.map(drop));
        }
        outcome
    })
}

/// Advances the process's calls. If this one has ended, well or not, it sets `*ended` to 1 and does as
/// `tiercoll_wait`. Otherwise it sets `*ended` to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_test(
    request: *mut *mut tiercoll_request,
    ended: *mut c_int,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers.
    guard(|| unsafe {
        let ended = Out::new(ended, "ended", 1)?;
        end(given(request, "request")?, Flight::test).map(|has_ended| ended.set(has_ended.into()))
    })
}

/// Starts a persistent call that is not under way. Ranks may start their persistent calls in different orders.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_start(request: *mut tiercoll_request) -> tiercoll_status {
    // SAFETY: the program passes null or a request, whose buffers it leaves alone until the call has ended.
    guard(|| unsafe {
        match given(request, "request")? {
            tiercoll_request { flight, is_persistent: true } => flight.start(),
            _ => Err(invalid("only a persistent request can be started")),
        }
    })
}

/// Frees a request that is not under way, unless `*request` is NULL, and clears `*request`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_request_free(request: *mut *mut tiercoll_request) -> tiercoll_status {
    // SAFETY: the program passes null or a valid pointer, to null or a request.
    guard(|| unsafe {
        let handle = given(request, "request")?;
        if handle.as_ref().is_some_and(|request| request.flight.is_under_way()) {
            return Err(invalid("the request is under way: wait for it, or abort its team"));
        }
        free(handle);
        Ok(())
    })
}
