//! Large-count calls on a host that has none.
//!
//! A program such as mpi4py uses them wherever it finds them defined, and this library defines them for every host.

use std::ffi::c_int;

use tiercoll_mpi::Handle;

use crate::intercept::Symbol;

/// `MPI_ERR_COUNT` in every ABI.
pub const TOO_LARGE: c_int = 2;

/// The arrays of one call, as `int`s. They last for the call, as those of Open MPI's own Fortran bindings do.
pub struct Arrays {
    len: usize,
    copies: Vec<Vec<c_int>>,
}

impl Arrays {
    /// For a call on a live communicator, whose arrays cover its own group if `local`, and else its peers.
    pub unsafe fn new(communicator: Handle, local: bool) -> Self {
        static IS_INTER: Symbol = Symbol::new("Comm_test_inter");
        static SIZE: Symbol = Symbol::new("Comm_size");
        static REMOTE_SIZE: Symbol = Symbol::new("Comm_remote_size");
        let ask = |symbol: &Symbol| {
            type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
            let mut answer = 0;
            // SAFETY: all three functions have this type.
            unsafe { std::mem::transmute::<usize, Query>(symbol.host())(communicator, &mut answer) };
            answer as usize
        };
        Self { len: ask(if local || ask(&IS_INTER) == 0 { &SIZE } else { &REMOTE_SIZE }), copies: Vec::new() }
    }
}

/// A parameter of a collective.
pub trait Narrow {
    /// The word to pass to the plain form, or `None` if a number does not fit. An array is null or valid.
    unsafe fn narrow(self, arrays: &mut Arrays) -> Option<usize>;
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Narrow for $type {
            unsafe fn narrow(self, _: &mut Arrays) -> Option<usize> {
                Some(self as usize)
            }
        }
    )*};
}

unchanged!(usize, i32, *const i32, *mut u32);

impl Narrow for i64 {
    unsafe fn narrow(self, _: &mut Arrays) -> Option<usize> {
        c_int::try_from(self).ok().map(|count| count as usize)
    }
}

impl Narrow for *const i64 {
    unsafe fn narrow(self, arrays: &mut Arrays) -> Option<usize> {
        if self.is_null() {
            return Some(0);
        }
        // SAFETY: the caller's promise.
        let wide = unsafe { std::slice::from_raw_parts(self, arrays.len) };
        arrays.copies.push(wide.iter().map(|&number| number.try_into().ok()).collect::<Option<_>>()?);
        arrays.copies.last().map(|copy| copy.as_ptr() as usize)
    }
}
