//! Memory that stays registered between transfers, as NCCL's buffers do, and that may be a GPU's.

use std::io;
use std::sync::Arc;

use ibverbs_sys::ibv_wr_opcode::IBV_WR_RDMA_READ;
use tiercoll_algorithms::Span;

use super::lane::{Item, Lane, Rdma};
use super::pair::Pair;
use super::rail::{Access, Pages};
use super::{Peer, Verbs};
use crate::transport::matching::Matching;
use crate::transport::{DmaBuf, Identity, RAILS, Ticket};

/// The peer whose pairs lead back to themselves. No network has this identity.
const ITSELF: Identity = 0;

impl Verbs {
    /// Whether the adapters take dmabufs. One that does objects only to the descriptor of this request.
    pub fn takes_dmabuf(&self) -> bool {
        self.rails.iter().all(|rail| {
            // SAFETY: there is no such descriptor, so nothing is registered.
            let outcome = unsafe { rail.domain.register_dmabuf(Span::EMPTY, (-1, 0)) };
            !outcome
                .is_err_and(|it| matches!(it.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT)))
        })
    }

    /// Gives the number of the registration.
    ///
    /// # Safety
    /// `span` stays valid until that is given back, and until the transfers that use it have ended.
    pub unsafe fn register(&mut self, span: Span, dmabuf: Option<DmaBuf>) -> io::Result<u64> {
        // SAFETY: the caller's promise.
        let each = self.rails.iter().map(|rail| unsafe {
            match dmabuf {
                Some(dmabuf) => rail.domain.register_dmabuf(span, dmabuf),
                None => rail.domain.register(span, Access::Everything),
            }
        });
        Ok(self.windows.keep(span, Arc::new(each.collect::<io::Result<_>>()?)))
    }

    pub fn deregister(&mut self, span: Span, number: u64) {
        self.windows.forget(span, number);
    }

    /// Makes the pairs that flushes use, and gives the address that they read into.
    fn loop_back(&mut self) -> io::Result<usize> {
        if let Some(sink) = &self.sink {
            return Ok(sink.span().address());
        }
        let mut peer = Box::new(Peer { connected: true, ready: true, ..Peer::default() });
        for (index, rail) in self.rails.iter().enumerate() {
            let pair = Pair::new(rail, self.path)?;
            pair.connect(rail, self.path, &pair.card)?;
            peer.lanes.push(Lane::new(pair, index));
        }
        let sink = Pages::new(1)?;
        // SAFETY: the page is kept for longer than the windows are.
        unsafe { self.register(sink.span(), None) }?;
        self.owners.extend(peer.keys(ITSELF));
        self.peers.insert(ITSELF, peer);
        Ok(self.sink.insert(sink).span().address())
    }

    /// Has each adapter read the byte at `address`, since a read does not pass that adapter's earlier writes on
    /// the bus. Gives how many requests each must have completed for that.
    pub fn start_flush(&mut self, address: usize) -> io::Result<[u64; RAILS]> {
        let (local, mut counts) = (self.loop_back()?, [0; RAILS]);
        let [sink, source] = [local, address].map(|address| self.windows.lasting(Span::new(address, 1)));
        let (sink, source) =
            sink.zip(source).ok_or_else(|| io::Error::other("the buffer is not registered"))?;
        let peer = self.peers.get_mut(&ITSELF).ok_or_else(|| io::Error::other("an earlier flush failed"))?;
        for (rail, lane) in peer.lanes.iter_mut().enumerate() {
            let (local, remote, keys) =
                (local as u64, address as u64, (sink[rail].keys().0, source[rail].keys().1));
            // No transfer has ticket 0.
            lane.waiting.push_back(Item::Rdma(Rdma {
                ticket: Ticket(0),
                opcode: IBV_WR_RDMA_READ,
                local,
                remote,
                len: 1,
                keys,
            }));
            counts[rail] = lane.completed + lane.unfinished() as u64;
        }
        self.address(ITSELF);
        Ok(counts)
    }

    pub fn has_flushed(&self, counts: &[u64; RAILS], matching: &Matching) -> io::Result<bool> {
        let peer = self.peers.get(&ITSELF).filter(|_| !matching.is_lost(ITSELF));
        let lanes = &peer.ok_or_else(|| io::Error::other("the adapter could not read the buffer"))?.lanes;
        Ok(lanes.iter().zip(counts).all(|(lane, &count)| lane.completed >= count))
    }
}
