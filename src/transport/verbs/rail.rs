//! One port's resources, which all its peers share, so that memory does not grow with them.

use std::io;
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use ibverbs_sys::*;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use tiercoll_algorithms::Span;

use super::library::{Owned, checked, text, verbs};
use super::port::Port;
use crate::Settings;
use crate::transport::DmaBuf;

/// The bytes of one buffer for sends and receives. A longer frame takes several.
pub const SLOT: usize = 8 << 10;
/// The buffers for receives, which come first, and those for sends.
const RECEIVES: usize = 256;
const SENDS: usize = 128;
/// The most completions that a rail has room for.
const COMPLETIONS: i32 = 8192;
/// Marks the identifier of a receive. The rest is its slot.
pub const RECEIVE: u64 = 1 << 63;

/// What may be done to a region, besides reading it locally.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    RemoteRead,
    LocalWrite,
    RemoteWrite,
    Everything,
    Nothing,
}

/// Registered memory.
pub struct Region(Owned<ibv_mr>);

impl Region {
    /// Its local key, and its remote one.
    pub fn keys(&self) -> (u32, u32) {
        // SAFETY: the region is live, and its keys do not change.
        unsafe { ((*self.0.raw()).lkey, (*self.0.raw()).rkey) }
    }
}

/// Whole pages of zeroes, for an adapter to use.
pub struct Pages(NonNull<u8>, usize);

// SAFETY: it owns its mapping.
unsafe impl Send for Pages {}

impl Pages {
    pub fn new(len: usize) -> io::Result<Self> {
        // SAFETY: a new mapping at no fixed address overlaps nothing.
        let start = unsafe {
            mmap_anonymous(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
        }?;
        Ok(Self(NonNull::new(start.cast()).expect("nothing is mapped at 0"), len))
    }

    pub fn span(&self) -> Span {
        Span::new(self.0.as_ptr() as usize, self.1)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its owner has dropped its region first.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.1) };
    }
}

/// Registers memory with one adapter.
pub struct Domain {
    pub raw: Owned<ibv_pd>,
    relaxed: bool,
    _context: Arc<Owned<ibv_context>>,
}

impl Domain {
    fn flags(&self, access: Access) -> u32 {
        let mut flags = match access {
            Access::Nothing => ibv_access_flags(0),
            Access::Everything => {
                ibv_access_flags(self.flags(Access::RemoteRead) | self.flags(Access::RemoteWrite))
            }
            Access::RemoteRead => ibv_access_flags::IBV_ACCESS_REMOTE_READ,
            Access::LocalWrite => ibv_access_flags::IBV_ACCESS_LOCAL_WRITE,
            Access::RemoteWrite => {
                ibv_access_flags::IBV_ACCESS_LOCAL_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE
            }
        };
        // No arrival is inferred from the order of bytes. The library drops the flag where the kernel lacks it.
        if self.relaxed {
            flags |= ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING;
        }
        flags.0
    }

    /// Registers the bytes of a dmabuf from some offset on, under the addresses of `span`.
    ///
    /// # Safety
    /// As for [`register`](Self::register).
    pub unsafe fn register_dmabuf(&self, span: Span, (descriptor, offset): DmaBuf) -> io::Result<Region> {
        let register = verbs().ibv_reg_dmabuf_mr.ok_or(io::Error::from_raw_os_error(libc::EOPNOTSUPP))?;
        let (address, flags) = (span.address() as u64, self.flags(Access::Everything));
        // SAFETY: the caller's promise.
        unsafe {
            Owned::new(
                register(self.raw.raw(), offset, span.len(), address, descriptor, flags),
                verbs().ibv_dereg_mr,
            )
        }
        .map(Region)
    }

    /// # Safety
    /// `span` stays valid for `access` until the region is dropped, which must be before the domain is.
    pub unsafe fn register(&self, span: Span, access: Access) -> io::Result<Region> {
        let (address, register) = (span.address(), verbs().ibv_reg_mr_iova2);
        // SAFETY: the caller's promise.
        unsafe {
            Owned::new(
                register(self.raw.raw(), address as _, span.len(), address as u64, self.flags(access)),
                verbs().ibv_dereg_mr,
            )
        }
        .map(Region)
    }
}

/// What an adapter says unasked.
pub enum Event {
    PortDown,
    PortUp,
    /// The queue pair of this number has failed.
    Pair(u32, String),
    /// All that uses the adapter has failed.
    Fatal(String),
}

pub struct Rail {
    pub receives: Owned<ibv_srq>,
    pub completions: Owned<ibv_cq>,
    region: Region,
    slots: Pages,
    pub domain: Domain,
    pub port: Port,
    pub gid: (u8, Ipv6Addr),
    pub partition: u16,
    /// The longest read or write.
    pub longest: usize,
    /// The slots for sends that are not in use.
    pub free: Vec<usize>,
    /// The work requests that are outstanding, and how many there is room for: after an error, each completes.
    pub outstanding: usize,
    pub room: usize,
    /// For how many ticks the port has been down.
    pub down: Option<u64>,
}

impl Rail {
    pub fn open(port: Port, gid: (u8, Ipv6Addr), partition: u16, settings: &Settings) -> io::Result<Self> {
        let (library, context) = (verbs(), port.context.raw());
        let slots = Pages::new((RECEIVES + SENDS) * SLOT)?;
        let capacity = COMPLETIONS.min(port.limits.max_cqe);
        let mut shape = ibv_srq_init_attr::default();
        (shape.attr.max_wr, shape.attr.max_sge) = (RECEIVES as u32, 1);
        // SAFETY: the context is open, each object is freed by its own call, and the fields' order frees each
        // before what it was made from.
        let rail = unsafe {
            fcntl_setfl(BorrowedFd::borrow_raw((*context).async_fd), OFlags::NONBLOCK)?;
            let raw = Owned::new((library.ibv_alloc_pd)(context), library.ibv_dealloc_pd)?;
            let domain =
                Domain { raw, relaxed: settings.verbs_relaxed_ordering, _context: port.context.clone() };
            Self {
                region: domain.register(slots.span(), Access::LocalWrite)?,
                completions: Owned::new(
                    (library.ibv_create_cq)(context, capacity, null_mut(), null_mut(), 0),
                    library.ibv_destroy_cq,
                )?,
                receives: Owned::new(
                    (library.ibv_create_srq)(domain.raw.raw(), &mut shape),
                    library.ibv_destroy_srq,
                )?,
                longest: settings.verbs_longest_transfer.min(port.state.max_msg_sz as usize).max(SLOT),
                free: (RECEIVES..RECEIVES + SENDS).collect(),
                room: (capacity as usize).saturating_sub(RECEIVES),
                outstanding: 0,
                down: None,
                slots,
                domain,
                port,
                gid,
                partition,
            }
        };
        (0..RECEIVES).try_for_each(|slot| rail.receive_into(slot))?;
        Ok(rail)
    }

    pub fn ops(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and its table does not change.
        unsafe { &(*self.port.context.raw()).ops }
    }

    /// The first `len` bytes of `slot`.
    pub fn slot(&self, slot: usize, len: usize) -> ibv_sge {
        let span = self.slots.span().chunk(slot, SLOT).part(0, len);
        ibv_sge { addr: span.address() as u64, length: span.len() as u32, lkey: self.region.keys().0 }
    }

    /// Gives `slot` to the shared receive queue.
    pub fn receive_into(&self, slot: usize) -> io::Result<()> {
        let mut entry = self.slot(slot, SLOT);
        let mut request =
            ibv_recv_wr { wr_id: RECEIVE | slot as u64, next: null_mut(), sg_list: &mut entry, num_sge: 1 };
        let post = self.ops().post_srq_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the request is read during the call, and the slot is left alone until it completes.
        checked(unsafe { post(self.receives.raw(), &mut request, &mut null_mut()) })
    }

    /// Fills the start of `completions`, and says how much.
    pub fn poll(&self, completions: &mut [ibv_wc]) -> io::Result<usize> {
        let poll = self.ops().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: there is room for as many as are asked for.
        let count =
            unsafe { poll(self.completions.raw(), completions.len() as i32, completions.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| io::Error::other("its completion queue cannot be polled"))
    }

    /// The next event of the adapter that matters, and the port that it is about, if it is about one.
    pub fn event(&self) -> Option<(Option<u8>, Event)> {
        loop {
            let mut raw = ibv_async_event::default();
            // SAFETY: the event's type says which field of its element is set, and a queue pair is not freed
            // until its event is acknowledged.
            let event = unsafe {
                checked((verbs().ibv_get_async_event)(self.port.context.raw(), &mut raw)).ok()?;
                let words = text((verbs().ibv_event_type_str)(raw.event_type));
                let event = match raw.event_type {
                    IBV_EVENT_PORT_ERR => Some((Some(raw.element.port_num as u8), Event::PortDown)),
                    IBV_EVENT_PORT_ACTIVE => Some((Some(raw.element.port_num as u8), Event::PortUp)),
                    IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                        Some((None, Event::Pair((*raw.element.qp).qp_num, words)))
                    }
                    IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR => {
                        Some((None, Event::Fatal(words)))
                    }
                    _ => None,
                };
                (verbs().ibv_ack_async_event)(&mut raw);
                event
            };
            if event.is_some() {
                return event;
            }
        }
    }
}
