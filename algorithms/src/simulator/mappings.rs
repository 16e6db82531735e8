//! The simulated [`Mappings`]. Every buffer is symmetric, but for those of [`Machine::refuses`](super::Machine).

use super::memory::Place;
use super::world::{Checked, Simulated, World};
use crate::node::mapped::{Mappings, Name};
use crate::{Result, Span};

impl World<'_> {
    /// The rank whose own memory `span` is, and its name for it.
    pub fn behind(&self, rank: usize, span: Span) -> Checked<(usize, Span)> {
        let (Place::Mapped { member, call, index }, range) = Place::of(span)? else {
            return Ok((rank, span));
        };
        if !self.ranks[rank].is_accessing {
            return Err("uses another rank's buffer outside an access".into());
        }
        let whole = Place::Private { call, index }.span(range.end);
        Ok((self.machine.neighbours(rank)[member] as usize, whole.part(range.start, range.len())))
    }
}

impl Simulated<'_> {
    /// If this rank is the one that refuses, whether its buffers are private in this call. If they are not, they
    /// are in allocations of their own, and it maps no others.
    fn refusal(&self) -> Option<bool> {
        let call = self.world.borrow().ranks[self.rank].call;
        (self.machine.refuses == Some(self.rank)).then_some(call.is_multiple_of(2))
    }
}

impl Mappings for Simulated<'_> {
    fn name(&self, span: Span) -> Option<Name> {
        let Ok((Place::Private { index, .. }, _)) = Place::of(span) else { return None };
        let allocation = match self.refusal() {
            Some(true) => return None,
            Some(false) => u64::MAX,
            None => index as u64 + 1,
        };
        Some(Name { allocation, offset: span.address() as u64 })
    }

    fn view(&self, member: usize, name: Name, len: usize) -> Option<Span> {
        match Place::of(Span::new(name.offset as usize, len)) {
            Ok((Place::Private { call, index }, range)) if self.refusal().is_none() => {
                Some(Place::Mapped { member, call, index }.span(range.end).part(range.start, len))
            }
            _ => None,
        }
    }

    fn begin_access(&self) -> Result {
        self.world.borrow_mut().ranks[self.rank].is_accessing = true;
        Ok(())
    }

    fn end_access(&self) {
        self.world.borrow_mut().ranks[self.rank].is_accessing = false;
    }
}
