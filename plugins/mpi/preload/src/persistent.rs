//! Persistent calls, and the waits and tests that end them.
//!
//! A generalised request cannot be restarted. So the program holds an ordinary persistent request that is never
//! started, each start makes a generalised one, and that takes the other's place during a wait or a test.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use smallvec::SmallVec;
use tiercoll_mpi::{Arguments, Communicator, Handle, HandleMap, Outcome, Persistent, host};

use crate::collectives::allgather;
use crate::communicators::raise;
use crate::requests::{complete, hurry, launch, raise_failure};
use crate::shell::{free_request, functions, inactive_request};

const REQUEST_NULL: u32 = 0x2c00_0000;
const MPI_ERR_REQUEST: c_int = 19;

struct Entry {
    call: Persistent,
    communicator: Handle,
    /// The generalised request of the present start, or `REQUEST_NULL`.
    active: AtomicU32,
}

static ENTRIES: HandleMap<Entry, 64> = HandleMap::new();
/// How many there are. While there are none, which is always outside the MPICH family, no request is read.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Makes a persistent request and writes it to `out`. The rules are those of `Communicator::persist`.
#[inline(never)]
pub unsafe fn make(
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
        communicator.persist(arguments, &|mine, all| allgather(handle, mine, all), complete).and_then(
            |call| {
                let mut request = 0;
                if let code @ 1.. = inactive_request(handle, &mut request) {
                    return Err(code);
                }
                ENTRIES.insert(request, Entry { call, communicator: handle, active: REQUEST_NULL.into() });
                COUNT.fetch_add(1, Relaxed);
                *out = request as u32;
                Ok(())
            },
        )
    }
}

/// Forgets the requests that the program never freed. What they keep went with MPI, so they are not dropped.
pub fn forget_all() {
    ENTRIES.drain().for_each(std::mem::forget);
    COUNT.store(0, Relaxed);
}

/// Those of `count` requests that are ours, by their places. They must not be freed while these are in use.
#[inline]
unsafe fn ours(count: c_int, requests: *mut u32) -> impl Iterator<Item = (*mut u32, &'static Entry)> {
    let count = if COUNT.load(Relaxed) == 0 || requests.is_null() { 0 } else { count.max(0) as usize };
    // SAFETY: the caller's promises.
    (0..count).filter_map(move |index| unsafe {
        ENTRIES.get(*requests.add(index) as Handle).map(|entry| (requests.add(index), entry))
    })
}

impl Entry {
    /// Starts the call, whose buffers stay valid until it completes.
    unsafe fn start(&self) -> c_int {
        let started = match self.active.load(Relaxed) {
            // SAFETY: the caller's promise, and the last start has completed.
            REQUEST_NULL => launch(self.communicator, |token| unsafe { self.call.start(token) }),
            _ => Err(MPI_ERR_REQUEST),
        };
        let noted = started.map(|request| self.active.store(request, Relaxed));
        noted.map_or_else(|code| raise(self.communicator, code), |()| 0)
    }
}

intercept!("Start", (request: *mut u32), |real| ours(1, request).next().map_or_else(real, |(_, it)| it.start()));

intercept!("Startall", (count: c_int, requests: *mut u32), |real| {
    if ours(count, requests).next().is_none() {
        return real();
    }
    let start = |request| ours(1, request).next().map_or_else(|| (functions().MPI_Start)(request), |it| it.1.start());
    (0..count as usize).map(|index| start(requests.add(index))).find(|&code| code != 0).unwrap_or(0)
});

intercept!("Request_free", (request: *mut u32), |real| {
    if let Some(entry) = ours(1, request).next().and_then(|_| ENTRIES.remove(*request as Handle)) {
        COUNT.fetch_sub(1, Relaxed);
        if entry.active.load(Relaxed) != REQUEST_NULL {
            free_request(entry.active.load(Relaxed) as Handle);
        }
    }
    real()
});

/// Makes the `real` wait or test on `count` requests, with each active one of ours in its holder's place.
#[inline]
unsafe fn completing(count: c_int, requests: *mut u32, real: impl FnOnce() -> c_int) -> c_int {
    if COUNT.load(Relaxed) == 0 {
        return raise_failure(real());
    }
    // SAFETY: the caller passes that many requests, which only this thread is completing.
    unsafe {
        let active = ours(count, requests).filter(|(_, entry)| entry.active.load(Relaxed) != REQUEST_NULL);
        let holders: SmallVec<[_; 8]> =
            active.map(|(place, entry)| (place, entry, place.replace(entry.active.load(Relaxed)))).collect();
        let code = real();
        for (place, entry, holder) in holders {
            entry.active.store(place.replace(holder), Relaxed);
        }
        raise_failure(code)
    }
}

/// Intercepts functions whose first parameters are a count and an array of requests.
macro_rules! completing_many {
    ($($name:literal ($($rest:ident),*))*) => {$(
        intercept!($name, (count: c_int, requests: *mut u32 $(, $rest: usize)*), |real| {
            completing(count, requests, real)
        });
    )*};
}

completing_many! {
    "Waitall"(statuses)
    "Waitany"(index, status)
    "Waitsome"(done, indices, statuses)
    "Testall"(flag, statuses)
    "Testany"(index, flag, status)
    "Testsome"(done, indices, statuses)
    "Request_get_status_all"(flag, statuses)
    "Request_get_status_any"(index, flag, status)
    "Request_get_status_some"(done, indices, statuses)
}

intercept!("Wait", (request: *mut u32, status: usize), |real| {
    completing(1, request, || {
        hurry(request);
        real()
    })
});
intercept!("Test", (request: *mut u32, flag: usize, status: usize), |real| completing(1, request, real));
intercept!("Request_get_status", (request: Handle, flag: *mut c_int, status: usize), |real| {
    let mut holder = request as u32;
    raise_failure(match ours(1, &mut holder).next().map(|(_, entry)| entry.active.load(Relaxed)) {
        None | Some(REQUEST_NULL) => real(),
        Some(active) => (host().mpi.Request_get_status)(active as Handle, flag, status as _),
    })
});
