//! The end of MPI: `MPI_Finalize` or the last `MPI_Session_finalize`, whichever is later.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tiercoll_mpi::Handle;

use crate::shell::{attached, end_idle_request, forget_idle_request};
use crate::{communicators, persistent};

static SESSIONS: AtomicUsize = AtomicUsize::new(0);

fn end(finalize: impl FnOnce() -> c_int) -> c_int {
    tiercoll_mpi::prepare_to_finish();
    end_idle_request();
    communicators::free_key();
    // The program's attribute callbacks run in here, and may still make collective calls.
    let code = finalize();
    persistent::forget_all();
    communicators::forget_all();
    forget_idle_request();
    tiercoll_mpi::finish();
    code
}

intercept!("Finalize", (), |real| {
    let last = attached().is_some_and(|host| host.has_world()) && SESSIONS.load(Relaxed) == 0;
    if last { end(real) } else { real() }
});

intercept!("Session_init", (info: Handle, handler: Handle, session: usize), |real| {
    let code = real();
    SESSIONS.fetch_add(usize::from(code == 0), Relaxed);
    code
});

intercept!("Session_finalize", (session: usize), |real| {
    let open = SESSIONS.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
    let last = open == Ok(1) && attached().is_some_and(|host| !host.has_world());
    if last { end(real) } else { real() }
});
