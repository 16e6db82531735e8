//! What goes to one peer through one queue pair, in order, as work requests.
//!
//! All that is waiting and has room is posted with one call, and so with one doorbell. A request asks for a
//! completion only if it holds something, and then only the last of a chain: that one answers for all before it.

use std::collections::VecDeque;
use std::io;
use std::ptr::null_mut;

use ibverbs_sys::{ibv_send_flags as Flags, ibv_send_wr, ibv_sge, ibv_wr_opcode};
use smallvec::SmallVec;

use super::library::checked;
use super::pair::{DEPTH, INLINE, Pair};
use super::rail::{Rail, SLOT};
use super::ring::{CELL, HEAD, Inbox, Outbox};
use crate::transport::Ticket;
use crate::transport::frame::{Body, Frame, Kind};
use crate::transport::matching::Matching;
use crate::transport::parser::Parser;

/// The most requests in one call, and the most in a row that ask for no completion.
const CHAIN: usize = 16;

/// A read or a write of registered memory.
#[derive(Clone, Copy)]
pub struct Rdma {
    pub ticket: Ticket,
    pub opcode: ibv_wr_opcode::Type,
    pub local: u64,
    pub remote: u64,
    pub len: usize,
    /// The local key, and the remote one.
    pub keys: (u32, u32),
}

pub enum Item {
    Frame(Message),
    Rdma(Rdma),
}

pub struct Message {
    pub frame: Frame,
    pub body: Body,
    /// Whether it must arrive after all earlier reads and writes have ended, and its completion be reported.
    pub last: bool,
    /// The transfer whose work it is part of.
    pub of: Option<Ticket>,
}

impl Message {
    pub fn new(mut frame: Frame, body: Body) -> Self {
        frame.len = body.bytes().len() as u32;
        Self { frame, body, last: false, of: None }
    }

    fn len(&self) -> usize {
        Frame::SIZE + self.frame.len as usize
    }

    /// Fills `to` with its bytes from `start` on.
    fn copy(&self, start: usize, to: &mut [u8]) {
        let header = bytemuck::bytes_of(&self.frame).get(start..).unwrap_or_default();
        let (first, rest) = to.split_at_mut(header.len());
        first.copy_from_slice(header);
        rest.copy_from_slice(&self.body.bytes()[start.saturating_sub(Frame::SIZE)..][..rest.len()]);
    }
}

/// What an outstanding request holds.
#[derive(Clone, Copy, Default)]
struct Posted {
    slot: Option<usize>,
    /// The transfer that it is the last request of an item of.
    finishes: Option<Ticket>,
}

pub struct Lane {
    pub pair: Pair,
    pub rail: usize,
    pub waiting: VecDeque<Item>,
    /// What has come by sends, which may cut a frame anywhere.
    pub parser: Parser,
    /// The rings, which only the first lane has.
    pub outbox: Option<Outbox>,
    pub inbox: Option<Inbox>,
    /// How much of the first item has been posted.
    progress: usize,
    posted: VecDeque<Posted>,
    /// How many requests have completed. A request's identifier is how many will have once it has.
    pub completed: u64,
    /// How many of the last requests asked for no completion.
    pub silent: usize,
}

impl Lane {
    pub fn new(pair: Pair, rail: usize) -> Self {
        let (waiting, posted, parser) = Default::default();
        Self {
            pair,
            rail,
            waiting,
            parser,
            outbox: None,
            inbox: None,
            progress: 0,
            posted,
            completed: 0,
            silent: 0,
        }
    }

    /// How many items and requests have not completed.
    pub fn unfinished(&self) -> usize {
        self.waiting.len() + self.posted.len()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.posted.is_empty()
    }

    /// Copies what is waiting of an eager send's buffer.
    pub fn recall(&mut self, ticket: Ticket) {
        for item in &mut self.waiting {
            if let Item::Frame(message) = item {
                message.body.recall(ticket);
            }
        }
    }

    /// Posts all that there is room for. It is its peer's lane number `index`.
    pub fn post(&mut self, rail: &mut Rail, index: usize, matching: &mut Matching) -> io::Result<()> {
        loop {
            let room = CHAIN.min(DEPTH - self.posted.len()).min(rail.room - rail.outstanding);
            // Each request's entry and inline bytes. It never grows past its inline size, so nothing in it moves.
            let mut chain: SmallVec<[(ibv_send_wr, ibv_sge, [u8; INLINE]); CHAIN]> = SmallVec::new();
            let mut signalled = false;
            while chain.len() < room && !self.waiting.is_empty() {
                chain.push((Default::default(), Default::default(), [0; INLINE]));
                let (request, entry, bytes) = chain.last_mut().expect("one was pushed");
                let Some(posted) = self.prepare(rail, request, entry, bytes, matching) else {
                    chain.pop();
                    break;
                };
                signalled |= posted.slot.is_some()
                    || posted.finishes.is_some()
                    || request.send_flags & Flags::IBV_SEND_INLINE.0 == 0
                    || request.send_flags & Flags::IBV_SEND_FENCE.0 != 0;
                self.posted.push_back(posted);
                request.wr_id = self.completed + self.posted.len() as u64;
                matching.counters.carried(self.rail, index, entry.length.into());
            }
            let count = chain.len();
            let Some((last, ..)) = chain.last_mut() else { return Ok(()) };
            (self.silent, rail.outstanding) = (self.silent + count, rail.outstanding + count);
            // Silent requests stay outstanding until a later one completes, so they may take only half the room.
            if signalled || self.silent >= CHAIN || rail.outstanding > rail.room / 2 {
                last.send_flags |= Flags::IBV_SEND_SIGNALED.0;
                self.silent = 0;
            }
            let mut next = null_mut();
            for (request, entry, bytes) in chain.iter_mut().rev() {
                if request.send_flags & Flags::IBV_SEND_INLINE.0 != 0 {
                    entry.addr = bytes.as_ptr() as u64;
                }
                (request.next, request.sg_list, request.num_sge) = (next, entry, 1);
                next = request;
            }
            matching.counters.work_requests += count as u64;
            matching.counters.doorbells += 1;
            let post = rail.ops().post_send.ok_or(io::ErrorKind::Unsupported)?;
            // SAFETY: the chain and its inline bytes are read during the call. Slots and regions are kept until
            // their requests complete or the pair is stopped.
            checked(unsafe { post(self.pair.raw.raw(), next, &mut null_mut()) })?;
        }
    }

    /// Makes the next request of the first item, unless that needs a slot and there is none.
    fn prepare(
        &mut self,
        rail: &mut Rail,
        request: &mut ibv_send_wr,
        entry: &mut ibv_sge,
        inline: &mut [u8; INLINE],
        matching: &mut Matching,
    ) -> Option<Posted> {
        let (mut posted, start) = (Posted::default(), self.progress);
        let (len, total, of) = match self.waiting.front()? {
            Item::Rdma(rdma) => {
                let len = rail.longest.min(rdma.len - start);
                *entry = ibv_sge { addr: rdma.local + start as u64, length: len as u32, lkey: rdma.keys.0 };
                request.opcode = rdma.opcode;
                (request.wr.rdma.remote_addr, request.wr.rdma.rkey) =
                    (rdma.remote.wrapping_add(start as u64), rdma.keys.1);
                (len, rdma.len, Some(rdma.ticket))
            }
            Item::Frame(message) => {
                let len = SLOT.min(message.len() - start);
                let fits =
                    |outbox: &&mut Outbox| outbox.free > 0 && HEAD + message.len() <= CELL && !message.last;
                let outbox = self.outbox.as_mut().filter(fits);
                let head = if outbox.is_some() { HEAD } else { 0 };
                let bytes = if head + len <= self.pair.inline {
                    (request.send_flags, entry.length) = (Flags::IBV_SEND_INLINE.0, (head + len) as u32);
                    &mut inline[..head + len]
                } else {
                    let slot = *posted.slot.insert(rail.free.pop()?);
                    *entry = rail.slot(slot, head + len);
                    // SAFETY: the slot is the rail's, and was free.
                    unsafe { std::slice::from_raw_parts_mut(entry.addr as *mut u8, head + len) }
                };
                message.copy(start, &mut bytes[head..]);
                request.opcode = ibv_wr_opcode::IBV_WR_SEND;
                if let Some(outbox) = outbox {
                    let freed = self.inbox.as_mut().map_or(0, |inbox| std::mem::take(&mut inbox.freed));
                    request.opcode = ibv_wr_opcode::IBV_WR_RDMA_WRITE;
                    (request.wr.rdma.remote_addr, request.wr.rdma.rkey) =
                        (outbox.seal(bytes, freed), outbox.window.keys[0]);
                    matching.counters.ring_writes += 1;
                } else if message.last && message.of.is_none() {
                    // A send waits for earlier writes by itself, but for earlier reads only if told to.
                    request.send_flags |= Flags::IBV_SEND_FENCE.0;
                }
                (len, message.len(), message.of)
            }
        };
        self.progress += len;
        if self.progress < total {
            return Some(posted);
        }
        self.progress = 0;
        match self.waiting.pop_front() {
            // The adapter retries by itself, so a frame that is posted needs nothing more of this process.
            Some(Item::Frame(Message { frame, body: Body::Lent(ticket, span), .. })) => {
                matching.counters.staged += span.len() as u64;
                matching.moved(ticket, if frame.kind() == Ok(Kind::Taken) { usize::MAX } else { span.len() });
            }
            _ => posted.finishes = of,
        }
        Some(posted)
    }

    /// Retires the requests up to `identifier`, and tells `finished` of each item of a transfer that they end.
    pub fn complete(&mut self, identifier: u64, rail: &mut Rail, mut finished: impl FnMut(Ticket)) {
        while self.completed < identifier
            && let Some(posted) = self.posted.pop_front()
        {
            self.completed += 1;
            rail.outstanding -= 1;
            rail.free.extend(posted.slot);
            posted.finishes.into_iter().for_each(&mut finished);
        }
    }
}
