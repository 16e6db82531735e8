//! Segments: files with no name, so that nothing outlives a kill and a full `/dev/shm` does not matter.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{FallocateFlags, MemfdFlags, Mode};
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::Resource;
use rustix::rand::GetRandomFlags;

use super::layout::{Header, LANE, SEGMENT, Slot, TEAMS, lane_offset, slot_offset};
use super::peer::Address;

/// A whole segment in this process's address space.
pub struct Mapping {
    pub base: usize,
}

impl Mapping {
    /// Maps `file`, which must be a segment.
    pub fn new(file: impl AsFd, access: ProtFlags) -> io::Result<Self> {
        if rustix::fs::fstat(&file)?.st_size != SEGMENT as i64 {
            return Err(io::Error::other("not a segment of this version of tiercoll"));
        }
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing, nor do changes to it.
        unsafe {
            let closed = ProtFlags::empty();
            let base = rustix::mm::mmap(std::ptr::null_mut(), SEGMENT, closed, MapFlags::SHARED, file, 0)?;
            let mapping = Self { base: base as usize };
            // A core dump would otherwise fill in the whole sparse file, and so would opening it while it is locked,
            // as all new mappings are after `mlockall`.
            let _ = rustix::mm::madvise(base, SEGMENT, Advice::LinuxDontDump);
            let _ = rustix::mm::munlock(base, SEGMENT);
            rustix::mm::mprotect(base, SEGMENT, MprotectFlags::from_bits_truncate(access.bits()))?;
            Ok(mapping)
        }
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping starts with a header, which is all atomics and valid as zeroes.
        unsafe { &*(self.base as *const Header) }
    }

    pub fn slot(&self, slot: usize) -> &Slot {
        assert!(slot < TEAMS);
        // SAFETY: the slot lies aligned within the mapping, is all atomics and cells, and is valid as zeroes.
        unsafe { &*((self.base + slot_offset(slot)) as *const Slot) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, and whatever points into it holds this value.
        let _ = unsafe { rustix::mm::munmap(self.base as _, SEGMENT) };
    }
}

/// This process's own segment.
pub struct Segment {
    file: OwnedFd,
    pub mapping: Mapping,
}

impl Segment {
    pub fn create() -> io::Result<Self> {
        // Growing a file past this limit raises a signal instead of failing.
        if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < SEGMENT as u64) {
            return Err(io::Error::other(format!(
                "the file size limit (ulimit -f) is below {SEGMENT} bytes"
            )));
        }
        let file = rustix::fs::memfd_create("tiercoll", MemfdFlags::CLOEXEC)?;
        rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        rustix::fs::ftruncate(&file, SEGMENT as u64)?;
        let mapping = Mapping::new(&file, ProtFlags::READ | ProtFlags::WRITE)?;
        let mut identity = [0; 8];
        rustix::rand::getrandom(&mut identity, GetRandomFlags::empty())?;
        mapping.header().identity.store(u64::from_ne_bytes(identity), Relaxed);
        Ok(Self { file, mapping })
    }

    /// How another process on this host finds the segment.
    pub fn address(&self) -> Address {
        Address {
            identity: self.identity(),
            base: self.mapping.base as u64,
            process: std::process::id(),
            descriptor: self.file.as_raw_fd(),
        }
    }

    pub fn identity(&self) -> u64 {
        self.mapping.header().identity.load(Relaxed)
    }

    /// The memory that the segment holds.
    #[cfg(test)]
    pub fn resident(&self) -> usize {
        rustix::fs::fstat(&self.file).unwrap().st_blocks as usize * 512
    }

    /// Gives a lane's memory back to the system.
    pub fn vacate(&self, lane: usize) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = rustix::fs::fallocate(&self.file, hole, lane_offset(lane) as u64, LANE as u64);
    }
}
