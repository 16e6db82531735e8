//! The program's communicators: finding ours for a handle, following its info key, and seeing it end.

use std::cell::RefCell;
use std::ffi::{CStr, c_int};
use std::sync::atomic::Ordering::Relaxed;

use tiercoll_mpi::{Communicator, ENABLE_KEY, Handle, HandleMap, LazyHandle, enables, host, never_copy};

use crate::intercept::Symbol;
use crate::shell::{MERGED, attached, functions};

static COMMUNICATORS: HandleMap<Communicator, 256> = HandleMap::new();
/// The attribute whose deletion tells of a communicator that the host frees by itself.
static KEY: LazyHandle = LazyHandle::new();

thread_local! {
    /// The communicators that this thread is freeing. Their attribute callbacks may still make collective calls.
    static ENDING: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// Our side of the communicator in `word`, and its handle, unless its calls go to the host unseen.
///
/// # Safety
/// The communicator is not freed while the reference is in use.
#[inline(always)]
pub unsafe fn find(word: Handle) -> Option<(&'static Communicator, Handle)> {
    let handle = attached()?.handle(word);
    // SAFETY: the caller's promise.
    unsafe { COMMUNICATORS.get(handle).or_else(|| meet(handle)) }.map(|communicator| (communicator, handle))
}

#[cold]
unsafe fn meet(handle: Handle) -> Option<&'static Communicator> {
    let host = host();
    let ending = ENDING.try_with(|ending| ending.borrow().contains(&handle));
    if handle == 0 || handle == host.null_communicator || ending == Ok(true) {
        return None;
    }
    // SAFETY: the callbacks have the types that MPI asks for, and the caller's promise.
    unsafe {
        let key = KEY.get(|| {
            let mut key = 0;
            (host.mpi.Comm_create_keyval)(never_copy, forget, &mut key, 0);
            key as u32 as Handle
        });
        // The world lasts until MPI ends, and Open MPI would lose the memory of an attribute on it.
        if handle == host.world || (host.mpi.Comm_set_attr)(handle, key as c_int, 0) == 0 {
            COMMUNICATORS.insert(handle, Communicator::new(handle));
        }
        COMMUNICATORS.get(handle)
    }
}

extern "C" fn forget(word: Handle, _: c_int, _: usize, _: usize) -> c_int {
    COMMUNICATORS.remove(host().handle(word));
    0
}

/// Gives the attribute's key back, before MPI ends.
pub fn free_key() {
    if let Some(key) = KEY.take() {
        // SAFETY: it is ours, and the host keeps it for the attributes that remain.
        unsafe { (host().mpi.Comm_free_keyval)(&mut (key as c_int)) };
    }
}

/// Forgets every communicator, when MPI has ended.
pub fn forget_all() {
    COMMUNICATORS.drain().for_each(drop);
    KEY.take();
}

/// Gives `code` to the error handler of a communicator, unless the program has freed that, and then returns it.
#[cold]
pub fn raise(handle: Handle, code: c_int) -> c_int {
    // SAFETY: the entry is not used, and says that the communicator is alive.
    unsafe {
        if COMMUNICATORS.get(handle).is_some() {
            (host().mpi.Comm_call_errhandler)(handle, code);
        }
    }
    code
}

/// Runs `free` on the communicator at `place`. Our side ends first, at the same point on every rank.
unsafe fn end(place: usize, free: impl FnOnce() -> c_int) -> c_int {
    let Some(host) = attached().filter(|_| place != 0) else { return free() };
    // SAFETY: the caller passes the address of a handle.
    let handle = unsafe { host.read_handle(place, 0) };
    COMMUNICATORS.remove(handle);
    // A program may free communicators from its exit handlers, after this thread's own values have gone.
    let _ = ENDING.try_with(|ending| ending.borrow_mut().push(handle));
    let code = free();
    let _ = ENDING.try_with(|ending| ending.borrow_mut().pop());
    code
}

intercept!("Comm_free", (comm: usize), |real| end(comm, real));
intercept!("Comm_disconnect", (comm: usize), |real| end(comm, real));

/// Switches the communicator at `place` on or off. It may still be under construction, so the host is not asked.
unsafe fn switch(place: usize, enabled: bool) {
    // SAFETY: the caller passes the address of a handle that it is not freeing.
    unsafe {
        let handle = host().read_handle(place, 0);
        if handle != host().null_communicator {
            COMMUNICATORS.insert(handle, Communicator::new(handle));
            COMMUNICATORS.get(handle).inspect(|communicator| communicator.set_enabled(enabled));
        }
    }
}

/// After a call that ended with `code`, applies our key in a live `info` to the communicator at `place`.
/// The MPICH family drops the keys that it does not know, so they cannot be read later.
unsafe fn follow(code: c_int, info: Handle, place: usize) -> c_int {
    if attached().is_some_and(|host| code == 0 && host.handle(info) != host.null_info) {
        let (mut value, mut found) = ([0u8; 64], 0);
        // SAFETY: the caller's promises, and the host writes at most that many bytes and a terminator.
        unsafe {
            (functions().MPI_Info_get)(info, ENABLE_KEY.as_ptr(), 63, value.as_mut_ptr(), &mut found);
            if let Some(enabled) =
                CStr::from_bytes_until_nul(&value).ok().filter(|_| found != 0).and_then(enables)
            {
                switch(place, enabled);
            }
        }
    }
    code
}

intercept!("Comm_set_info", (comm: Handle, info: Handle), |real| follow(real(), info, &raw const comm as usize));
intercept!("Comm_dup_with_info", (comm: Handle, info: Handle, new: usize), |real| follow(real(), info, new));
intercept!("Comm_idup_with_info", (comm: Handle, info: Handle, new: usize, request: usize), |real| {
    // A program that probes for this function finds ours, even on a host from before MPI 4.
    static PLAIN: Symbol = Symbol::new("Comm_idup");
    type Plain = unsafe extern "C" fn(Handle, usize, usize) -> c_int;
    let plain = || std::mem::transmute::<usize, Plain>(PLAIN.host())(comm, new, request);
    follow(if SYMBOL.find().is_some() { real() } else { plain() }, info, new)
});
intercept!("Comm_split_type", (comm: Handle, kind: c_int, key: c_int, info: Handle, new: usize), |real| {
    follow(real(), info, new)
});
intercept!("Comm_create_from_group", (group: Handle, tag: usize, info: Handle, handler: Handle, new: usize), |real| {
    MERGED.store(true, Relaxed);
    follow(real(), info, new)
});

intercept!("Intercomm_merge", (comm: Handle, high: c_int, new: usize), |real| {
    MERGED.store(true, Relaxed);
    real()
});
