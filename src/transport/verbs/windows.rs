//! Long messages, which the adapters move between the users' own buffers.
//!
//! A buffer is registered only while a transfer uses it or its owner says so, so nothing has to watch for memory being unmapped.
//! If the receive comes first the sender writes, and then says so on each lane. Otherwise the receiver reads.
//!
//! A failed transfer cannot just close its window: the peer's next access would break the pair, which other
//! teams share. So it asks the peer for a fence on each lane, behind all the work that the peer has begun.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use ibverbs_sys::ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tiercoll_algorithms::Span;

use super::lane::{Item, Lane, Message, Rdma};
use super::rail::{Access, Rail, Region};
use crate::transport::frame::{Body, Frame, Kind, Window};
use crate::transport::matching::{Job, Matching};
use crate::transport::{Identity, RAILS, Ticket};

/// The least that is worth a lane of its own.
const STRIPE: usize = 64 << 10;
/// The ticks that a failed transfer waits for its peer, before the peer is given up.
const RECALL_PATIENCE: u32 = 30;

/// A buffer's region on each rail.
type Regions = SmallVec<[Region; RAILS]>;

/// A transfer whose buffer is registered.
struct Hold {
    job: Job,
    regions: Arc<Regions>,
    /// Whether the peer may still use the window.
    exposed: bool,
    /// The items of its own that have not completed, and after a failure the fences that have not come.
    pending: usize,
    /// For how many ticks it has been failed.
    recalled: Option<u32>,
}

#[derive(Default)]
pub struct Windows {
    holds: FxHashMap<usize, Hold>,
    /// Transfers of one buffer at one time, as from a parent to its children, share its regions.
    registered: FxHashMap<(Span, Access), Weak<Regions>>,
    /// What its owner keeps registered, by address and number, with its length.
    lasting: BTreeMap<(usize, u64), (usize, Arc<Regions>)>,
    numbers: u64,
    /// Whether one message may take several lanes.
    splits: bool,
}

fn frame(frame: Frame, payload: Vec<u8>) -> Item {
    Item::Frame(Message::new(frame, Body::Owned(payload)))
}

impl Windows {
    pub fn new(splits: bool) -> Self {
        Self { splits, ..Self::default() }
    }

    /// Has transfers within `span` use `regions`, and gives a number for them.
    pub fn keep(&mut self, span: Span, regions: Arc<Regions>) -> u64 {
        self.numbers += 1;
        self.lasting.insert((span.address(), self.numbers), (span.len(), regions));
        self.numbers
    }

    pub fn forget(&mut self, span: Span, number: u64) {
        self.lasting.remove(&(span.address(), number));
    }

    /// Regions that are being kept and that cover `span`.
    pub fn lasting(&self, span: Span) -> Option<Arc<Regions>> {
        let mut before = self.lasting.range(..=(span.address(), u64::MAX)).rev();
        before
            .find(|((start, _), (len, _))| span.address() + span.len() <= start + len)
            .map(|(_, it)| it.1.clone())
    }

    /// The transfer's hold. There is none for an empty buffer, or one that the system will not lock.
    fn hold(
        &mut self,
        job: Job,
        access: Access,
        rails: &[Rail],
        matching: &mut Matching,
    ) -> Option<&mut Hold> {
        if !self.holds.contains_key(&job.ticket.0) && !job.span.is_empty() {
            let key = (job.span, access);
            let regions = match self.lasting(job.span).or_else(|| self.registered.get(&key)?.upgrade()) {
                Some(regions) => regions,
                None => {
                    // SAFETY: each transfer that shares the regions has the buffer until its hold is dropped.
                    let each = rails.iter().map(|rail| unsafe { rail.domain.register(job.span, access) });
                    let regions = each.collect::<Result<Regions, _>>().inspect_err(|error| {
                        tracing::info!(%error, bytes = job.span.len(), "cannot register a buffer");
                        matching.counters.unregistered += 1;
                    });
                    let regions = Arc::new(regions.ok()?);
                    self.registered.insert(key, Arc::downgrade(&regions));
                    regions
                }
            };
            self.holds
                .insert(job.ticket.0, Hold { job, regions, exposed: false, pending: 0, recalled: None });
        }
        self.holds.get_mut(&job.ticket.0)
    }

    pub fn release(&mut self, ticket: Ticket) {
        if let Some(Hold { job, regions, .. }) = self.holds.remove(&ticket.0)
            && Arc::into_inner(regions).is_some()
        {
            for access in [Access::RemoteRead, Access::LocalWrite, Access::RemoteWrite, Access::Nothing] {
                if self.registered.get(&(job.span, access)).is_some_and(|regions| regions.strong_count() == 0)
                {
                    self.registered.remove(&(job.span, access));
                }
            }
        }
    }

    /// The transfer's peer, if its own reads or writes are still under way.
    pub fn worked_for(&self, ticket: Ticket) -> Option<Identity> {
        self.holds.get(&ticket.0).filter(|hold| hold.pending > 0).map(|hold| hold.job.peer)
    }

    /// Sends an announcement or a grant.
    pub fn offer(&mut self, job: Job, lanes: &mut [Lane], rails: &[Rail], matching: &mut Matching) {
        let access =
            if job.frame.kind() == Ok(Kind::Grant) { Access::RemoteWrite } else { Access::RemoteRead };
        let window = self.hold(job, access, rails, matching).map(|hold| {
            hold.exposed = true;
            let keys = std::array::from_fn(|rail| hold.regions.get(rail).map_or(0, |region| region.keys().1));
            bytemuck::bytes_of(&Window { address: job.span.address() as u64, keys }).to_vec()
        });
        lanes[0].waiting.push_back(frame(job.frame, window.unwrap_or_default()));
    }

    /// Starts to write a send's buffer through `window`, or to read a receive's. False if it cannot.
    pub fn carry(
        &mut self,
        job: Job,
        window: Window,
        lanes: &mut [Lane],
        rails: &[Rail],
        matching: &mut Matching,
    ) -> bool {
        let writes = job.frame.kind() == Ok(Kind::Data);
        let (access, opcode) = if writes {
            (Access::Nothing, IBV_WR_RDMA_WRITE)
        } else {
            (Access::LocalWrite, IBV_WR_RDMA_READ)
        };
        if job.span.is_empty() {
            return false;
        }
        let stripes = if self.splits { lanes.len() } else { 1 };
        let Some(hold) = self.hold(job, access, rails, matching) else { return false };
        // A peer that has granted does not read.
        (hold.exposed, hold.job.frame) = (false, job.frame);
        let share = job.span.len().div_ceil(stripes).next_multiple_of(STRIPE);
        // Messages that are too short for every lane take turns with them.
        let first = job.frame.number as usize % lanes.len();
        for stripe in 0..job.span.chunks(share) {
            let (lane, part) = (&mut lanes[(first + stripe) % lanes.len()], job.span.chunk(stripe, share));
            lane.waiting.push_back(Item::Rdma(Rdma {
                ticket: job.ticket,
                opcode,
                local: part.address() as u64,
                remote: window.address.wrapping_add((stripe * share) as u64),
                len: part.len(),
                keys: (hold.regions[lane.rail].keys().0, window.keys[lane.rail]),
            }));
            hold.pending += 1;
            if writes {
                let mut written = Message::new(job.frame.recast(Kind::Written), Body::Owned(Vec::new()));
                (written.frame.offset, written.last, written.of) =
                    (part.len() as u64, true, Some(job.ticket));
                lane.waiting.push_back(Item::Frame(written));
                hold.pending += 1;
            }
        }
        *if writes { &mut matching.counters.rdma_written } else { &mut matching.counters.rdma_read } +=
            job.span.len() as u64;
        true
    }

    /// Counts one of the things that a transfer waits for. Gives the frame to send if it was a read's last.
    pub fn finish_one(&mut self, ticket: Ticket, matching: &mut Matching) -> Option<Item> {
        let hold = self.holds.get_mut(&ticket.0)?;
        hold.pending = hold.pending.checked_sub(1)?;
        if hold.pending > 0 {
            return None;
        }
        let (job, recalled) = (hold.job, hold.recalled.is_some());
        self.release(ticket);
        if recalled {
            matching.released(ticket);
        } else if job.frame.kind() == Ok(Kind::Data) {
            matching.moved(ticket, job.span.len());
        } else {
            return Some(Item::Frame(Message::new(
                job.frame.recast(Kind::Taken),
                Body::Lent(ticket, Span::EMPTY),
            )));
        }
        None
    }

    /// Lets go of a failed transfer's buffer, now or when it can. True if the peer has to be asked for fences.
    pub fn recall(&mut self, ticket: Ticket, lanes: usize, matching: &mut Matching) -> bool {
        match self.holds.get_mut(&ticket.0) {
            Some(hold) if hold.exposed || hold.pending > 0 => {
                hold.recalled = Some(0);
                hold.pending += if hold.exposed { lanes } else { 0 };
                hold.exposed
            }
            _ => {
                self.release(ticket);
                matching.released(ticket);
                false
            }
        }
    }

    /// Counts a fence that `peer` was asked for.
    pub fn fenced(&mut self, peer: Identity, ticket: Ticket, matching: &mut Matching) {
        if self.holds.get(&ticket.0).is_some_and(|hold| hold.job.peer == peer && hold.recalled.is_some()) {
            self.finish_one(ticket, matching);
        }
    }

    /// Lets go of all that is shared with `peer`, whose pairs have been stopped.
    pub fn disconnect(&mut self, peer: Identity, matching: &mut Matching) {
        let tickets = self.holds.values().filter(|hold| hold.job.peer == peer).map(|hold| hold.job.ticket);
        for ticket in tickets.collect::<Vec<_>>() {
            self.release(ticket);
            matching.released(ticket);
        }
    }

    /// Lets a tick pass, and gives the peers that failed transfers have waited too long for.
    pub fn tick(&mut self) -> Vec<Identity> {
        let overdue = |hold: &mut Hold| {
            let waited = hold.recalled.as_mut()?;
            *waited += 1;
            (*waited == RECALL_PATIENCE).then_some(hold.job.peer)
        };
        self.holds.values_mut().filter_map(overdue).collect()
    }
}
