//! The driver's functions. A context is its device's ordinal plus one.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use cudarc::driver::sys::CUDA_MEMCPY2D;

use crate::fails;
use crate::memory::{self, reach};
use crate::stream::{Stream, wait_until};

const OUT_OF_MEMORY: u32 = 2;
const NOT_INITIALIZED: u32 = 3;
const NOT_READY: u32 = 600;
const CAPTURE_UNSUPPORTED: u32 = 900;
const RELAXED: u32 = 2;

static INITIALISED: AtomicBool = AtomicBool::new(false);
thread_local!(static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
thread_local!(static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) });

/// Whether the program is capturing a graph on this device, which it keeps to the end.
pub fn captures(device: usize) -> bool {
    fails("cuStreamIsCapturing", device)
}

/// The device of the thread's context.
pub fn current() -> usize {
    CONTEXTS.with_borrow(|stack| stack.last().expect("a call without a current context") - 1)
}

fn give<T>(to: &mut T, value: T) -> u32 {
    *to = value;
    0
}

fn enqueue(stream: usize, work: impl FnOnce() + Send + 'static) -> u32 {
    Stream::of(stream).enqueue(work);
    0
}

fn copy(to: usize, from: usize, len: usize) {
    // SAFETY: `reach` checks both ranges.
    unsafe { reach(to, len).copy_from_nonoverlapping(reach(from, len), len) }
}

fn word(address: usize) -> &'static AtomicU32 {
    // SAFETY: `reach` checks the range, and mappings are never reused.
    unsafe { AtomicU32::from_ptr(reach(address, 4).cast()) }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_: u32) -> u32 {
    INITIALISED.store(true, SeqCst);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut c_int) -> u32 {
    give(version, std::env::var("DOUBLE_VERSION").map_or(13000, |it| it.parse().unwrap()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, name: &mut *const c_char) -> u32 {
    give(name, if code == OUT_OF_MEMORY { c"CUDA_ERROR_OUT_OF_MEMORY".as_ptr() } else { std::ptr::null() })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttributes(
    count: u32,
    names: *const u32,
    places: *const *mut u8,
    address: usize,
) -> u32 {
    if !INITIALISED.load(SeqCst) {
        return NOT_INITIALIZED;
    }
    let found = memory::find(address);
    for index in 0..count as usize {
        // SAFETY: the caller passes that many names, and a place of the right size for each.
        unsafe {
            let name = *names.add(index);
            let value = found.map_or(0, |it| match name {
                // Every other allocation acts like one from a pool, which has no context.
                1 => (it.identity % 2) * (it.device as u64 + 1),
                2 => 1 + u64::from(it.start != it.bytes),
                7 => it.identity,
                9 => it.device as u64,
                11 => it.start as u64,
                12 => it.len as u64,
                _ => panic!("attribute {name}"),
            });
            let place = *places.add(index);
            if matches!(name, 2 | 9) { *place.cast() = value as u32 } else { *place.cast() = value }
        }
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut c_int, ordinal: c_int) -> u32 {
    give(device, ordinal)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: c_int) -> u32 {
    give(uuid, [device as u8 + 1; 16])
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut usize, device: c_int) -> u32 {
    assert!(INITIALISED.load(SeqCst));
    give(context, device as usize + 1)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(_: c_int) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: &mut u32) -> u32 {
    give(mode, CAPTURE_MODE.replace(*mode))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(device: c_int) -> u32 {
    memory::free(|it| it.device == device as usize);
    Stream::reset(device as usize);
    crate::nccl::reset();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: usize) -> u32 {
    CONTEXTS.with_borrow_mut(|stack| stack.push(context));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: &mut usize) -> u32 {
    give(context, CONTEXTS.with_borrow_mut(Vec::pop).expect("a pop without a push"))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut usize, len: usize) -> u32 {
    give(address, memory::allocate(len, current(), false))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: &mut usize, len: usize, _: u32) -> u32 {
    if captures(current()) && CAPTURE_MODE.get() != RELAXED {
        CAPTURE_UNSUPPORTED
    } else if fails("cuMemHostAlloc", current()) && len > 4096 {
        OUT_OF_MEMORY
    } else {
        give(address, memory::allocate(len, current(), true))
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: usize) -> u32 {
    Stream::wait_for_all();
    memory::free(|it| it.start == address);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: usize) -> u32 {
    cuMemFree_v2(address)
}

/// A blocking copy, in which either side may be ordinary memory.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy(to: usize, from: usize, len: usize) -> u32 {
    let [to, from] = [to, from].map(|it| memory::find(it).map_or(it as *mut u8, |_| reach(it, len)));
    // SAFETY: the caller passes valid ranges.
    unsafe { to.copy_from_nonoverlapping(from, len) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyAsync(to: usize, from: usize, len: usize, stream: usize) -> u32 {
    assert!(to + len <= from || from + len <= to, "a copy overlaps itself");
    // SAFETY: the caller passes ranges that stay valid.
    enqueue(stream, move || _ = unsafe { cuMemcpy(to, from, len) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpy2DAsync_v2(it: &CUDA_MEMCPY2D, stream: usize) -> u32 {
    assert_eq!((it.srcMemoryType as u32, it.dstMemoryType as u32), (1, 2));
    let (to, from, pitches, width, height) =
        (it.dstDevice as usize, it.srcHost as usize, (it.dstPitch, it.srcPitch), it.WidthInBytes, it.Height);
    assert!(width <= pitches.0.min(pitches.1));
    enqueue(stream, move || {
        (0..height).for_each(|row| copy(to + row * pitches.0, from + row * pitches.1, width))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: &mut usize, _: u32) -> u32 {
    give(stream, Stream::create(current()))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: usize) -> u32 {
    if Stream::of(stream).is_idle() { 0 } else { NOT_READY }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: usize) -> u32 {
    let stream = Stream::of(stream);
    wait_until(|| stream.is_idle());
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(_: usize, status: &mut u32) -> u32 {
    give(status, captures(current()).into())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitValue32_v2(stream: usize, address: usize, value: u32, flags: u32) -> u32 {
    assert_eq!(flags, 1, "only a wait for equality");
    enqueue(stream, move || wait_until(|| word(address).load(SeqCst) == value))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWriteValue32_v2(stream: usize, address: usize, value: u32, _: u32) -> u32 {
    enqueue(stream, move || word(address).store(value, SeqCst))
}
