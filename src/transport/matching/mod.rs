//! Matches messages with receives, whatever carries them. It has no socket and no clock.
//!
//! A message is named by its peer, its tag and its number, so frames may come in any order and on any rail.
//! A short one is sent at once if the sender has credit, and waits in memory if it is early. Any other moves
//! only into its receive:
//!
//! ```text
//! receive first:  Grant  <-          send first:  Announce ->          or, with a window:  Announce ->
//!                 Data   ->                       Grant    <-                              (read)
//!                                                 Data     ->                              Taken    <-
//! ```
//!
//! Where a grant and an announcement cross, the grant counts. A reader therefore never has to stop for a tag
//! that is behind, and no tag can hold another up.

mod arrival;
mod failure;
mod forgetting;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::task::Poll;

pub use failure::Failure;
use rustc_hash::{FxHashMap, FxHashSet};
use tiercoll_algorithms::{Signature, Span};

use super::frame::{Frame, Kind, Window};
use super::{Address, Carried, Counters, Identity, Stall, Ticket};

/// The bytes of early messages that one peer can make this process hold.
pub const CREDIT: usize = 1 << 20;

/// The number of a tag's first message. It is just short of wrapping, so that every job tests the wrap.
pub const FIRST_NUMBER: u32 = u32::MAX - 20;

/// What an eager message costs, with the record that is kept of it.
#[inline]
fn price(len: usize) -> usize {
    len + 128
}

/// A transfer's buffer, and the frame that goes with it.
#[derive(Clone, Copy)]
pub struct Job {
    pub peer: Identity,
    pub ticket: Ticket,
    pub frame: Frame,
    pub span: Span,
}

/// What the wire has to do. It carries out all orders before a caller next sees a transfer's state.
#[cfg_attr(not(feature = "verbs"), expect(dead_code, reason = "only RDMA has windows"))]
pub enum Order {
    /// Send a frame with no payload.
    Say(Identity, Frame),
    /// Send a frame and a text by socket, connecting if need be.
    Tell(Address, Frame, Vec<u8>),
    /// Send the frame and the buffer, then report them [moved](Matching::moved).
    Eager(Job),
    /// Send the announcement or grant, with a window on the buffer if there can be one.
    Offer(Job),
    /// Move the buffer into the granted receive, and report it moved.
    Push(Job, Option<Window>),
    /// Fill the buffer through the window and report it moved, or else send the frame, which is a grant.
    Pull(Job, Window),
    /// The transfer has succeeded: close its window.
    Release(Ticket),
    /// The transfer has failed: let go of its buffer, then report it [released](Matching::released).
    Recall(Identity, Ticket),
    /// Close all that leads to the peer.
    Disconnect(Identity),
}

enum Stage {
    /// A receive that has said nothing.
    Posted,
    /// Announced or granted.
    Offered,
    /// This process's wire is moving it.
    Moving,
    Recalled(Failure),
    Ended(Result<(), Failure>),
}

struct Transfer {
    peer: Identity,
    tag: u64,
    number: u32,
    receives: bool,
    span: Span,
    stage: Stage,
    carried: Carried,
    /// The bytes that have moved, of those that have to.
    moved: usize,
    due: usize,
}

impl Transfer {
    fn is_live(&self) -> bool {
        matches!(self.stage, Stage::Posted | Stage::Offered | Stage::Moving)
    }

    fn job(&self, ticket: Ticket, kind: Kind) -> Job {
        let frame = Frame::new(kind, self.tag, self.number, self.span.len()).signed(self.carried.signature);
        Job { peer: self.peer, ticket, frame, span: self.span.part(0, self.due) }
    }

    /// Notes what a receive's message is.
    #[inline]
    fn learn(&mut self, frame: &Frame) {
        self.carried = Carried { len: frame.total as usize, signature: frame.signature() };
        self.due = self.carried.len.min(self.span.len());
    }
}

/// One half of a message, until the other turns up.
enum Half {
    Ours(Ticket),
    /// The frame and the payload of an eager message, an announcement or a grant.
    Theirs(Frame, Vec<u8>),
}

/// The messages of one tag.
#[derive(Default)]
struct Mailbox {
    /// The number of the next send to each peer, and of the next receive from it.
    next: FxHashMap<Identity, (u32, u32)>,
    outbound: FxHashMap<(Identity, u32), Half>,
    inbound: FxHashMap<(Identity, u32), Half>,
    /// Who is told of a failure, besides those with whom there were messages.
    relays: Vec<Address>,
    failure: Option<String>,
    /// The latest stall that each peer has told of.
    stalls: FxHashMap<Identity, Stall>,
}

/// The accounts kept with one peer.
#[derive(Default)]
struct Account {
    /// The credit that this process has used.
    spent: usize,
    /// The credit that the peer has used, and how much of that is free again.
    lent: usize,
    freed: usize,
    /// How many of its frames are being kept.
    kept: usize,
}

impl Account {
    /// Whether a message of `len` bytes goes unasked.
    #[inline]
    fn affords(&self, len: usize, eager: usize) -> bool {
        len <= eager && self.spent + price(len) <= CREDIT
    }
}

/// The transfers of one network.
#[derive(Default)]
pub struct Matching {
    pub orders: VecDeque<Order>,
    pub counters: Counters,
    /// The longest message that is sent unasked.
    pub eager: usize,
    /// The tags that have been closed, where a peer may open any other.
    pub closed: Option<FxHashSet<u64>>,
    transfers: FxHashMap<usize, Transfer>,
    tickets: usize,
    mailboxes: FxHashMap<u64, Mailbox>,
    accounts: FxHashMap<Identity, Account>,
    losses: failure::Losses,
}

impl Matching {
    pub fn new(eager: usize) -> Self {
        Self { eager, ..Self::default() }
    }

    #[inline]
    pub fn has_transfers(&self) -> bool {
        !self.transfers.is_empty()
    }

    pub fn open(&mut self, tag: u64, relays: Vec<Address>) {
        self.mailboxes.entry(tag).or_default().relays = relays;
    }

    /// Numbers a new transfer, and takes the peer's half of it if that is here.
    fn begin(&mut self, peer: Identity, tag: u64, receives: bool, span: Span) -> Result<Begun, Failure> {
        let mailbox = self.mailboxes.get_mut(&tag).ok_or_else(Failure::closed)?;
        mailbox.check()?;
        let next = mailbox.next.entry(peer).or_insert((FIRST_NUMBER, FIRST_NUMBER));
        let (next, halves) =
            if receives { (&mut next.1, &mut mailbox.inbound) } else { (&mut next.0, &mut mailbox.outbound) };
        let number = *next;
        // A whole message is good even if its sender has ended since.
        if !matches!(halves.get(&(peer, number)), Some(Half::Theirs(frame, _)) if frame.kind() == Ok(Kind::Eager))
        {
            self.losses.check(peer)?;
        }
        *next = number.wrapping_add(1);
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        let theirs = match halves.insert((peer, number), Half::Ours(ticket)) {
            Some(Half::Theirs(frame, payload)) => Some((frame, payload)),
            _ => None,
        };
        let (carried, stage) = (Carried { len: span.len(), signature: Signature::default() }, Stage::Posted);
        let transfer =
            Transfer { peer, tag, number, receives, span, stage, carried, moved: 0, due: span.len() };
        self.transfers.insert(ticket.0, transfer);
        if let Some((frame, payload)) = &theirs {
            self.discharge(peer, frame, payload);
        }
        Ok((ticket, theirs))
    }

    /// The frame that a [`send`](Self::send) would now have the wire send with the whole message, if it would.
    #[inline]
    pub fn foresee(&self, peer: Identity, tag: u64, signature: Signature, len: usize) -> Option<Frame> {
        let (number, _) =
            *self.mailboxes.get(&tag).filter(|mailbox| mailbox.failure.is_none())?.next.get(&peer)?;
        (self.accounts.get(&peer)?.affords(len, self.eager) && !self.losses.settled.contains_key(&peer))
            .then(|| Frame::new(Kind::Eager, tag, number, len).signed(signature))
    }

    pub fn send(
        &mut self,
        peer: Identity,
        tag: u64,
        signature: Signature,
        from: Span,
    ) -> Result<Ticket, Failure> {
        let (ticket, grant) = self.begin(peer, tag, false, from)?;
        self.counters.messages += 1;
        self.counters.bytes += from.len() as u64;
        let transfer = self.transfers.get_mut(&ticket.0).expect("it was just begun");
        transfer.carried.signature = signature;
        let account = self.accounts.entry(peer).or_default();
        if account.affords(from.len(), self.eager) {
            account.spent += price(from.len());
            transfer.stage = Stage::Moving;
            self.orders.push_back(Order::Eager(transfer.job(ticket, Kind::Eager)));
        } else {
            transfer.stage = Stage::Offered;
            match grant {
                Some((frame, payload)) => self.meet(ticket, &frame, &payload),
                None => self.orders.push_back(Order::Offer(transfer.job(ticket, Kind::Announce))),
            }
        }
        Ok(ticket)
    }

    /// Starts a receive, into memory that stays valid until the transfer has ended.
    pub fn receive(&mut self, peer: Identity, tag: u64, to: Span) -> Result<Ticket, Failure> {
        let (ticket, message) = self.begin(peer, tag, true, to)?;
        match message {
            Some((frame, payload)) => self.meet(ticket, &frame, &payload),
            None if to.len() > self.eager => self.grant(ticket),
            None => {}
        }
        Ok(ticket)
    }

    fn grant(&mut self, ticket: Ticket) {
        let transfer = self.transfers.get_mut(&ticket.0).expect("only live receives are granted");
        transfer.stage = Stage::Offered;
        self.orders.push_back(Order::Offer(transfer.job(ticket, Kind::Grant)));
    }

    /// Takes back an order that the wire will not carry out after all.
    #[cfg(feature = "verbs")]
    pub fn withdraw(&mut self, order: &Order) {
        if let Order::Eager(job) = order {
            let spent = &mut self.accounts.entry(job.peer).or_default().spent;
            *spent = spent.saturating_sub(price(job.span.len()));
        }
    }

    /// Counts bytes that the wire has moved for a transfer, and ends it if they were the last.
    pub fn moved(&mut self, ticket: Ticket, bytes: usize) {
        let Some(transfer) = self.transfers.get_mut(&ticket.0).filter(|transfer| transfer.is_live()) else {
            return;
        };
        transfer.moved = transfer.moved.saturating_add(bytes);
        if transfer.moved < transfer.due {
            return;
        }
        transfer.stage = Stage::Ended(Ok(()));
        if let Some(mailbox) = self.mailboxes.get_mut(&transfer.tag) {
            mailbox.forget(transfer);
        }
        self.orders.push_back(Order::Release(ticket));
    }

    /// The peer of a transfer that has not ended.
    #[inline]
    pub fn awaited(&self, ticket: Ticket) -> Option<Identity> {
        let transfer = self.transfers.get(&ticket.0)?;
        (!matches!(transfer.stage, Stage::Ended(_))).then_some(transfer.peer)
    }

    /// Gives the outcome of a transfer that has ended, once.
    #[inline]
    pub fn collect(&mut self, ticket: Ticket) -> Poll<Result<Carried, Failure>> {
        let Entry::Occupied(entry) = self.transfers.entry(ticket.0) else {
            return Poll::Ready(Err(Failure::closed()));
        };
        let Transfer { stage: Stage::Ended(outcome), carried, .. } = entry.get() else {
            return Poll::Pending;
        };
        let outcome = outcome.clone().map(|()| *carried);
        entry.remove();
        Poll::Ready(outcome)
    }

    /// A peer whose next message under `tag` is waiting for its receive, and that message's length.
    pub fn probe(&self, tag: u64) -> Result<Option<(Identity, usize)>, Failure> {
        let mailbox = self.mailboxes.get(&tag).ok_or_else(Failure::closed)?;
        mailbox.check()?;
        Ok(mailbox.inbound.iter().find_map(|(&(peer, number), half)| match half {
            Half::Theirs(frame, _)
                if number == mailbox.next.get(&peer).map_or(FIRST_NUMBER, |next| next.1) =>
            {
                Some((peer, frame.total as usize))
            }
            _ => None,
        }))
    }
}

type Begun = (Ticket, Option<(Frame, Vec<u8>)>);

impl Mailbox {
    fn forget(&mut self, transfer: &Transfer) {
        let halves = if transfer.receives { &mut self.inbound } else { &mut self.outbound };
        halves.remove(&(transfer.peer, transfer.number));
    }
}
