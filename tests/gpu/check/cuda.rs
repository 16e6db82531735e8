//! The program's own use of CUDA.

use cudarc::driver::sys::*;

/// A device. Its context is current only within these methods, as in a program with several.
#[derive(Clone, Copy)]
pub struct Gpu {
    device: CUdevice,
    context: CUcontext,
    pub stream: CUstream,
}

/// Loads the driver without initialising it.
pub fn load() {
    // SAFETY: the pointer is to an `int`.
    unsafe { cuDriverGetVersion(&mut 0) }.result().unwrap();
}

impl Gpu {
    pub fn open(ordinal: i32) -> Self {
        let mut gpu = Self { device: 0, context: std::ptr::null_mut(), stream: std::ptr::null_mut() };
        // SAFETY: each pointer is to a value of its type.
        unsafe {
            cuInit(0).result().unwrap();
            cuDeviceGet(&mut gpu.device, ordinal).result().unwrap();
            cuDevicePrimaryCtxRetain(&mut gpu.context, gpu.device).result().unwrap();
            { gpu }.within(|| cuStreamCreate(&mut gpu.stream, 0));
        }
        gpu
    }

    fn within(&self, work: impl FnOnce() -> CUresult) {
        // SAFETY: the context is retained.
        unsafe {
            cuCtxPushCurrent_v2(self.context).result().unwrap();
            work().result().unwrap();
            cuCtxPopCurrent_v2(&mut std::ptr::null_mut()).result().unwrap();
        }
    }

    /// Ends everything in the context, as `cudaDeviceReset` does.
    pub fn reset(self) {
        // SAFETY: the caller has no buffer left.
        unsafe { cuDevicePrimaryCtxReset_v2(self.device) }.result().unwrap();
    }
}

/// Bytes on a device, or else in main memory.
pub struct Buffer {
    gpu: Option<Gpu>,
    host: Vec<u8>,
    pub address: usize,
}

impl Buffer {
    pub fn new(gpu: Option<Gpu>, bytes: &[u8]) -> Self {
        let mut host = bytes.to_vec();
        let mut address = host.as_mut_ptr() as u64;
        if let Some(gpu) = gpu {
            // SAFETY: both sides have that length. A copy from ordinary memory may return before it has landed.
            unsafe {
                gpu.within(|| cuMemAlloc_v2(&mut address, bytes.len()));
                gpu.within(|| cuMemcpyAsync(address, bytes.as_ptr() as _, bytes.len(), gpu.stream));
                gpu.within(|| cuStreamSynchronize(gpu.stream));
            }
        }
        Self { gpu, host, address: address as usize }
    }

    /// Enqueues a copy of an equally long buffer on the same device.
    pub fn enqueue_copy(&self, from: &Self) {
        let gpu = self.gpu.expect("only a device has a stream");
        // SAFETY: callers wait for the stream before they drop either.
        gpu.within(|| unsafe {
            cuMemcpyAsync(self.address as _, from.address as _, self.host.len(), gpu.stream)
        });
    }

    pub fn read(&mut self) -> &[u8] {
        if let Some(gpu) = self.gpu {
            // SAFETY: both sides have that length.
            gpu.within(|| unsafe {
                cuMemcpy(self.host.as_mut_ptr() as _, self.address as _, self.host.len())
            });
        }
        &self.host
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(gpu) = self.gpu {
            // SAFETY: it is freed once.
            gpu.within(|| unsafe { cuMemFree_v2(self.address as _) });
        }
    }
}
