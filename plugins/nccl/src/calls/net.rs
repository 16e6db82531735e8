//! The net tables' own functions. See [the parent](super) for why they are unsafe.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::task::Poll;

use tiercoll::Span;
use tiercoll::transport::Registration;

use super::{Size, boxed, class_of, free, give, listener, old};
use crate::abi::{CUDA, Code, GROUP, HOST, Logger, Opaque};
use crate::connection::{self, Handle, patiently};
use crate::device;
use crate::log::{Result, answer};
use crate::tables::Out;
use crate::transfer::{self, Buffer, Comm};

unsafe fn comm<'a>(comm: Opaque) -> &'a Comm {
    // SAFETY: see the module.
    unsafe { &*comm.cast() }
}

pub unsafe extern "C" fn init_v11(
    out: Out,
    _: u64,
    class: *const c_int,
    logger: Option<Logger>,
    _: Opaque,
) -> Code {
    // SAFETY: see the module. The configuration is one `int`, which is negative for none.
    unsafe {
        let class = class.as_ref().and_then(|&class| u8::try_from(class).ok());
        out.write(class.map_or(null_mut(), |class| (usize::from(class) + 1) as Opaque));
        super::init(logger)
    }
}

unsafe fn call(context: Opaque, index: c_int, handle: Opaque) -> Result<Option<Opaque>> {
    // SAFETY: see the module.
    let handle = unsafe { handle.cast::<Handle>().read_unaligned() };
    Ok(connection::connect(device::get(index)?, class_of(context), &handle)?.map(boxed))
}

pub unsafe extern "C" fn connect_v4(index: c_int, handle: Opaque, out: Out) -> Code {
    // SAFETY: see the module.
    old(unsafe { give(out, || patiently(|| call(null_mut(), index, handle)).map(Some)) })
}

pub unsafe extern "C" fn connect_v6(index: c_int, handle: Opaque, out: Out) -> Code {
    // SAFETY: see the module.
    unsafe { connect_v11(null_mut(), index, handle, out, null_mut()) }
}

pub unsafe extern "C" fn connect_v8(index: c_int, handle: Opaque, out: Out, _: Out) -> Code {
    // SAFETY: see the module.
    unsafe { connect_v6(index, handle, out) }
}

pub unsafe extern "C" fn connect_v11(
    context: Opaque,
    index: c_int,
    handle: Opaque,
    out: Out,
    _: Out,
) -> Code {
    // SAFETY: see the module.
    unsafe { give(out, || call(context, index, handle)) }
}

unsafe fn take_call(comm: Opaque) -> Result<Option<Opaque>> {
    // SAFETY: see the module.
    let listener =
        unsafe { listener(comm) }.as_mut().ok_or_else(|| Code::USAGE.because("the listener is spent"))?;
    Ok(listener.accept()?.map(boxed))
}

pub unsafe extern "C" fn accept_v4(listener: Opaque, out: Out) -> Code {
    // SAFETY: see the module.
    old(unsafe { give(out, || patiently(|| take_call(listener)).map(Some)) })
}

pub unsafe extern "C" fn accept_v6(listener: Opaque, out: Out) -> Code {
    // SAFETY: see the module.
    unsafe { give(out, || take_call(listener)) }
}

pub unsafe extern "C" fn accept_v8(listener: Opaque, out: Out, _: Out) -> Code {
    // SAFETY: see the module.
    unsafe { accept_v6(listener, out) }
}

pub unsafe extern "C" fn close(comm: Opaque) -> Code {
    // SAFETY: see the module.
    unsafe { free::<Comm>(comm) }
}

unsafe fn keep(
    on: Opaque,
    address: Opaque,
    size: impl Size,
    kind: c_int,
    dmabuf: Option<(c_int, u64)>,
    out: Out,
) -> Code {
    // SAFETY: see the module. NCCL keeps the memory until it has deregistered it.
    unsafe {
        give(out, || {
            let (comm, span) = (comm(on), Span::new(address as usize, size.checked(usize::MAX)?));
            if ![HOST, CUDA].contains(&kind) || kind == CUDA && comm.device.pointers == HOST {
                return Err(Code::ARGUMENT.because(format!("{} takes no memory of type {kind}", comm.device)));
            }
            let failed = |error| {
                Code::SYSTEM.because(format!("{} cannot register {size} bytes: {error}", comm.device))
            };
            Ok(Some(boxed(comm.network.register(span, dmabuf).map_err(failed)?)))
        })
    }
}

pub unsafe extern "C" fn register<S: Size>(
    comm: Opaque,
    address: Opaque,
    size: S,
    kind: c_int,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    unsafe { keep(comm, address, size, kind, None, out) }
}

pub unsafe extern "C" fn register_dmabuf(
    comm: Opaque,
    address: Opaque,
    size: usize,
    kind: c_int,
    offset: u64,
    descriptor: c_int,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    unsafe { keep(comm, address, size, kind, (descriptor >= 0).then_some((descriptor, offset)), out) }
}

pub unsafe extern "C" fn deregister(on: Opaque, registration: Opaque) -> Code {
    // SAFETY: see the module.
    answer(|| unsafe {
        if !registration.is_null() {
            comm(on).recall(registration);
            drop(Box::from_raw(registration.cast::<Registration>()));
        }
        Ok(())
    })
}

pub unsafe extern "C" fn send<S: Size>(
    on: Opaque,
    address: Opaque,
    size: S,
    tag: c_int,
    registration: Opaque,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    unsafe { give(out, || comm(on).start(&[Buffer { span: size.at(address)?, tag, registration }])) }
}

pub unsafe extern "C" fn send_v4(
    comm: Opaque,
    address: Opaque,
    size: c_int,
    registration: Opaque,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    old(unsafe { send(comm, address, size, 0, registration, out) })
}

pub unsafe extern "C" fn send_v11(
    comm: Opaque,
    address: Opaque,
    size: usize,
    tag: c_int,
    registration: Opaque,
    _: Opaque,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    unsafe { send(comm, address, size, tag, registration, out) }
}

pub unsafe extern "C" fn receive<S: Size>(
    on: Opaque,
    count: c_int,
    addresses: Out,
    sizes: *mut S,
    tags: *mut c_int,
    registrations: Out,
    out: Out,
) -> Code {
    // SAFETY: see the module. Each array has `count` entries.
    unsafe {
        give(out, || {
            let mut buffers = [Buffer::EMPTY; GROUP];
            let buffers = &mut buffers[..count.checked(GROUP)?];
            for (index, buffer) in buffers.iter_mut().enumerate() {
                let span = (*sizes.add(index)).at(*addresses.add(index))?;
                *buffer = Buffer { span, tag: *tags.add(index), registration: *registrations.add(index) };
            }
            comm(on).start(buffers)
        })
    }
}

pub unsafe extern "C" fn receive_v4(
    comm: Opaque,
    mut address: Opaque,
    mut size: c_int,
    mut registration: Opaque,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    old(unsafe { receive(comm, 1, &mut address, &mut size, &mut 0, &mut registration, out) })
}

pub unsafe extern "C" fn receive_v11(
    comm: Opaque,
    count: c_int,
    addresses: Out,
    sizes: *mut usize,
    tags: *mut c_int,
    registrations: Out,
    _: Out,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    unsafe { receive(comm, count, addresses, sizes, tags, registrations, out) }
}

pub unsafe extern "C" fn flush(
    on: Opaque,
    count: c_int,
    addresses: Out,
    sizes: *mut c_int,
    _: Out,
    out: Out,
) -> Code {
    // SAFETY: see the module. Each array has `count` entries.
    unsafe {
        give(out, || match (0..count.checked(GROUP)?).rfind(|&index| *sizes.add(index) > 0) {
            Some(last) => comm(on).flush(*addresses.add(last) as usize),
            None => Ok(None),
        })
    }
}

pub unsafe extern "C" fn flush_v4(
    comm: Opaque,
    mut address: Opaque,
    mut size: c_int,
    _: Opaque,
    out: Out,
) -> Code {
    // SAFETY: see the module.
    old(unsafe { flush(comm, 1, &mut address, &mut size, null_mut(), out) })
}

pub unsafe extern "C" fn test(request: Opaque, done: *mut c_int, sizes: *mut c_int) -> Code {
    // SAFETY: see the module. `sizes` is null, or has room for each of the request's buffers.
    answer(|| unsafe {
        done.write(0);
        let report =
            |index: usize, size: usize| (!sizes.is_null()).then(|| sizes.add(index).write(size as c_int));
        if let Poll::Ready(outcome) = transfer::test(request, |index, size| _ = report(index, size)) {
            outcome.map(|()| done.write(1))?;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn test_v4(request: Opaque, done: *mut c_int, size: *mut c_int) -> Code {
    // SAFETY: see the module.
    old(unsafe { test(request, done, size) })
}
