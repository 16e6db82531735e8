//! The functions in the tables, which turn NCCL's arguments into the core's and its outcomes into codes.
//!
//! Each is unsafe in one way: its arguments must be what NCCL's interface says, and each comm, registration or
//! request one that this plugin gave and that has not been closed or found done.

pub mod collnet;
pub mod net;

use std::ffi::c_int;
use std::ptr::null_mut;

use tiercoll::Span;

use crate::abi::{Code, DMABUF, LONGEST, Logger, Opaque};
use crate::connection::{Handle, Listener};
use crate::device::{self, Device};
use crate::log::{self, Result, answer};
use crate::tables::Out;

/// One version's description of a device.
pub trait Properties {
    fn of(device: &'static Device, index: c_int, pointers: c_int) -> Self;
}

/// A size, in whichever type a version has.
pub trait Size: Copy + TryInto<usize> + std::fmt::Display {
    fn checked(self, longest: usize) -> Result<usize> {
        let size = self.try_into().ok().filter(|&size| size <= longest);
        size.ok_or_else(|| Code::ARGUMENT.because(format!("a size of {self} is not between 0 and {longest}")))
    }

    fn at(self, address: Opaque) -> Result<Span> {
        Ok(Span::new(address as usize, self.checked(LONGEST)?))
    }
}

impl Size for c_int {}
impl Size for u32 {}
impl Size for usize {}

/// Answers a call that gives NCCL a pointer. The place is written even on failure, since it may hold a hint.
#[inline]
unsafe fn give(out: Out, work: impl FnOnce() -> Result<Option<Opaque>>) -> Code {
    let mut given = None;
    let code = answer(|| work().map(|pointer| given = pointer));
    // SAFETY: see the module.
    unsafe { out.write(given.unwrap_or(null_mut())) };
    code
}

fn boxed<T>(value: T) -> Opaque {
    Box::into_raw(Box::new(value)).cast()
}

/// Frees what [`boxed`] gave, or nothing for null.
unsafe fn free<T>(pointer: Opaque) -> Code {
    answer(|| {
        // SAFETY: see the module.
        drop((!pointer.is_null()).then(|| unsafe { Box::from_raw(pointer.cast::<T>()) }));
        Ok(())
    })
}

/// NCCL before 2.13 has no code for a peer's failure.
fn old(code: Code) -> Code {
    if code == Code::REMOTE { Code::SYSTEM } else { code }
}

/// A context is only its traffic class plus one, so there is nothing to finalize, even after a failed start.
fn class_of(context: Opaque) -> Option<u8> {
    (context as usize).checked_sub(1).and_then(|class| class.try_into().ok())
}

pub unsafe extern "C" fn init(logger: Option<Logger>) -> Code {
    log::install(logger);
    answer(|| device::all().map(drop))
}

pub unsafe extern "C" fn finalize(_: Opaque) -> Code {
    Code::SUCCESS
}

pub unsafe extern "C" fn devices(count: *mut c_int) -> Code {
    // SAFETY: see the module.
    answer(|| device::all().map(|all| unsafe { count.write(all.len() as c_int) }))
}

unsafe fn describe<P: Properties>(index: c_int, to: *mut P, pointers: c_int) -> Code {
    // SAFETY: see the module.
    answer(|| device::get(index).map(|it| unsafe { to.write(P::of(it, index, it.pointers & pointers)) }))
}

pub unsafe extern "C" fn properties<P: Properties>(index: c_int, to: *mut P) -> Code {
    // SAFETY: see the module.
    unsafe { describe(index, to, !0) }
}

pub unsafe extern "C" fn properties_v4<P: Properties>(index: c_int, to: *mut P) -> Code {
    // SAFETY: see the module.
    unsafe { describe(index, to, !DMABUF) }
}

pub unsafe extern "C" fn listen(index: c_int, handle: Opaque, out: Out) -> Code {
    // SAFETY: see the module.
    unsafe { listen_v11(null_mut(), index, handle, out) }
}

pub unsafe extern "C" fn listen_v11(context: Opaque, index: c_int, handle: Opaque, out: Out) -> Code {
    // SAFETY: see the module. Every version's handle has room for ours.
    unsafe {
        give(out, || {
            let listener = Listener::open(device::get(index)?, class_of(context))?;
            handle.cast::<Handle>().write_unaligned(listener.handle);
            Ok(Some(boxed(Some(listener))))
        })
    }
}

pub unsafe extern "C" fn close_listen(listener: Opaque) -> Code {
    // SAFETY: see the module.
    unsafe { free::<Option<Listener>>(listener) }
}

/// The listener behind a comm. Collnet takes it out, since NCCL never closes one whose `connect` has failed.
unsafe fn listener<'a>(comm: Opaque) -> &'a mut Option<Listener> {
    // SAFETY: see the module.
    unsafe { &mut *comm.cast() }
}
