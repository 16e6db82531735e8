//! Puts, gets and signals. Offsets are in bytes, and ranks are those of the allocation's team.
//!
//! Any thread may make them at any time, also beside a collective.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::task::Poll;

use super::endpoint::{Endpoint, GET, PUT, Request, Target};
use super::vigil::Vigil;
use super::{Allocation, Comparison, Kind, Update, signal, within};
use crate::{Context, Error, Result, Span};

/// Copies between spans of one length, which overlap if a rank puts its own part into itself.
///
/// # Safety
/// The spans are valid memory.
unsafe fn transfer(to: Span, from: Span) {
    // SAFETY: the caller's promise.
    unsafe {
        if to.address().abs_diff(from.address()) >= to.len() {
            crate::shm::copy(to, from);
        } else {
            std::ptr::copy(from.address() as *const u8, to.address() as *mut u8, to.len());
        }
    }
}

impl Allocation {
    /// The part of `rank`, or `None` if it is on another node.
    #[inline]
    fn part(&self, rank: usize) -> Result<Option<Span>> {
        let roster = &self.roster;
        if rank >= roster.shape.ranks {
            return Err(Error::Invalid(format!(
                "there is no rank {rank} in a team of {}",
                roster.shape.ranks
            )));
        } else if self.region.kind == Kind::Buffer {
            return Err(Error::Invalid("a symmetric buffer takes no puts, gets or signals".into()));
        }
        let is_near = roster.placement.node_of(rank) == roster.placement.node_of(roster.rank);
        Ok(is_near.then(|| self.region.parts[roster.placement.member_of(rank)].span))
    }

    pub(super) fn way_to(&self, rank: usize) -> Result<(&Endpoint, Target)> {
        let roster = &self.roster;
        let (endpoint, route) = self.endpoint.as_ref().zip(roster.route.as_ref()).ok_or_else(|| {
            Error::Failed("one-sided calls between nodes need tcp or verbs in TIERCOLL_TRANSPORTS".into())
        })?;
        Ok((endpoint, Target { address: route.addresses[rank], number: roster.number(rank) }))
    }

    /// The request about `len` bytes from `offset`, if the allocation has them.
    #[inline]
    fn request(&self, action: u32, offset: usize, len: usize) -> Result<Request> {
        let (allocation, size) = (self.region.id, self.span().len());
        within(self.span(), offset, len).ok_or_else(|| {
            Error::Invalid(format!(
                "{len} bytes at offset {offset} are not within a symmetric allocation of {size}"
            ))
        })?;
        Ok(Request { action, allocation, offset: offset as u64, len: len as u64, ..Request::default() })
    }

    /// The signal at `offset` of `part`, which is one of this allocation's.
    ///
    /// # Safety
    /// The word is used only as a signal meanwhile.
    #[inline]
    unsafe fn word(&self, part: Span, offset: usize) -> Result<&AtomicU64> {
        // SAFETY: the caller's promise, and `self` keeps the part mapped.
        unsafe { signal::at(part, offset) }.ok_or_else(|| {
            let size = part.len();
            Error::Invalid(format!(
                "offset {offset} is not that of a signal: an aligned word within {size} bytes"
            ))
        })
    }

    /// Copies `from` to `offset` in the part of `rank`. On return `from` is free, but the data may be on its way.
    ///
    /// # Safety
    /// `from` is readable. Nothing else touches the target's bytes until the put is known to have landed.
    pub unsafe fn put(&self, rank: usize, offset: usize, from: Span) -> Result {
        let request = self.request(PUT, offset, from.len())?;
        // SAFETY: the caller's promise, and the request is within the part.
        unsafe {
            match self.part(rank)? {
                Some(part) => transfer(part.part(offset, from.len()), from),
                None => self.send(rank, request, from)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`put`](Self::put).
    #[inline(never)]
    unsafe fn send(&self, rank: usize, request: Request, from: Span) -> Result {
        let ((endpoint, target), context) = (self.way_to(rank)?, self.context());
        // SAFETY: the caller's promise.
        unsafe { endpoint.put(context, target, request, from) }.map_err(Error::Failed)
    }

    /// Fills `to` from `offset` in the part of `rank`.
    ///
    /// # Safety
    /// `to` is writable. Nothing writes the source's bytes until the return.
    pub unsafe fn get(&self, rank: usize, offset: usize, to: Span) -> Result {
        let request = self.request(GET, offset, to.len())?;
        let Some(part) = self.part(rank)? else {
            let (endpoint, target) = self.way_to(rank)?;
            // SAFETY: the caller's promise.
            return unsafe { endpoint.get(self.context(), target, request, to) }.map_err(Error::Failed);
        };
        // SAFETY: the caller's promise, and the request is within the part.
        unsafe { transfer(to, part.part(offset, to.len())) };
        Ok(())
    }

    /// Like [`put`](Self::put), and then updates the same rank's signal at `signal` in `signals`, which may be this
    /// allocation. Whoever sees the update also sees the data.
    ///
    /// # Safety
    /// As for [`put`](Self::put) and [`signal`](Self::signal).
    pub unsafe fn put_signal(
        &self,
        rank: usize,
        offset: usize,
        from: Span,
        (signals, signal): (&Self, usize),
        update: Update,
    ) -> Result {
        if self.roster.key != signals.roster.key || !std::sync::Arc::ptr_eq(&self.context, &signals.context) {
            return Err(Error::Invalid(
                "the data and the signal were allocated on teams of different ranks".into(),
            ));
        }
        let request = self.request(PUT, offset, from.len())?.signalling(signals.region.id, signal, update);
        // SAFETY: the caller's promise, and the request is within the part.
        unsafe {
            let (part, flags) = (self.part(rank)?, signals.part(rank)?);
            let word = signals.word(flags.unwrap_or(signals.span()), signal)?;
            let Some(part) = part else { return self.send(rank, request, from) };
            transfer(part.part(offset, from.len()), from);
            update.apply(word);
        }
        Ok(())
    }

    /// Updates the signal at `offset` in the part of `rank`.
    ///
    /// # Safety
    /// On that rank, the word is used only as a signal until the update is known to have landed.
    pub unsafe fn signal(&self, rank: usize, offset: usize, update: Update) -> Result {
        // SAFETY: the caller's promise, and no data moves.
        unsafe { self.put_signal(rank, 0, Span::EMPTY, (self, offset), update) }
    }

    /// The value of this rank's signal at `offset`, after applying what other nodes have sent.
    ///
    /// # Safety
    /// The word is used only as a signal meanwhile.
    pub unsafe fn signal_fetch(&self, offset: usize) -> Result<u64> {
        self.context().progress();
        // SAFETY: the caller's promise.
        Ok(unsafe { self.word(self.span(), offset) }?.load(Acquire))
    }

    /// Waits until this rank's signal at `offset` compares so with `value`, and gives the value that did.
    ///
    /// It fails once `sender` has ended. With none named, it fails once any rank of the team has died, or all the
    /// others have ended.
    ///
    /// # Safety
    /// The word is used only as a signal meanwhile.
    pub unsafe fn signal_wait_until(
        &self,
        offset: usize,
        comparison: Comparison,
        value: u64,
        sender: Option<usize>,
    ) -> Result<u64> {
        self.part(sender.unwrap_or(self.roster.rank))?;
        // SAFETY: the caller's promise.
        let (word, context) = (unsafe { self.word(self.span(), offset) }?, self.context());
        let look = || Some(word.load(Acquire)).filter(|&seen| comparison.holds(seen, value));
        let mut vigil = Vigil::new(self, sender);
        context.wait_until(|| {
            let spins = if self.endpoint.is_some() { 0 } else { context.crowding.spins() };
            if let Some(seen) = look().or_else(|| (0..spins).find_map(|_| (std::hint::spin_loop(), look()).1))
            {
                return Poll::Ready(Ok(seen));
            }
            let Some(why) = vigil.verdict() else { return Poll::Pending };
            Poll::Ready(look().ok_or_else(|| Error::Failed(format!("the signal will not come: {why}"))))
        })
    }
}

impl Context {
    /// Has each rank receive this process's earlier puts and signals before its later ones.
    pub fn fence(&self) -> Result {
        fence(Release);
        // One network keeps each target's order by itself, but two teams may reach a rank by different ones.
        if self.symmetric.endpoints().count() > 1 { self.quiet() } else { Ok(()) }
    }

    /// Waits until this process's earlier puts and signals have landed, on every rank.
    pub fn quiet(&self) -> Result {
        fence(SeqCst);
        self.symmetric.endpoints().try_for_each(|endpoint| endpoint.quiet(self)).map_err(Error::Failed)
    }
}
