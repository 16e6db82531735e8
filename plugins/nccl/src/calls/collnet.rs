//! The collnet tables' own functions. See [the parent](super) for why they are unsafe.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Once;
use std::task::Poll;

use tiercoll::Span;

use super::{Properties, Size, boxed, describe, free, give, listener, old};
use crate::abi::{Code, HOST, LONGEST, Logger, Opaque, Part};
use crate::collective::{self, Comm, Reducer, Window};
use crate::connection::Handle;
use crate::device;
use crate::environment::{flag, number};
use crate::log::{self, Result, answer};
use crate::tables::{Out, ncclCollNetPlugin_v11, ncclCollNetPlugin_v12};

/// The most parts of one window.
const PARTS: usize = 1 << 16;

unsafe fn comm<'a>(comm: Opaque) -> &'a Comm {
    // SAFETY: see the module.
    unsafe { &*comm.cast() }
}

/// NCCL gives a device one set of properties, collnet's if there are any. Collnet reduces in main memory, so where
/// the net has GPUDirect, it starts only if it was asked for, which turns that off.
fn start() -> Result {
    match device::all() {
        Ok(all) if all.iter().all(|device| device.pointers == HOST) => Ok(()),
        _ => Err(Code::INTERNAL.because("")),
    }
}

pub unsafe extern "C" fn init(logger: Option<Logger>) -> Code {
    log::install(logger);
    answer(start)
}

/// Whether allgather is turned off, and whether reduce-scatter is.
fn disabled() -> Result<[bool; 2]> {
    Ok([flag("NCCL_SHARP_DISABLE_ALLGATHER")?, flag("NCCL_SHARP_DISABLE_REDUCE_SCATTER")?])
}

/// The releases that take this version call an entry even if it is null, so none can be taken out.
pub unsafe extern "C" fn init_v8(logger: Option<Logger>) -> Code {
    log::install(logger);
    answer(|| {
        if disabled()?.contains(&true) {
            log::warn("collnet is not used: before 2.28, NCCL cannot do without just one of its collectives");
            return Err(Code::USAGE.because(""));
        }
        start()
    })
}

/// NCCL runs its own algorithm for a collective whose entry is null.
pub unsafe extern "C" fn init_v11(out: Out, _: u64, logger: Option<Logger>) -> Code {
    static TRIMMED: Once = Once::new();
    log::install(logger);
    // SAFETY: see the module. NCCL reads a table's collectives only after this has returned.
    answer(|| unsafe {
        out.write(null_mut());
        let [allgather, reduce_scatter] = disabled()?;
        TRIMMED.call_once(|| {
            if allgather {
                (ncclCollNetPlugin_v11.allgather, ncclCollNetPlugin_v12.allgather) = (None, None);
            }
            if reduce_scatter {
                (ncclCollNetPlugin_v11.reduce_scatter, ncclCollNetPlugin_v12.reduce_scatter) = (None, None);
            }
        });
        start()
    })
}

pub unsafe extern "C" fn properties<P: Properties>(index: c_int, to: *mut P) -> Code {
    // SAFETY: see the module.
    unsafe { describe(index, to, HOST) }
}

pub unsafe extern "C" fn connect(handles: Out, ranks: c_int, rank: c_int, comm: Opaque, out: Out) -> Code {
    // SAFETY: see the module. There is a handle for each rank.
    old(unsafe {
        give(out, || {
            let listener =
                listener(comm).take().ok_or_else(|| Code::USAGE.because("the listener is spent"))?;
            let read = |rank| (*handles.add(rank)).cast::<Handle>().read_unaligned();
            let handles: Vec<Handle> = (0..ranks.checked(usize::MAX)?).map(read).collect();
            Ok(Some(boxed(Comm::join(listener, &handles, rank.checked(handles.len().saturating_sub(1))?)?)))
        })
    })
}

pub unsafe extern "C" fn close(comm: Opaque) -> Code {
    // SAFETY: see the module.
    unsafe { free::<Comm>(comm) }
}

pub unsafe extern "C" fn supports(kind: c_int, op: c_int, to: *mut c_int) -> Code {
    answer(|| {
        let takes_all = number("NCCL_SHARP_V3_DATATYPES")? != Some(0);
        // SAFETY: see the module.
        unsafe { to.write(Reducer::of(kind, op).is_ok_and(|it| takes_all || !it.is_recent()).into()) };
        Ok(())
    })
}

/// Teams register what they need by themselves. NCCL takes a null registration for a failed one.
pub unsafe extern "C" fn register<S: Size>(comm: Opaque, _: Opaque, _: S, kind: c_int, out: Out) -> Code {
    let refusal = || Code::ARGUMENT.because(format!("collnet takes no memory of type {kind}"));
    // SAFETY: see the module.
    unsafe { give(out, || if kind == HOST { Ok(Some(comm)) } else { Err(refusal()) }) }
}

/// NCCL has one buffer of main memory for all its collectives. When it aborts, it frees that before it closes the comm.
pub unsafe extern "C" fn deregister(on: Opaque, _: Opaque) -> Code {
    answer(|| {
        // SAFETY: see the module.
        unsafe { comm(on) }.recall();
        Ok(())
    })
}

pub unsafe extern "C" fn allreduce<S: Size>(
    on: Opaque,
    from: Opaque,
    to: Opaque,
    count: S,
    kind: c_int,
    op: c_int,
    _: Opaque,
    _: Opaque,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    old(unsafe {
        give(out, || {
            let reducer = Reducer::of(kind, op)?;
            let len = count.checked(LONGEST / reducer.size())? * reducer.size();
            comm(on).allreduce(len.at(from)?, len.at(to)?, reducer)
        })
    })
}

unsafe fn spans<S: Size>(count: c_int, parts: *const Part<S>) -> Result<Vec<Span>> {
    // SAFETY: see the module. There are `count` parts.
    let parts = (0..count.checked(PARTS)?).map(|index| unsafe { *parts.add(index) });
    parts.map(|part| part.size.at(part.address)).collect()
}

pub unsafe extern "C" fn allgather<S: Size>(
    on: Opaque,
    own: Opaque,
    count: c_int,
    parts: *const Part<S>,
    block: usize,
    offset: usize,
    len: usize,
    _: Opaque,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    unsafe {
        give(out, || {
            comm(on).allgather(own as usize, Window { parts: spans(count, parts)?, block, offset, len })
        })
    }
}

pub unsafe extern "C" fn reduce_scatter<S: Size>(
    on: Opaque,
    count: c_int,
    parts: *const Part<S>,
    own: Opaque,
    block: usize,
    offset: usize,
    len: usize,
    kind: c_int,
    op: c_int,
    _: Opaque,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    unsafe {
        give(out, || {
            let window = Window { parts: spans(count, parts)?, block, offset, len };
            comm(on).reduce_scatter(window, own as usize, Reducer::of(kind, op)?)
        })
    }
}

/// Main memory needs no flush.
pub unsafe extern "C" fn flush(_: Opaque, _: Opaque, _: c_int, _: Opaque, out: Out) -> Code {
    // SAFETY: see the module.
    unsafe { give(out, || Ok(None)) }
}

pub unsafe extern "C" fn test(request: Opaque, done: *mut c_int, size: *mut c_int) -> Code {
    // SAFETY: see the module. `size` may be null.
    answer(|| unsafe {
        done.write(0);
        if let Poll::Ready(len) = collective::test(request)? {
            done.write(1);
            if !size.is_null() {
                size.write(len as c_int);
            }
        }
        Ok(())
    })
}

pub unsafe extern "C" fn test_v4(request: Opaque, done: *mut c_int, size: *mut c_int) -> Code {
    // SAFETY: see the module.
    old(unsafe { test(request, done, size) })
}
