//! The memory of one rank's part: a file with no name, which is closed as soon as the node's ranks have mapped it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::null_mut;

use rustix::fs::{FallocateFlags, MemfdFlags, Mode};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::Resource;

use crate::Span;

/// The length of the file that holds `bytes`.
fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(rustix::param::page_size())
}

/// Makes the file, still without memory, for each of a node's `ranks` to have `bytes`.
pub fn create(bytes: usize, ranks: usize) -> io::Result<OwnedFd> {
    // Past either of these limits the system would end the process instead of refusing.
    if bytes.saturating_mul(ranks) > available()? {
        return Err(io::Error::from_raw_os_error(libc::ENOMEM));
    } else if rustix::process::getrlimit(Resource::Fsize)
        .current
        .is_some_and(|most| most < padded(bytes) as u64)
    {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    let file = rustix::fs::memfd_create("symmetric-tiercoll", MemfdFlags::CLOEXEC)?;
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::ftruncate(&file, padded(bytes) as u64)?;
    Ok(file)
}

/// The bytes that the host can still give without swapping.
fn available() -> io::Result<usize> {
    let text = fs::read_to_string("/proc/meminfo")?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"));
    let kibibytes = line.and_then(|number| number.trim().parse::<usize>().ok());
    Ok(kibibytes.map_or(isize::MAX as usize, |kibibytes| kibibytes << 10))
}

/// What tells a file from any other that its descriptor's number may come to stand for.
pub fn identify(file: impl AsFd) -> io::Result<u64> {
    Ok(rustix::fs::fstat(file)?.st_ino)
}

/// One rank's part in this process's address space.
pub struct Mapping {
    pub span: Span,
}

impl Mapping {
    /// Gives this rank's own file its pages, now and near this rank, and maps it.
    pub fn own(file: &OwnedFd, bytes: usize) -> io::Result<Self> {
        let mapping = Self::new(file, bytes)?;
        rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(file, FallocateFlags::empty(), 0, padded(bytes) as u64)
        })?;
        Ok(mapping)
    }

    /// Maps the file of another process of this user.
    pub fn attach(process: u32, descriptor: i32, identity: u64, bytes: usize) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}"))?;
        if identify(&file)? != identity || file.metadata()?.len() != padded(bytes) as u64 {
            return Err(io::Error::from_raw_os_error(libc::ESTALE));
        }
        let mapping = Self::new(file, bytes)?;
        // SAFETY: the advice changes no contents. It leaves the part to its owner's core dump.
        let _ = unsafe { rustix::mm::madvise(mapping.span.address() as _, bytes, Advice::LinuxDontDump) };
        Ok(mapping)
    }

    fn new(file: impl AsFd, bytes: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start =
            unsafe { rustix::mm::mmap(null_mut(), padded(bytes), access, MapFlags::SHARED, file, 0) }?;
        Ok(Self { span: Span::new(start as usize, bytes) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, and whatever uses it holds its region.
        let _ = unsafe { rustix::mm::munmap(self.span.address() as _, padded(self.span.len())) };
    }
}
