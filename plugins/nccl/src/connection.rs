//! From a listener and its handle to a comm at each end.
//!
//! The caller sends an empty message under the handle's tag, which tells the listener who it is. That is all: the
//! engine connects the two processes, once for all their comms.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use tiercoll::transport::{Address, Network, Ticket};
use tiercoll::{Signature, Span};

use crate::abi::Code;
use crate::device::Device;
use crate::log::Result;
use crate::transfer::{Comm, farewell};

/// Changes with the protocol.
const MAGIC: [u8; 7] = *b"tiernc1";

/// What NCCL carries from a listener to its caller. It holds the network's secret.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Handle {
    magic: [u8; 7],
    rdma: u8,
    /// Random, so that no two comms of a process have tags in common.
    tag: u64,
    address: [u8; Address::COMPACT],
    padding: [u8; 6],
}

const _: () = assert!(size_of::<Handle>() == 64);

pub struct Listener {
    pub device: &'static Device,
    pub class: Option<u8>,
    pub handle: Handle,
    /// `None` once a comm has the tag.
    network: Option<Arc<Network>>,
}

impl Listener {
    pub fn open(device: &'static Device, class: Option<u8>) -> Result<Self> {
        let (network, tag) =
            (device.network(class, None)?, getrandom::u64().map_err(|it| Code::SYSTEM.because(it))?);
        network.open(tag, Vec::new());
        network.open(farewell(tag), Vec::new());
        let handle = Handle {
            magic: MAGIC,
            rdma: device.is_rdma.into(),
            tag,
            address: network.invitation().compact(),
            padding: [0; 6],
        };
        Ok(Self { device, class, handle, network: Some(network) })
    }

    /// The receiving comm, once the caller has come.
    pub fn accept(&mut self) -> Result<Option<Comm>> {
        let (network, tag) = (self.network.as_ref(), self.handle.tag);
        let network = network.ok_or_else(|| Code::USAGE.because("a listener takes one caller"))?;
        let Some((peer, _)) = network.probe(tag)? else { return Ok(None) };
        // SAFETY: the receive has no bytes. Its ticket goes with the tag.
        unsafe { network.receive(&peer, tag, Span::EMPTY) }?;
        Ok(self.network.take().map(|network| Comm::new(self.device, network, peer, tag, false)))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(network) = &self.network {
            network.close(self.handle.tag);
            network.close(farewell(self.handle.tag));
        }
    }
}

/// The sending comm, once the listener's process has been reached. It need not have called `accept`.
pub fn connect(device: &'static Device, class: Option<u8>, handle: &Handle) -> Result<Option<Comm>> {
    static CALLS: Mutex<BTreeMap<u64, (Comm, Ticket)>> = Mutex::new(BTreeMap::new());
    let (tag, peer) = (handle.tag, Address::from_compact(&handle.address));
    let begin = || {
        if handle.magic != MAGIC {
            return Err(Code::USAGE.because("the peer does not use this version of tiercoll's plugin"));
        } else if handle.rdma != u8::from(device.is_rdma) {
            return Err(
                Code::USAGE.because("one rank uses RDMA and another TCP; NCCL_IB_DISABLE=1 has all use TCP")
            );
        }
        let network = device.network(class, Some(peer.identity()))?;
        network.open(tag, Vec::new());
        let comm = Comm::new(device, network, peer, tag, true);
        // SAFETY: the message has no bytes.
        let ticket = unsafe { comm.network.send(&peer, tag, Signature::default(), Span::EMPTY) };
        ticket.map_err(|failure| comm.explain(failure)).map(|ticket| (comm, ticket))
    };
    let begun = CALLS.lock().unwrap().remove(&tag);
    let (comm, ticket) = begun.map_or_else(begin, Ok)?;
    match comm.network.test(ticket) {
        Poll::Ready(outcome) => outcome.map_err(|failure| comm.explain(failure)).map(|_| Some(comm)),
        Poll::Pending => Ok(CALLS.lock().unwrap().insert(tag, (comm, ticket)).and(None)),
    }
}

/// Tries until there is an answer.
pub fn patiently<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    loop {
        match attempt()? {
            Some(answer) => return Ok(answer),
            None => std::thread::sleep(Duration::from_micros(100)),
        }
    }
}
