//! One call's way into its peers' symmetric buffers.

use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;
use tiercoll_algorithms::node::mapped::{Mappings, Name};

use super::Heap;
use super::region::Region;
use crate::shm::SharedBoard;
use crate::{Error, Result, Span};

/// The allocations that a call has looked up. It keeps them mapped, whatever other threads free.
pub(crate) struct Views<'a> {
    heap: &'a Heap,
    board: &'a SharedBoard,
    kept: RefCell<SmallVec<[Arc<Region>; 2]>>,
}

impl<'a> Views<'a> {
    pub fn new(heap: &'a Heap, board: &'a SharedBoard) -> Self {
        Self { heap, board, kept: RefCell::default() }
    }

    /// The first answer of `ask`, from a region that is kept or else from the one that `find` gives.
    fn look_up<T>(
        &self,
        ask: impl Fn(&Region) -> Option<T>,
        find: impl FnOnce() -> Option<Arc<Region>>,
    ) -> Option<T> {
        let mut kept = self.kept.borrow_mut();
        kept.iter().find_map(|region| ask(region)).or_else(|| {
            let region = find()?;
            ask(&region).inspect(|_| kept.push(region))
        })
    }
}

impl Mappings for Views<'_> {
    fn name(&self, span: Span) -> Option<Name> {
        let name =
            |region: &Region| Some(Name { allocation: region.id, offset: region.offset_of(span)? as u64 });
        self.look_up(name, || self.heap.around(span.address()))
    }

    fn view(&self, member: usize, name: Name, len: usize) -> Option<Span> {
        let view = |region: &Region| {
            let whole =
                (region.id == name.allocation).then(|| region.part_of(self.board.peer(member), member))??;
            super::within(whole, name.offset as usize, len)
        };
        self.look_up(view, || self.heap.named(name.allocation))
    }

    fn begin_access(&self) -> Result {
        self.board.begin_access().map_err(|member| Error::Failed(self.board.failure_of(member)))
    }

    fn end_access(&self) {
        self.board.end_access();
    }
}
