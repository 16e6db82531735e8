//! One of the program's CUDA contexts, with the streams and the pinned memory that the process keeps for it.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUresult, CUstream, CUuuid};

use super::driver::Driver;
use super::library::invoke;
use crate::{Result, Span};

/// The most pinned memory that is kept between calls.
const KEPT: usize = 256 << 20;
const SMALLEST: usize = 64 << 10;
/// The bytes in front of a pinned block, which hold its word.
const HEADER: usize = 256;

static DEVICES: Mutex<Vec<Arc<Device>>> = Mutex::new(Vec::new());

pub struct Device {
    pub driver: &'static Driver,
    /// The context as the driver names it for an address, and the ordinal.
    key: (usize, c_int),
    context: usize,
    pub uuid: [u8; 16],
    /// The address and the identity of an allocation that ends with the context. Programs often reset their device
    /// before they end MPI, after which no handle of ours may be used.
    canary: (usize, u64),
    streams: Mutex<Vec<usize>>,
    blocks: Mutex<Vec<Span>>,
    /// How many streams wait for the progress thread, which then may make no call that waits for the device.
    pub shut_gates: Mutex<usize>,
}

impl Device {
    /// The context that `address`, which is on a device, belongs to.
    pub fn of(driver: &'static Driver, address: usize) -> Result<Arc<Self>> {
        let attributes = driver.attributes(address);
        let (key, mut devices) = ((attributes.context, attributes.ordinal), DEVICES.lock().unwrap());
        devices.retain(|device| device.is_alive());
        if let Some(device) = devices.iter().find(|device| device.key == key) {
            return Ok(device.clone());
        }
        let (mut handle, mut context, mut uuid) = (0, key.0 as _, CUuuid { bytes: [0; 16] });
        // SAFETY: each pointer is to a value of its type.
        unsafe {
            invoke!(driver, cuDeviceGet(&mut handle, key.1))?;
            invoke!(driver, cuDeviceGetUuid_v2(&mut uuid, handle))?;
            if key.0 == 0 {
                invoke!(driver, cuDevicePrimaryCtxRetain(&mut context, handle))?;
            }
        }
        let (context, uuid) = (context as usize, bytemuck::cast(uuid.bytes));
        if let Some(device) = devices.iter().find(|device| device.context == context) {
            if key.0 == 0 {
                // SAFETY: it undoes the retention above, and the program still has memory in the context.
                unsafe { invoke!(driver, cuDevicePrimaryCtxRelease_v2(handle)) }?;
            }
            return Ok(device.clone());
        }
        let (streams, blocks, shut_gates) = Default::default();
        let mut device = Self { driver, key, context, uuid, canary: (0, 0), streams, blocks, shut_gates };
        let canary = device.allocate(HEADER)?.address();
        device.canary = (canary, driver.attributes(canary).buffer);
        devices.push(Arc::new(device));
        Ok(devices[devices.len() - 1].clone())
    }

    pub fn is_alive(&self) -> bool {
        let attributes = self.driver.attributes(self.canary.0);
        attributes.buffer == self.canary.1 && attributes.is_known()
    }

    /// Runs `work` with the context current, and leaves the thread's own as it was.
    pub fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context lives while a call has buffers in it.
        unsafe { invoke!(self.driver, cuCtxPushCurrent_v2(self.context as _)) }?;
        // While a stream is being captured, any other mode forbids allocations and queries, even on other threads.
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a mode.
        let mut exchange = || unsafe { invoke!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode)) };
        let outcome = exchange().and_then(|()| {
            let outcome = work();
            exchange().and(outcome)
        });
        // SAFETY: the pointer is to a handle.
        unsafe { invoke!(self.driver, cuCtxPopCurrent_v2(&mut null_mut())) }.and(outcome)
    }

    fn allocate(&self, len: usize) -> Result<Span> {
        let (mut address, flags) = (null_mut(), CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
        // SAFETY: the pointer is to a pointer.
        self.within(|| unsafe { invoke!(self.driver, cuMemHostAlloc(&mut address, len, flags)) })?;
        // SAFETY: the block is new, and longer than a word.
        unsafe { address.cast::<u32>().write(0) };
        Ok(Span::new(address as usize, len))
    }

    /// At least `len` bytes that the device can copy to and from by itself.
    pub fn pin(self: &Arc<Self>, len: usize) -> Result<Pinned> {
        // Few sizes, so that blocks are used again even while none can be freed.
        let above = len.max(SMALLEST).next_power_of_two();
        let len = HEADER + if len <= KEPT / 4 { above } else { len.next_multiple_of(above / 8) };
        let mut blocks = self.blocks.lock().unwrap();
        let found = blocks.iter().rposition(|&block| block.len() == len && is_idle(block));
        let found = found.map(|index| blocks.remove(index));
        drop(blocks);
        let fresh = || {
            self.trim();
            self.allocate(len)
        };
        Ok(Pinned { block: found.map_or_else(fresh, Ok)?, device: self.clone() })
    }

    /// Frees the pinned memory that is past the limit, unless a gate is shut: the driver may wait for the device.
    pub fn trim(&self) {
        let gates = self.shut_gates.lock().unwrap();
        if *gates > 0 {
            return;
        }
        loop {
            let mut blocks = self.blocks.lock().unwrap();
            let excess = blocks.iter().map(|block| block.len()).sum::<usize>() > KEPT;
            let Some(index) = blocks.iter().position(|&block| excess && is_idle(block)) else { return };
            let block = blocks.remove(index);
            drop(blocks);
            // SAFETY: nothing uses the block.
            let _ = self.within(|| unsafe { invoke!(self.driver, cuMemFreeHost(block.address() as _)) });
        }
    }

    /// A stream with no work, which follows the legacy default stream as the program's own do.
    pub fn stream(self: &Arc<Self>) -> Result<Stream> {
        let mut handle = self.streams.lock().unwrap().pop().unwrap_or(0) as CUstream;
        if handle.is_null() {
            // SAFETY: the pointer is to a handle.
            self.within(|| unsafe { invoke!(self.driver, cuStreamCreate(&mut handle, 0)) })?;
        }
        Ok(Stream { device: self.clone(), handle: handle as usize, lent: false })
    }
}

fn word<'a>(block: Span) -> &'a AtomicU32 {
    // SAFETY: a block starts with an aligned word, and callers hold the block.
    unsafe { AtomicU32::from_ptr(block.address() as _) }
}

fn is_idle(block: Span) -> bool {
    word(block).load(Acquire) == 0
}

/// Page-locked memory, which goes back to its device's pool.
pub struct Pinned {
    pub device: Arc<Device>,
    block: Span,
}

impl Pinned {
    pub fn address(&self) -> usize {
        self.block.address() + HEADER
    }

    /// A word that the host and a stream can both see. The pool leaves the block alone until it is 0 again.
    pub fn word(&self) -> &AtomicU32 {
        word(self.block)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.device.blocks.lock().unwrap().push(self.block);
    }
}

/// A stream of ours, whose drop waits for its work, or one that the program has lent.
pub struct Stream {
    pub device: Arc<Device>,
    handle: usize,
    lent: bool,
}

impl Stream {
    /// # Safety
    /// `handle` is a stream of `device`, for as long as this is used.
    pub unsafe fn lent(device: Arc<Device>, handle: usize) -> Self {
        Self { device, handle, lent: true }
    }

    pub fn handle(&self) -> CUstream {
        self.handle as _
    }

    /// Enqueues copies, each given as its target and its source.
    ///
    /// # Safety
    /// Each pair is equally long and apart, and stays valid until the stream has passed it.
    pub unsafe fn copy(&self, pairs: impl IntoIterator<Item = (Span, Span)>) -> Result {
        let driver = self.device.driver;
        // SAFETY: the caller's promise.
        let copy = |(to, from): (Span, Span)| unsafe {
            invoke!(driver, cuMemcpyAsync(to.address() as _, from.address() as _, to.len(), self.handle()))
        };
        self.device.within(|| pairs.into_iter().filter(|(to, _)| !to.is_empty()).try_for_each(copy))
    }

    /// Whether all its work is done.
    pub fn poll(&self) -> Poll<Result> {
        let driver = self.device.driver;
        // SAFETY: the stream is alive.
        match self.device.within(|| Ok(unsafe { (driver.cuStreamQuery)(self.handle()) }))? {
            code if code == CUresult::CUDA_ERROR_NOT_READY as u32 => Poll::Pending,
            code => Poll::Ready(driver.check("cuStreamQuery", code)),
        }
    }

    /// Blocks until all its work is done.
    pub fn wait(&self) -> Result {
        // SAFETY: the stream is alive.
        self.device.within(|| unsafe { invoke!(self.device.driver, cuStreamSynchronize(self.handle())) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.lent && self.wait().is_ok() {
            self.device.streams.lock().unwrap().push(self.handle);
        }
    }
}
