//! The CUDA driver that the program has loaded. Nothing here initialises it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{self, *};

use super::library::{functions, invoke};
use crate::topology::gpu_runtime;
use crate::{Error, Result, Span};

/// CUDA 11.7, from which every device lets a stream wait for a word in memory.
const OLDEST: c_int = 11070;

functions! {
    Driver in sys:
    cuDriverGetVersion(*mut c_int);
    cuGetErrorName(CUresult, *mut *const c_char);
    cuPointerGetAttributes(c_uint, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetUuid_v2(*mut CUuuid, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuThreadExchangeStreamCaptureMode(*mut sys::CUstreamCaptureMode);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemcpy2DAsync_v2(*const CUDA_MEMCPY2D, CUstream);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamQuery(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    cuStreamWaitValue32_v2(CUstream, CUdeviceptr, u32, c_uint);
    cuStreamWriteValue32_v2(CUstream, CUdeviceptr, u32, c_uint);
}

static DRIVER: OnceLock<Option<Driver>> = OnceLock::new();

/// What the driver knows of an address. It is all zeroes for memory that is not its own.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    kind: c_uint,
    /// 0 for memory from a pool or from the virtual memory calls.
    pub context: usize,
    pub ordinal: c_int,
    /// No two allocations of a process have the same.
    pub buffer: u64,
    start: usize,
    len: usize,
}

impl Attributes {
    pub fn is_known(&self) -> bool {
        self.kind != 0
    }

    pub fn is_device(&self) -> bool {
        self.kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as c_uint
    }

    pub fn allocation(&self) -> Span {
        Span::new(self.start, self.len)
    }
}

impl Driver {
    /// The driver, if [`find`](Self::find) has found it.
    #[inline]
    pub fn known() -> Option<&'static Self> {
        DRIVER.get()?.as_ref()
    }

    /// The driver, if the program has loaded CUDA and the driver can be used.
    pub fn find() -> Option<&'static Self> {
        let open = || {
            let opened = Self::open("libcuda.so.1".as_ref());
            let driver = opened.inspect_err(|error| tracing::info!(?error, "cannot use CUDA")).ok()?;
            let mut version = 0;
            // SAFETY: the pointer is to an `int`. The call needs no `cuInit`.
            unsafe { invoke!(driver, cuDriverGetVersion(&mut version)) }.ok()?;
            (version >= OLDEST).then_some(driver)
        };
        Self::known().or_else(|| {
            gpu_runtime().filter(|&it| it == "CUDA").and_then(|_| DRIVER.get_or_init(open).as_ref())
        })
    }

    pub fn check(&self, function: &str, code: u32) -> Result {
        if code == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: C passes the enum as a number, and the name is null or a static string.
        let name = unsafe {
            type ByNumber = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
            std::mem::transmute::<*const (), ByNumber>(self.cuGetErrorName as _)(code, &mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        Err(Error::Failed(format!("{function} failed with {} ({code})", name.to_string_lossy())))
    }

    /// A driver that is not initialised refuses to answer, and has no memory either.
    pub fn attributes(&self, address: usize) -> Attributes {
        let mut it = Attributes::default();
        let mut names = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_BUFFER_ID,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut places: [*mut c_void; 6] = [
            (&raw mut it.kind).cast(),
            (&raw mut it.context).cast(),
            (&raw mut it.ordinal).cast(),
            (&raw mut it.buffer).cast(),
            (&raw mut it.start).cast(),
            (&raw mut it.len).cast(),
        ];
        // SAFETY: each place has the type of its attribute, and any address may be asked about.
        let code = unsafe {
            (self.cuPointerGetAttributes)(6, names.as_mut_ptr(), places.as_mut_ptr(), address as _)
        };
        if code == 0 { it } else { Attributes::default() }
    }

    /// Whether `span` has bytes, and they are on a device.
    pub fn holds(&self, span: Span) -> bool {
        let (mut name, mut it) = (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, Attributes::default());
        let mut place = (&raw mut it.kind).cast();
        // SAFETY: as in `attributes`.
        let ask = || unsafe { (self.cuPointerGetAttributes)(1, &mut name, &mut place, span.address() as _) };
        !span.is_empty() && { ask }() == 0 && it.is_device()
    }
}
