//! Device memory is an address range that faults, with its bytes kept elsewhere.

use std::sync::Mutex;

#[derive(Clone, Copy)]
pub struct Allocation {
    pub start: usize,
    pub len: usize,
    /// Where the bytes are: `start`, for pinned memory.
    pub bytes: usize,
    pub device: usize,
    pub identity: u64,
}

static ALL: Mutex<(u64, Vec<Allocation>)> = Mutex::new((0, Vec::new()));

fn map(len: usize, protection: i32) -> usize {
    // SAFETY: it makes a new mapping.
    let address = unsafe {
        libc::mmap(std::ptr::null_mut(), len, protection, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    };
    assert_ne!(address, libc::MAP_FAILED);
    address as usize
}

pub fn allocate(len: usize, device: usize, pinned: bool) -> usize {
    let bytes = map(len, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the mapping is that long. Real memory does not come zeroed.
    unsafe { (bytes as *mut u8).write_bytes(0xa5, len) };
    let (start, mut all) = (if pinned { bytes } else { map(len, libc::PROT_NONE) }, ALL.lock().unwrap());
    all.0 += 1;
    let identity = all.0;
    all.1.push(Allocation { start, len, bytes, device, identity });
    start
}

pub fn free(chosen: impl Fn(&Allocation) -> bool) {
    for it in ALL.lock().unwrap().1.extract_if(.., |it| chosen(it)) {
        // SAFETY: the mapping is ours. It stays reserved, so that a later use faults.
        unsafe {
            libc::mmap(
                it.bytes as _,
                it.len,
                libc::PROT_NONE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED,
                -1,
                0,
            )
        };
    }
}

pub fn find(address: usize) -> Option<Allocation> {
    ALL.lock().unwrap().1.iter().find(|it| (it.start..it.start + it.len).contains(&address)).copied()
}

/// Where the `len` bytes at `address` really are. They must lie within one allocation of the driver's.
pub fn reach(address: usize, len: usize) -> *mut u8 {
    let it = find(address).expect("asynchronous work on memory that is neither pinned nor on a device");
    assert!(address + len <= it.start + it.len, "a range runs past its allocation");
    (it.bytes + (address - it.start)) as _
}
