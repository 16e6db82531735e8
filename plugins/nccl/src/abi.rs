//! The types of NCCL's plugin interface. No version's layout is a prefix of the next.
//!
//! The offsets that are asserted here and in [`tables`](crate::tables) are those of NCCL's headers on 64-bit Linux.
#![allow(missing_docs, reason = "the fields are NCCL's, and its headers describe them")]

use std::ffi::{c_char, c_int, c_void};

/// An `ncclResult_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub struct Code(pub c_int);

impl Code {
    pub const SUCCESS: Self = Self(0);
    pub const SYSTEM: Self = Self(2);
    pub const INTERNAL: Self = Self(3);
    pub const ARGUMENT: Self = Self(4);
    pub const USAGE: Self = Self(5);
    pub const REMOTE: Self = Self(6);
}

/// Takes a level, subsystems, a file, a line and a format.
pub type Logger = unsafe extern "C" fn(u32, u64, *const c_char, c_int, *const c_char, ...);

/// Anything that one side only passes back to the other.
pub type Opaque = *mut c_void;

/// The kinds of memory.
pub const HOST: c_int = 1;
pub const CUDA: c_int = 2;
pub const DMABUF: c_int = 4;

/// The most requests on a comm, and the most buffers in one receive.
pub const REQUESTS: usize = 32;
pub const GROUP: usize = 8;
/// The longest message and the longest collective. `test` gives sizes as `int` in every version.
pub const LONGEST: usize = 1 << 30;

/// Asserts a type's size, and the offset of each field.
macro_rules! layout {
    ($kind:ty, $size:literal: $($field:ident $offset:literal),*) => {
        const _: () = {
            assert!(size_of::<$kind>() == $size);
            $(assert!(std::mem::offset_of!($kind, $field) == $offset);)*
        };
    };
}
pub(crate) use layout;

/// Declares a version's properties: each field with its offset, and its value for a device.
macro_rules! properties {
    ($($name:ident, $size:literal, |$device:ident, $index:pat_param| { $($offset:literal $field:ident: $kind:ty = $value:expr,)* })*) => {$(
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $name {
            pub name: *const c_char,
            pub pci_path: *const c_char,
            pub guid: u64,
            pub pointers: c_int,
            $(pub $field: $kind,)*
        }

        layout!($name, $size: name 0, pci_path 8, guid 16, pointers 24 $(, $field $offset)*);

        impl crate::calls::Properties for $name {
            fn of($device: &'static crate::device::Device, $index: c_int, pointers: c_int) -> Self {
                let pci_path = $device.pci_path.as_ref().map_or(std::ptr::null(), |path| path.as_ptr());
                Self { name: $device.name.as_ptr(), pci_path, guid: $device.guid, pointers, $($field: $value,)* }
            }
        }
    )*};
}

const COMMS: c_int = 1 << 16;

properties! {
    Properties4, 40, |device, _| {
        28 speed: c_int = device.speed,
        32 port: c_int = device.port,
        36 comms: c_int = COMMS,
    }
    Properties6, 48, |device, _| {
        28 speed: c_int = device.speed,
        32 port: c_int = device.port,
        36 latency: f32 = 0.0,
        40 comms: c_int = COMMS,
        44 receives: c_int = GROUP as c_int,
    }
    Properties8, 64, |device, _| {
        28 registers_globally: c_int = 0,
        32 speed: c_int = device.speed,
        36 port: c_int = device.port,
        40 latency: f32 = 0.0,
        44 comms: c_int = COMMS,
        48 receives: c_int = GROUP as c_int,
        52 offload: c_int = 0,
        56 offload_version: c_int = 0,
    }
    Properties11, 112, |device, index| {
        28 registers_globally: c_int = 0,
        32 force_flush: c_int = 0,
        36 speed: c_int = device.speed,
        40 port: c_int = device.port,
        44 latency: f32 = 0.0,
        48 comms: c_int = COMMS,
        52 receives: c_int = GROUP as c_int,
        56 offload: c_int = 0,
        60 offload_version: c_int = 0,
        64 members: c_int = 1,
        68 devices: [c_int; 4] = [index, 0, 0, 0],
        88 longest_message: usize = LONGEST,
        96 longest_collective: usize = LONGEST,
        104 multi_requests: c_int = 1,
    }
    Properties12, 128, |device, index| {
        28 registers_globally: c_int = 0,
        32 force_flush: c_int = 0,
        36 speed: c_int = device.speed,
        40 port: c_int = device.port,
        44 latency: f32 = 0.0,
        48 comms: c_int = COMMS,
        52 receives: c_int = GROUP as c_int,
        56 offload: c_int = 0,
        60 offload_version: c_int = 0,
        64 members: c_int = 1,
        68 devices: [c_int; 8] = [index, 0, 0, 0, 0, 0, 0, 0],
        104 longest_message: usize = LONGEST,
        112 longest_collective: usize = LONGEST,
        120 multi_requests: c_int = 1,
        124 rail: i16 = -1,
        126 plane: i16 = -1,
    }
}

/// A part of a collective's window. Its size is a `u32` in version 8 and a `usize` later.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Part<Size> {
    pub registration: Opaque,
    pub address: Opaque,
    pub size: Size,
}

layout!(Part<u32>, 24: registration 0, address 8, size 16);
layout!(Part<usize>, 24: registration 0, address 8, size 16);
