//! A network's calls for buffers that are used again and again, and that may be on a GPU. Sockets need none of it.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Poll;

use super::verbs::Verbs;
use super::{Network, RAILS, Refusal};
use crate::{Settings, Span};

/// A dmabuf's descriptor, and an offset into it.
pub type DmaBuf = (RawFd, u64);

/// Whether the RDMA ports that `settings` choose take dmabufs, or why they cannot be used at all.
pub fn rdma_takes_dmabuf(settings: &Settings) -> Result<bool, Refusal> {
    Verbs::open(settings).map(|verbs| verbs.takes_dmabuf())
}

/// Keeps registered memory out of forked children from now on, where the kernel would otherwise let a fork part
/// it from the adapter. It must come before the process's first registration.
pub fn guard_rdma_against_fork() {
    super::verbs::guard_against_fork();
}

/// Keeps memory registered with a network's adapters.
pub struct Registration(Option<(Arc<Network>, Span, u64)>);

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some((network, span, number)) = &self.0
            && let Some(verbs) = &mut network.wires().verbs
        {
            verbs.deregister(*span, *number);
        }
    }
}

/// A flush under way.
pub struct Flush([u64; RAILS]);

impl Network {
    /// Has RDMA move every message between the buffers themselves, so that the processor never touches registered
    /// ones. Both ends must ask for it, before their first message.
    pub fn never_stage_rdma(&self) {
        let mut wires = self.wires();
        if wires.verbs.is_some() {
            wires.matching.eager = 0;
        }
    }

    /// Registers `span` for all the transfers within it, through `dmabuf` if there is one.
    ///
    /// # Safety
    /// `span` stays mapped until the registration is dropped and those transfers have ended.
    pub unsafe fn register(self: &Arc<Self>, span: Span, dmabuf: Option<DmaBuf>) -> io::Result<Registration> {
        let mut wires = self.wires();
        // SAFETY: the caller's promise.
        let number =
            wires.verbs.as_mut().filter(|_| !span.is_empty()).map(|it| unsafe { it.register(span, dmabuf) });
        Ok(Registration(number.transpose()?.map(|number| (self.clone(), span, number))))
    }

    /// Starts to make sure that what has been received has reached the device that holds the registered `address`.
    pub fn flush(&self, address: usize) -> io::Result<Option<Flush>> {
        let mut wires = self.wires();
        let flush = wires.verbs.as_mut().map(|verbs| verbs.start_flush(address).map(Flush)).transpose();
        wires.settle();
        flush
    }

    /// Advances all transfers, and says whether the flush is done.
    pub fn test_flush(&self, flush: &Flush) -> Poll<io::Result<()>> {
        let mut wires = self.wires();
        wires.advance(None);
        let done =
            wires.verbs.as_ref().map_or(Ok(true), |verbs| verbs.has_flushed(&flush.0, &wires.matching))?;
        if done { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
