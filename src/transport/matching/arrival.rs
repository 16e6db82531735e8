//! What a peer's frames do. Nothing in them is trusted.

use std::collections::hash_map::Entry;

use tiercoll_algorithms::Span;

use super::{Account, CREDIT, FIRST_NUMBER, Half, Matching, Order, Stage, Transfer, price};
use crate::transport::frame::{Frame, Kind, Malformed, Window, note};
use crate::transport::{Address, Identity, Stall, Ticket};

/// The most frames of one peer that wait for a send or a receive here. Each stands for a transfer that the
/// peer has under way, or is paid for with credit.
const KEPT: usize = 1 << 18;

impl Transfer {
    /// Copies an eager message into a live receive, and gives the bytes that fitted.
    #[inline]
    fn fill(&mut self, frame: &Frame, payload: &[u8]) -> usize {
        self.learn(frame);
        let len = self.due;
        // SAFETY: the receive is live, so its buffer is valid, and neither side is shorter than `len`.
        unsafe { crate::shm::copy(self.span.part(0, len), Span::new(payload.as_ptr() as usize, len)) };
        len
    }
}

impl Account {
    #[inline]
    fn charge(&mut self, frame: &Frame) -> Result<(), Malformed> {
        self.lent += price(frame.len as usize);
        if self.lent <= CREDIT { Ok(()) } else { Err("more than its credit") }
    }

    /// Frees the credit of an eager message, and gives credit back once there is enough to be worth a frame.
    #[inline]
    fn refund(&mut self, peer: Identity, frame: &Frame) -> Option<Order> {
        self.freed += price(frame.len as usize);
        (self.freed >= CREDIT / 4).then(|| {
            self.lent -= self.freed;
            Order::Say(peer, Frame::new(Kind::Credit, 0, 0, std::mem::take(&mut self.freed)))
        })
    }
}

impl Matching {
    fn ours(&self, peer: Identity, frame: &Frame, receives: bool) -> Option<Ticket> {
        let mailbox = self.mailboxes.get(&frame.tag)?;
        match if receives { &mailbox.inbound } else { &mailbox.outbound }.get(&(peer, frame.number))? {
            Half::Ours(ticket) => Some(*ticket),
            Half::Theirs(..) => None,
        }
    }

    /// The receive that a frame's payload can go straight into. The wire then asks for the
    /// [`target`](Self::target) each time it has bytes, and at the end reports them moved.
    /// Without one, it hands the whole frame to [`arrive`](Self::arrive).
    pub fn landing(&mut self, peer: Identity, frame: &Frame) -> Result<Option<Ticket>, Malformed> {
        let kind = frame.kind()?;
        if !matches!(kind, Kind::Eager | Kind::Data) {
            return Ok(None);
        }
        let Some(ticket) = self.ours(peer, frame, true) else { return Ok(None) };
        let transfer = self.transfers.get_mut(&ticket.0).expect("a mailbox names only live transfers");
        transfer.learn(frame);
        let fits = frame.offset.saturating_add(frame.len.into()) <= transfer.due as u64;
        match kind {
            Kind::Eager if fits => self.charge_and_refund(peer, frame)?,
            Kind::Eager => return Ok(None),
            _ if fits => {}
            _ => return Err("data outside its receive"),
        }
        Ok(Some(ticket))
    }

    /// The buffer of a receive, unless it has ended meanwhile.
    pub fn target(&self, ticket: Ticket) -> Option<Span> {
        self.transfers.get(&ticket.0).filter(|transfer| transfer.is_live()).map(|transfer| transfer.span)
    }

    /// Ends the receive of a whole eager message at once. False if that is not posted, and nothing was done.
    #[inline]
    pub fn deliver(&mut self, peer: Identity, frame: &Frame, payload: &[u8]) -> Result<bool, Malformed> {
        let Some(mailbox) = self.mailboxes.get_mut(&frame.tag) else { return Ok(false) };
        let Entry::Occupied(half) = mailbox.inbound.entry((peer, frame.number)) else { return Ok(false) };
        let &Half::Ours(ticket) = half.get() else { return Ok(false) };
        let transfer = self.transfers.get_mut(&ticket.0).expect("a mailbox names only live transfers");
        self.counters.staged += transfer.fill(frame, payload) as u64;
        if !matches!(std::mem::replace(&mut transfer.stage, Stage::Ended(Ok(()))), Stage::Posted) {
            self.orders.push_back(Order::Release(ticket));
        }
        half.remove();
        self.charge_and_refund(peer, frame).map(|()| true)
    }

    /// Acts on a whole frame.
    pub fn arrive(&mut self, peer: Identity, frame: &Frame, payload: &[u8]) -> Result<(), Malformed> {
        match frame.kind()? {
            Kind::Eager => {
                self.accounts.entry(peer).or_default().charge(frame)?;
                if !self.pair_up(peer, frame, payload, true)? {
                    self.refund(peer, frame);
                }
            }
            kind @ (Kind::Announce | Kind::Grant) => {
                Window::parse(payload)?;
                self.pair_up(peer, frame, payload, kind == Kind::Announce)?;
                if kind == Kind::Announce && !self.mailboxes.contains_key(&frame.tag) {
                    let (abort, why) = (frame.recast(Kind::Abort), "a message went to a rank that has left");
                    self.orders.push_back(Order::Tell(Address::new(peer, &[]), abort, note(why)));
                }
            }
            kind @ (Kind::Written | Kind::Taken) => {
                if let Some(ticket) = self.ours(peer, frame, kind == Kind::Written) {
                    let transfer = self.transfers.get_mut(&ticket.0).expect("it is live");
                    let bytes = match (&transfer.stage, kind) {
                        (Stage::Offered, Kind::Taken) => transfer.due,
                        (Stage::Offered, _) => {
                            transfer.learn(frame);
                            frame.offset as usize
                        }
                        _ => return Err("word of a window that was not offered"),
                    };
                    self.moved(ticket, bytes);
                }
            }
            Kind::Credit => {
                let spent = &mut self.accounts.entry(peer).or_default().spent;
                *spent = spent.checked_sub(frame.total as usize).ok_or("credit that was never used")?;
            }
            Kind::Abort if frame.tag == crate::transport::LOBBY => {}
            Kind::Abort => {
                // It comes by socket, so it may overtake an offer whose window is about to close.
                self.open_on_arrival(frame.tag);
                self.abort(frame.tag, &String::from_utf8_lossy(payload));
            }
            Kind::Broken => self.lose(peer, format!("reports that {}", String::from_utf8_lossy(payload))),
            Kind::Stalled => {
                if let Some(mailbox) = self.mailboxes.get_mut(&frame.tag) {
                    mailbox.stalls.insert(peer, Stall { call: frame.total, signature: frame.signature() });
                }
            }
            // Its receive was abandoned.
            Kind::Data => {}
            Kind::Verbs => return Err("an RDMA frame on a network without RDMA"),
        }
        Ok(())
    }

    /// Opens `tag`, if peers may do so.
    fn open_on_arrival(&mut self, tag: u64) {
        if self.closed.as_ref().is_some_and(|closed| !closed.contains(&tag)) {
            self.mailboxes.entry(tag).or_default();
        }
    }

    /// Gives the peer's half of a message to ours, or keeps it. Says whether it was kept.
    fn pair_up(
        &mut self,
        peer: Identity,
        frame: &Frame,
        payload: &[u8],
        inbound: bool,
    ) -> Result<bool, Malformed> {
        self.open_on_arrival(frame.tag);
        let Some(mailbox) = self.mailboxes.get_mut(&frame.tag).filter(|mailbox| mailbox.failure.is_none())
        else {
            return Ok(false);
        };
        let next = mailbox.next.get(&peer).copied().unwrap_or((FIRST_NUMBER, FIRST_NUMBER));
        let (next, halves) =
            if inbound { (next.1, &mut mailbox.inbound) } else { (next.0, &mut mailbox.outbound) };
        match halves.get(&(peer, frame.number)) {
            Some(&Half::Ours(ticket)) => self.meet(ticket, frame, payload),
            Some(Half::Theirs(..)) => return Err("two messages with one number"),
            // The message overtook this word of it.
            None if (frame.number.wrapping_sub(next) as i32) < 0 => {}
            None => {
                let account = self.accounts.entry(peer).or_default();
                if account.kept == KEPT {
                    return Err("too many transfers at once");
                }
                account.kept += 1;
                self.counters.held += payload.len() as u64;
                halves.insert((peer, frame.number), Half::Theirs(*frame, payload.to_vec()));
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Goes on with a transfer, now that both halves are here. The frame has been checked.
    pub(super) fn meet(&mut self, ticket: Ticket, frame: &Frame, payload: &[u8]) {
        let transfer = self.transfers.get_mut(&ticket.0).expect("a mailbox names only live transfers");
        let window = || Window::parse(payload).ok().flatten();
        match (frame.kind(), &transfer.stage) {
            (Ok(Kind::Eager), _) => {
                let len = transfer.fill(frame, payload);
                self.counters.staged += len as u64;
                self.moved(ticket, len);
            }
            (Ok(Kind::Announce), Stage::Posted) => {
                transfer.learn(frame);
                let Some(window) = window() else { return self.grant(ticket) };
                transfer.stage = Stage::Moving;
                self.orders.push_back(Order::Pull(transfer.job(ticket, Kind::Grant), window));
            }
            (Ok(Kind::Grant), Stage::Offered) => {
                (transfer.stage, transfer.due) = (Stage::Moving, transfer.due.min(frame.total as usize));
                self.orders.push_back(Order::Push(transfer.job(ticket, Kind::Data), window()));
            }
            _ => {}
        }
    }

    /// Accounts for an eager message that is not kept.
    #[inline]
    fn charge_and_refund(&mut self, peer: Identity, frame: &Frame) -> Result<(), Malformed> {
        let account = self.accounts.entry(peer).or_default();
        account.charge(frame)?;
        if let Some(order) = account.refund(peer, frame) {
            self.orders.push_back(order);
        }
        Ok(())
    }

    fn refund(&mut self, peer: Identity, frame: &Frame) {
        self.orders.extend(self.accounts.get_mut(&peer).and_then(|account| account.refund(peer, frame)));
    }

    /// Settles for a frame that is kept no longer.
    pub(super) fn discharge(&mut self, peer: Identity, frame: &Frame, payload: &[u8]) {
        self.counters.held -= payload.len() as u64;
        if let Some(account) = self.accounts.get_mut(&peer) {
            account.kept -= 1;
        }
        if frame.kind() == Ok(Kind::Eager) {
            self.refund(peer, frame);
        }
    }
}
