//! Another process on this host.

use std::fs::{self, File};
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use rustix::mm::ProtFlags;
use tiercoll_algorithms::Span;

use super::segment::Mapping;

/// How to find a process's segment from the same host.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub identity: u64,
    /// Where its owner has it mapped.
    pub base: u64,
    pub process: u32,
    pub descriptor: i32,
}

/// A process whose segment is mapped here. No descriptor stays open for it.
pub struct Peer {
    address: Address,
    pub(super) mapping: Mapping,
}

impl Peer {
    /// The kernel lets only processes of the same user open the file.
    pub(super) fn attach(address: &Address) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", address.process, address.descriptor);
        let file = File::options().read(true).write(true).open(path)?;
        let mapping = Mapping::new(file, ProtFlags::READ | ProtFlags::WRITE)?;
        if mapping.header().identity.load(Relaxed) != address.identity {
            return Err(io::Error::other("another process's segment"));
        }
        Ok(Self { address: *address, mapping })
    }

    /// Tries cross-memory attach.
    pub fn probe(&self) -> io::Result<()> {
        let mut word = 0u64;
        // SAFETY: the target is a local variable of that size.
        unsafe { self.fetch(Span::new(&raw mut word as usize, 8), self.address.base as usize) }
    }

    /// Copies from `address` in the peer's memory.
    ///
    /// # Safety
    /// `to` is writable.
    pub(super) unsafe fn fetch(&self, mut to: Span, mut address: usize) -> io::Result<()> {
        // One call moves just under 2 GiB at most.
        while !to.is_empty() {
            let local = libc::iovec { iov_base: to.address() as _, iov_len: to.len() };
            let remote = libc::iovec { iov_base: address as _, iov_len: to.len() };
            // SAFETY: only `to` is written, and the kernel checks the remote range.
            let moved =
                unsafe { libc::process_vm_readv(self.address.process as _, &local, 1, &remote, 1, 0) };
            if moved <= 0 {
                return Err(io::Error::last_os_error());
            }
            (to, address) = (to.part(moved as usize, usize::MAX), address + moved as usize);
        }
        Ok(())
    }

    pub(crate) fn process(&self) -> u32 {
        self.address.process
    }

    /// Whether the process has shut tiercoll down on purpose.
    pub(crate) fn has_taken_leave(&self) -> bool {
        self.mapping.header().departed.value() != 0
    }

    /// Whether the process has ended, even if its parent has not yet collected it.
    pub(crate) fn has_ended(&self) -> bool {
        match fs::read(format!("/proc/{}/stat", self.address.process)) {
            // After the name in brackets come the state and, 17 fields on, the number of threads.
            Ok(stat) => {
                let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
                let mut fields = after_name.trim_ascii().split(|&byte| byte == b' ');
                fields.next() == Some(b"Z") && fields.nth(16) == Some(b"1")
            }
            Err(_) => {
                let process = rustix::process::Pid::from_raw(self.address.process as i32);
                process
                    .is_some_and(|id| rustix::process::test_kill_process(id) == Err(rustix::io::Errno::SRCH))
            }
        }
    }
}
