//! Large-count calls that go to a host that has none.
//!
//! A program such as mpi4py uses them wherever it finds them defined, and this library defines them for every host.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use tiercoll_mpi::Collective::*;
use tiercoll_mpi::{Arguments, Family, Handle, Library, say};

use crate::intercept::Symbol;

/// `MPI_ERR_COUNT` in every ABI.
const TOO_LARGE: c_int = 2;

/// The arrays of requests, which a host may read until they end. Each goes when its handle names a later request.
static IN_USE: Mutex<BTreeMap<Handle, Vec<Vec<c_int>>>> = Mutex::new(BTreeMap::new());

/// One call on its way to the plain form.
pub struct Narrowing {
    name: &'static str,
    family: Family,
    communicator: Handle,
    /// Whether MPI reads the parameters of the send side, and those of the receive side, on this rank.
    sends: bool,
    receives: bool,
    /// The length of its arrays, and their copies.
    len: usize,
    arrays: Vec<Vec<c_int>>,
}

impl Narrowing {
    /// For the call `MPI_{name}_c` on a live communicator.
    pub unsafe fn new(name: &'static str, communicator: Handle, arguments: &Arguments) -> Self {
        static IS_INTER: Symbol = Symbol::new("Comm_test_inter");
        static RANK: Symbol = Symbol::new("Comm_rank");
        static SIZE: Symbol = Symbol::new("Comm_size");
        static REMOTE_SIZE: Symbol = Symbol::new("Comm_remote_size");
        let ask = |symbol: &Symbol| {
            type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
            let mut answer = 0;
            // SAFETY: all four functions have this type.
            unsafe { std::mem::transmute::<usize, Query>(symbol.host())(communicator, &mut answer) };
            answer
        };
        let family = Library::get().map_or(Family::Mpich, |library| library.family);
        let ((collective, [from, to], root), inter) = (arguments.outline(), ask(&IS_INTER) != 0);
        // In the root's group of an intercommunicator, `root` is negative and only the root takes part.
        let (is_root, is_leaf) = (root == if inter { family.root() } else { ask(&RANK) }, root >= 0);
        let (sends, receives) = match collective {
            Gather | Gatherv | Reduce => (is_leaf, is_root),
            Scatter | Scatterv | Bcast => (is_root, is_leaf),
            _ => (true, true),
        };
        Self {
            name,
            family,
            communicator,
            sends: sends && from != family.in_place(),
            receives: receives && to != family.in_place(),
            len: ask(if inter && collective != ReduceScatter { &REMOTE_SIZE } else { &SIZE }) as usize,
            arrays: Vec::new(),
        }
    }

    /// Whether MPI reads the parameter that [`tiercoll_mpi::collectives!`] calls `parameter`.
    fn reads(&self, parameter: &str) -> bool {
        match parameter {
            "sent" | "whence" => self.sends,
            "got" | "at" => self.receives,
            _ => self.sends || self.receives,
        }
    }

    /// Raises the error for a number that does not fit, as the host would for a count that it cannot take. By
    /// default that ends the job, whose other ranks may have found nothing wrong.
    pub unsafe fn refuse(self) -> c_int {
        static RAISE: Symbol = Symbol::new("Comm_call_errhandler");
        type Raise = unsafe extern "C" fn(Handle, c_int) -> c_int;
        let name = self.name;
        say(format_args!("MPI_{name}_c has a count or displacement past the 32 bits that this MPI takes"));
        // SAFETY: this is the function's type, and the communicator is alive.
        unsafe { std::mem::transmute::<usize, Raise>(RAISE.host())(self.communicator, TOO_LARGE) };
        TOO_LARGE
    }

    /// Passes on the `code` of the plain form. `request` is where that wrote its request, or 0 if it blocked.
    pub unsafe fn end(self, code: c_int, request: usize) -> c_int {
        if code == 0 && request != 0 && !self.arrays.is_empty() {
            let mut handle: Handle = 0;
            // SAFETY: the host has written a handle there, which fills the low bytes of a word.
            unsafe { (&raw mut handle).cast::<u8>().copy_from(request as _, self.family.handle_bytes()) };
            IN_USE.lock().unwrap().insert(handle, self.arrays);
        }
        code
    }
}

/// A parameter of a collective.
pub trait Narrow {
    /// The word to pass to the plain form, or `None` if a number does not fit. An array that MPI reads is null or
    /// valid.
    unsafe fn narrow(self, name: &str, call: &mut Narrowing) -> Option<usize>;
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Narrow for $type {
            unsafe fn narrow(self, _: &str, _: &mut Narrowing) -> Option<usize> {
                Some(self as usize)
            }
        }
    )*};
}

unchanged!(usize, i32, *const i32, *mut u32);

impl Narrow for i64 {
    unsafe fn narrow(self, name: &str, call: &mut Narrowing) -> Option<usize> {
        if call.reads(name) { c_int::try_from(self).ok().map(|count| count as usize) } else { Some(0) }
    }
}

impl Narrow for *const i64 {
    unsafe fn narrow(self, name: &str, call: &mut Narrowing) -> Option<usize> {
        if self.is_null() || !call.reads(name) {
            return Some(0);
        }
        // SAFETY: the caller's promise.
        let wide = unsafe { std::slice::from_raw_parts(self, call.len) };
        call.arrays.push(wide.iter().map(|&number| number.try_into().ok()).collect::<Option<_>>()?);
        call.arrays.last().map(|copy| copy.as_ptr() as usize)
    }
}
