//! What a peer's frames do. Nothing in them is trusted.

use tiercoll_algorithms::Span;

use super::{CREDIT, FIRST_NUMBER, Half, Matching, Order, Stage, price};
use crate::transport::frame::{Frame, Kind, Malformed, Window, note};
use crate::transport::{Address, Identity, Stall, Ticket};

/// The most frames of one peer that wait for a send or a receive here. Each stands for a transfer that the
/// peer has under way, or is paid for with credit.
const KEPT: usize = 1 << 18;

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
            Kind::Eager if fits => self.charge(peer, frame).map(|()| self.refund(peer, frame))?,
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

    /// Acts on a whole frame.
    pub fn arrive(&mut self, peer: Identity, frame: &Frame, payload: &[u8]) -> Result<(), Malformed> {
        match frame.kind()? {
            Kind::Eager => {
                self.charge(peer, frame)?;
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
            Kind::Abort => self.abort(frame.tag, &String::from_utf8_lossy(payload)),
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

    /// Gives the peer's half of a message to ours, or keeps it. Says whether it was kept.
    fn pair_up(
        &mut self,
        peer: Identity,
        frame: &Frame,
        payload: &[u8],
        inbound: bool,
    ) -> Result<bool, Malformed> {
        if self.closed.as_ref().is_some_and(|closed| !closed.contains(&frame.tag)) {
            self.mailboxes.entry(frame.tag).or_default();
        }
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
                transfer.learn(frame);
                let len = transfer.due;
                // SAFETY: the receive is live, so its buffer is valid, and neither side is shorter than `len`.
                unsafe {
                    crate::shm::copy(transfer.span.part(0, len), Span::new(payload.as_ptr() as usize, len))
                };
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

    fn charge(&mut self, peer: Identity, frame: &Frame) -> Result<(), Malformed> {
        let account = self.accounts.entry(peer).or_default();
        account.lent += price(frame.len as usize);
        if account.lent <= CREDIT { Ok(()) } else { Err("more than its credit") }
    }

    /// Frees the credit of an eager message, and gives credit back once there is enough to be worth a frame.
    fn refund(&mut self, peer: Identity, frame: &Frame) {
        let Some(account) = self.accounts.get_mut(&peer) else { return };
        account.freed += price(frame.len as usize);
        if account.freed >= CREDIT / 4 {
            account.lent -= account.freed;
            let credit = Frame::new(Kind::Credit, 0, 0, std::mem::take(&mut account.freed));
            self.orders.push_back(Order::Say(peer, credit));
        }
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
