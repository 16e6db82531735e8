//! Turning a call's arguments into checked spans of packed bytes.
//!
//! It is all inlined into each blocking entry point, where the collective is a constant and little is left.

use std::sync::Arc;

use tiercoll::Collective::{self, *};
use tiercoll::{Blocks, Call, Error, Reason, Reduction, Span};

use crate::buffer::Copies;
use crate::datatype::{Layout, known};
use crate::operator::{HostOperator, Operator};
use crate::packing::Direction::{self, Pack, Unpack};
use crate::packing::{Form, convert_anywhere, reads_as_padded};
use crate::{Arguments, Handle, Host, Object, Result, Side};

/// The host gets such a call so that it raises its usual error.
const INVALID: Reason = "the arguments are invalid";

/// Why a call is not run.
pub(crate) enum Stop {
    Host(Reason),
    Failed(Error),
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Host(reason)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A part of the program's memory that is not dense, and its packed copy.
struct Packing {
    direction: Direction,
    address: usize,
    layout: &'static Layout,
    form: Form,
    packed: Span,
}

/// The memory that a resolved call refers to. It is used again by the next call, so that none allocates.
#[derive(Default)]
pub(crate) struct Staging {
    /// The send side's blocks, then the receive side's.
    lists: [Vec<Span>; 2],
    packings: Vec<Packing>,
    copies: Copies,
    custom: Option<HostOperator>,
    /// Derived types' layouts: for a blocking call those that are not cached, and else all that it packs with,
    /// since the program may free their types before it ends.
    held: Vec<Arc<Layout>>,
}

/// A call whose lists and custom operation are in a [`Staging`].
#[derive(Clone, Copy)]
pub(crate) struct Resolved {
    collective: Collective,
    root: usize,
    pub bytes: usize,
    element: usize,
    /// Each side's first block, or `None` if the blocks are listed.
    sides: [Option<Span>; 2],
    operator: Operator,
}

impl Resolved {
    /// Whether all ranks know that there is nothing to do. Some of them may not even get here, since Open MPI
    /// returns early for a count of 0 but not for an empty type.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.collective != Barrier && self.collective.has_size()
    }

    #[inline(always)]
    pub fn call<'a>(&self, staging: &'a Staging) -> Call<'a> {
        let Self { collective, root, bytes, element, sides, .. } = *self;
        let side = |index: usize| match sides[index] {
            Some(first) => Blocks::Even(first),
            None => Blocks::Listed(&staging.lists[index]),
        };
        Call { collective, root, bytes, element, send: side(0), recv: side(1) }
    }

    #[inline(always)]
    pub fn reduction<'a>(&self, staging: &'a Staging) -> Reduction<'a> {
        self.operator.reduction(&staging.custom)
    }
}

impl Staging {
    /// Whether the call holds nothing that [`clear`](Self::clear) must free.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.packings.is_empty() && self.custom.is_none() && self.held.is_empty()
    }

    /// Packs the call's inputs or unpacks its results.
    ///
    /// # Safety
    /// The call's buffers, its types and `communicator` are alive.
    #[inline(always)]
    pub unsafe fn convert(&self, direction: Direction, communicator: Handle) -> Result {
        if self.packings.is_empty() && self.custom.as_ref().is_none_or(|it| it.failure.borrow().is_none()) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.convert_each(direction, communicator) }
    }

    #[inline(never)]
    unsafe fn convert_each(&self, direction: Direction, communicator: Handle) -> Result {
        if let Some(failure) = self
            .custom
            .as_ref()
            .and_then(|custom| custom.failure.take())
            .or_else(|| self.copies.failure.clone())
        {
            return Err(failure);
        }
        for it in &self.packings {
            if it.direction == direction {
                // SAFETY: the caller's promise.
                unsafe {
                    convert_anywhere(direction, it.address, it.layout, (it.form, it.packed), communicator)
                }?;
            }
        }
        Ok(())
    }

    /// The host's objects that the call uses after its start. From now on it holds their layouts.
    pub fn objects(&mut self, communicator: Handle) -> impl Iterator<Item = Object> {
        let layouts = self.packings.iter().map(|it| it.layout).chain(self.custom.iter().map(|it| it.layout));
        let mut last = 0;
        let derived =
            layouts.filter(|it| !it.predefined && std::mem::replace(&mut last, it.handle) != it.handle);
        self.held.extend(derived.filter_map(|layout| known(layout.handle)));
        let user = self.custom.iter().filter(|custom| custom.op.is_none());
        self.held
            .iter()
            .map(|layout| Object::Datatype(layout.handle))
            .chain(user.map(|custom| Object::Operation(custom.handle)))
            .chain([Object::Communicator(communicator)])
    }

    /// Frees what only the last call needed.
    #[inline(never)]
    pub fn clear(&mut self) {
        self.packings.clear();
        self.copies.clear();
        self.held.clear();
        self.custom = None;
    }
}

/// Resolves one rank's calls on one communicator.
pub(crate) struct Resolver<'a> {
    pub host: &'a Host,
    pub communicator: Handle,
    pub rank: usize,
    pub ranks: usize,
    pub staging: &'a mut Staging,
    /// Whether the call ends before the program goes on.
    pub blocks: bool,
}

/// Typed elements in the program's memory.
#[derive(Clone, Copy)]
struct Region {
    address: usize,
    count: usize,
    layout: &'static Layout,
}

impl Resolver<'_> {
    /// Resolves a call, into a staging that is plain.
    ///
    /// # Safety
    /// The arrays and handles that MPI does not ignore on this rank are valid or null.
    #[inline(always)]
    pub unsafe fn resolve(&mut self, arguments: &Arguments) -> Result<Resolved, Stop> {
        let Arguments { collective, send, recv, root, .. } = *arguments;
        let root = usize::try_from(root).ok().filter(|&root| root < self.ranks).ok_or(INVALID)?;
        let (rank, is_root, in_place) = (self.rank, self.rank == root, send.0 == self.host.in_place);
        const NONE: Option<Span> = Some(Span::EMPTY);
        // SAFETY: the caller's promise; each arm reads only the sides that MPI does not ignore.
        unsafe {
            let sides = match collective {
                Barrier => [NONE; 2],
                Bcast => [Some(self.one(send, 0, if is_root { Pack } else { Unpack })?); 2],
                Reduce | Allreduce | Scan | Exscan | ReduceScatter | ReduceScatterBlock => {
                    return self.resolve_reduction(arguments, root);
                }
                Gather | Gatherv if !is_root => [Some(self.one(send, 0, Pack)?), NONE],
                Gather | Gatherv | Allgather | Allgatherv => {
                    let own = if in_place { self.one(recv, rank, Pack)? } else { self.one(send, 0, Pack)? };
                    [Some(own), self.all(recv, Unpack, false)?]
                }
                Scatter | Scatterv if !is_root => [NONE, Some(self.one(recv, 0, Unpack)?)],
                Scatter | Scatterv => {
                    let all = self.all(send, Pack, false)?;
                    let in_place = recv.0 == self.host.in_place;
                    [
                        all,
                        Some(if in_place { self.block(all, Pack, rank) } else { self.one(recv, 0, Unpack)? }),
                    ]
                }
                Alltoall | Alltoallv | Alltoallw => {
                    let received = self.all(recv, Unpack, false)?;
                    // In place, the two sides must be the same in every block or in none.
                    let copy = in_place && !self.staging.packings.is_empty();
                    [self.all(if in_place { recv } else { send }, Pack, copy)?, received]
                }
            };
            let bytes = match collective {
                _ if !collective.has_size() => 0,
                Gather if !is_root => self.largest(sides[0], Pack),
                Scatter if is_root => self.largest(sides[0], Pack),
                _ => self.largest(sides[1], Unpack),
            };
            Ok(Resolved { collective, root, bytes, element: 1, sides, operator: Operator::None })
        }
    }

    #[inline(always)]
    unsafe fn resolve_reduction(&mut self, arguments: &Arguments, root: usize) -> Result<Resolved, Stop> {
        let Arguments { collective, send, recv, op, .. } = *arguments;
        let receives = match collective {
            Reduce => self.rank == root,
            Exscan => self.rank > 0,
            _ => true,
        };
        let in_place = send.0 == self.host.in_place && (receives || collective == Exscan);
        let input = if in_place { recv.0 } else { send.0 };
        let (Side::Even(_, datatype) | Side::Adjacent(_, datatype)) = send.1 else { unreachable!() };
        // SAFETY: the caller's promise.
        let layout = unsafe { self.layout(datatype) }?;
        let operator =
            Operator::choose(self.host.handle(op), layout, self.communicator, &mut self.staging.custom)?;
        let form = if matches!(operator, Operator::Kernel(..)) { Form::Padded } else { Form::Packed };
        let size = form.bytes(layout);

        let (own, total) = match send.1 {
            // SAFETY: there is a count for each rank.
            Side::Adjacent(counts, _) => unsafe {
                let mut counts_of_all = (0..self.ranks).map(|rank| usize::try_from(counts.get(rank)?).ok());
                (counts.get(self.rank), counts_of_all.try_fold(0usize, |sum, count| sum.checked_add(count?)))
            },
            Side::Even(count, _) => {
                let blocks = if collective == ReduceScatterBlock { self.ranks } else { 1 };
                (Some(count), usize::try_from(count).ok().and_then(|count| count.checked_mul(blocks)))
            }
            _ => unreachable!(),
        };
        let (own, total) = (own.ok_or(INVALID)? as usize, total.ok_or(INVALID)?);
        let input = self.vector(Region { address: input, count: total, layout }, form, Pack)?;
        let output = match receives {
            true => self.vector(Region { address: recv.0, count: own, layout }, form, Unpack)?,
            false => Span::EMPTY,
        };
        let first = match send.1 {
            Side::Adjacent(counts, _) => {
                let (list, mut address) = (&mut self.staging.lists[Pack as usize], input.address());
                list.clear();
                list.extend((0..self.ranks).map(|rank| {
                    // SAFETY: as above.
                    let len = unsafe { counts.get(rank) }.unwrap_or(0) as usize * size;
                    address += len;
                    Span::new(address - len, len)
                }));
                None
            }
            _ => Some(Span::new(input.address(), own * size)),
        };
        let bytes = self.largest(first, Pack);
        Ok(Resolved { collective, root, bytes, element: size.max(1), sides: [first, Some(output)], operator })
    }

    #[inline(always)]
    unsafe fn layout(&mut self, datatype: Handle) -> Result<&'static Layout, Reason> {
        // SAFETY: the type lives during the call, and a call that does not block holds the layout.
        unsafe { Layout::of(self.host.handle(datatype), self.blocks.then_some(&mut self.staging.held)) }
            .ok_or(INVALID)
    }

    /// Where block `index` of a side lies.
    #[inline(always)]
    unsafe fn region(&mut self, (buffer, side): (usize, Side), index: usize) -> Result<Region, Reason> {
        // SAFETY: the caller passes a side that has this block.
        let (count, displacement, datatype) = unsafe {
            match side {
                Side::Even(count, datatype) => (Some(count), count.checked_mul(index as i64), datatype),
                Side::Varying(counts, displacements, datatype) => {
                    (counts.get(index), displacements.get(index), datatype)
                }
                Side::Typed(_, _, 0) | Side::Adjacent(..) => return Err(INVALID),
                Side::Typed(counts, displacements, types) => {
                    (counts.get(index), displacements.get(index), self.host.read_handle(types, index))
                }
            }
        };
        let count = count.and_then(|count| usize::try_from(count).ok()).ok_or(INVALID)?;
        let displacement =
            displacement.filter(|_| buffer != self.host.in_place || count == 0).ok_or(INVALID)? as isize;
        // MPICH does not look at the type of an empty block, so one rank may pass it a null one.
        // SAFETY: the caller's promise.
        let layout = if count == 0 { &Layout::NOTHING } else { unsafe { self.layout(datatype) }? };
        let address = match side {
            Side::Typed(..) => buffer.wrapping_add_signed(displacement),
            _ => layout.at(buffer, displacement),
        };
        Ok(Region { address, count, layout })
    }

    /// The packed bytes of a region: itself if it is dense and no `copy` is asked for.
    #[inline(always)]
    fn packed(&mut self, region: Region, direction: Direction, copy: bool) -> Result<Span, Stop> {
        let Region { address, count, layout } = region;
        let len = count.checked_mul(layout.size).ok_or(INVALID)?;
        if len != 0 && (copy || !layout.is_dense(count)) {
            return Ok(self.stage(region, (Form::Packed, len), direction));
        }
        Ok(self.direct(layout.start(address), len)?)
    }

    #[inline(always)]
    fn direct(&self, address: usize, len: usize) -> Result<Span, Reason> {
        let missing = address == 0 || address == self.host.in_place;
        match (missing, len) {
            (false, _) => Ok(Span::new(address, len)),
            (true, 0) => Ok(Span::EMPTY),
            (true, _) => Err(INVALID),
        }
    }

    #[cold]
    fn stage(
        &mut self,
        Region { address, layout, .. }: Region,
        (form, len): (Form, usize),
        direction: Direction,
    ) -> Span {
        let packed = self.staging.copies.take(len);
        self.staging.packings.push(Packing { direction, address, layout, form, packed });
        packed
    }

    /// A reduction's operand, in `form`.
    #[inline(always)]
    fn vector(&mut self, region: Region, form: Form, direction: Direction) -> Result<Span, Stop> {
        if form == Form::Packed {
            return self.packed(region, direction, false);
        }
        let size = form.bytes(region.layout);
        let span = self.direct(region.address, region.count.checked_mul(size).ok_or(INVALID)?)?;
        if size == region.layout.size
            || span.is_empty()
            || direction == Pack && reads_as_padded(region.layout, span)
        {
            return Ok(span);
        }
        Ok(self.stage(region, (form, span.len()), direction))
    }

    /// Block `index` of a side.
    #[inline(always)]
    unsafe fn one(&mut self, side: (usize, Side), index: usize, direction: Direction) -> Result<Span, Stop> {
        // SAFETY: the caller's promise.
        let region = unsafe { self.region(side, index) }?;
        self.packed(region, direction, false)
    }

    /// A side that has a block for each rank: its first block, or `None` if they are now listed.
    #[inline(always)]
    unsafe fn all(
        &mut self,
        side: (usize, Side),
        direction: Direction,
        copy: bool,
    ) -> Result<Option<Span>, Stop> {
        if let Side::Even(..) = side.1 {
            // SAFETY: the caller's promise.
            let first = unsafe { self.region(side, 0) }?;
            let count = first.count.checked_mul(self.ranks).ok_or(INVALID)?;
            let all = self.packed(Region { count, ..first }, direction, copy)?;
            return Ok(Some(Span::new(all.address(), first.count * first.layout.size)));
        }
        self.staging.lists[direction as usize].clear();
        for rank in 0..self.ranks {
            // SAFETY: the caller's promise.
            let region = unsafe { self.region(side, rank) }?;
            let block = self.packed(region, direction, copy)?;
            self.staging.lists[direction as usize].push(block);
        }
        Ok(None)
    }

    #[inline(always)]
    fn block(&self, side: Option<Span>, direction: Direction, rank: usize) -> Span {
        side.map_or(Blocks::Listed(&self.staging.lists[direction as usize]), Blocks::Even).get(rank)
    }

    #[inline(always)]
    fn largest(&self, side: Option<Span>, direction: Direction) -> usize {
        let listed = || self.staging.lists[direction as usize].iter().map(|block| block.len()).max();
        side.map(Span::len).or_else(listed).unwrap_or(0)
    }
}
