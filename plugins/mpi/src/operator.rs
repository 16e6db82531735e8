//! A reduction's operation: one of the kernels, or the host's `MPI_Reduce_local`.

use std::cell::RefCell;
use std::ffi::c_int;

use tiercoll::{Combine, Element, Error, Kernel, Op, Reason, Reduction, Span};

use crate::buffer::with_room;
use crate::datatype::Layout;
use crate::packing::{Direction, convert};
use crate::{Handle, HandleMap, Result, host};

static PREDEFINED: HandleMap<Option<Op>, 32> = HandleMap::new();

/// About how much of a vector is given to the host at once, so that the copies stay in cache.
const BATCH: usize = 16 << 10;
/// The strictest alignment of a predefined type.
const ALIGNMENT: usize = 16;

/// Notes a predefined operation's handle.
pub(crate) fn declare(handle: Handle, op: Option<Op>) {
    PREDEFINED.insert(handle, op);
}

/// How a call combines elements.
#[derive(Clone, Copy)]
pub(crate) enum Operator {
    None,
    Kernel(Kernel, Element, Op),
    /// By the [`HostOperator`] that was made for the call.
    Host,
}

impl Operator {
    /// The way to apply `handle` to `layout`. What MPI does not define is left to the host, which knows its own
    /// extensions and errors; all ranks give the same type and operation, so they agree.
    #[inline]
    pub fn choose(
        handle: Handle,
        layout: &'static Layout,
        communicator: Handle,
        custom: &mut Option<HostOperator>,
    ) -> Result<Self, Reason> {
        const UNDEFINED: Reason = "MPI does not define the operation on the type";
        // SAFETY: no entry is ever removed.
        let op = match unsafe { PREDEFINED.get(handle) } {
            Some(op) => Some(op.ok_or(UNDEFINED)?),
            None => None,
        };
        match (op, layout.element) {
            (Some(op), Some(element)) => {
                Ok(Self::Kernel(Kernel::find(element, op).ok_or(UNDEFINED)?, element, op))
            }
            (Some(_), None) if !layout.basic => Err(UNDEFINED),
            _ => HostOperator::make(handle, op, layout, communicator, custom)
                .then_some(Self::Host)
                .ok_or(UNDEFINED),
        }
    }

    /// The engine's view of it.
    #[inline]
    pub fn reduction(self, custom: &Option<HostOperator>) -> Reduction<'_> {
        match (self, custom) {
            (Self::Kernel(kernel, element, op), _) => Reduction::Kernel(kernel, element, op),
            (Self::Host, Some(custom)) => Reduction::Custom(custom),
            _ => Reduction::None,
        }
    }
}

/// A user operation, or a predefined one on a type that has no kernel.
pub(crate) struct HostOperator {
    pub handle: Handle,
    pub op: Option<Op>,
    pub layout: &'static Layout,
    commutes: bool,
    communicator: Handle,
    /// The first failure, which [`Combine`] has no way to return.
    pub failure: RefCell<Option<Error>>,
}

impl HostOperator {
    #[inline(never)]
    fn make(
        handle: Handle,
        op: Option<Op>,
        layout: &'static Layout,
        communicator: Handle,
        to: &mut Option<Self>,
    ) -> bool {
        let mut commutes = 0;
        // SAFETY: the pointer is to an `int`.
        let valid = handle != 0 && unsafe { (host().mpi.Op_commutative)(handle, &mut commutes) } == 0;
        let (commutes, failure) = (commutes != 0, RefCell::default());
        *to = valid.then_some(Self { handle, op, layout, commutes, communicator, failure });
        valid
    }

    /// Sets the `count` typed elements at `right` to `left ∘ right`.
    unsafe fn reduce(&self, left: usize, right: usize, count: usize) -> Result {
        let host = host();
        // SAFETY: the caller passes buffers of that many elements, which are at most a batch.
        let code =
            unsafe { (host.mpi.Reduce_local)(left, right, count as c_int, self.layout.handle, self.handle) };
        host.check("MPI_Reduce_local", code)
    }

    /// Like [`Combine::combine`], in batches of `bytes`.
    #[inline(never)]
    unsafe fn combine_batches(&self, spans: [Span; 3], bytes: usize) -> Result {
        (0..spans[0].chunks(bytes)).try_for_each(|index| {
            let parts = spans.map(|span| span.chunk(index, bytes));
            // SAFETY: they are matching parts of the caller's spans.
            unsafe { self.combine_batch(parts, parts[0].len() / self.layout.size) }
        })
    }

    /// Like [`Combine::combine`], for `count` elements that are at most a batch.
    #[inline(always)]
    unsafe fn combine_batch(&self, [to, left, right]: [Span; 3], count: usize) -> Result {
        let layout = self.layout;
        let typed = |address: usize| address.wrapping_sub(layout.offset as usize);
        // A compiler may assume the alignment of the user's type, and no type's exceeds a factor of its size.
        let alignment = 1 << (layout.size | ALIGNMENT).trailing_zeros();
        let is_aligned = |span: Span| typed(span.address()) & (alignment - 1) == 0;
        // SAFETY: the spans are the caller's, and the room covers a copy of one after any misalignment.
        unsafe {
            // A user's function may assign whole structures, so even a lone element needs room for its padding.
            if !(layout.compact && layout.extent == layout.size as isize && is_aligned(to)) {
                return self.combine_apart([to, left, right], count);
            }
            let copy =
                |to: usize, from: Span| std::ptr::copy(from.address() as *const u8, to as _, from.len());
            let reduce = |first: usize| {
                if to != right {
                    copy(to.address(), right);
                }
                self.reduce(typed(first), typed(to.address()), count)
            };
            // It may also write to its first operand, which can be a peer's memory or be needed again.
            if self.op.is_some() && is_aligned(left) && to != left {
                return reduce(left.address());
            }
            with_room(left.len() + ALIGNMENT, |room| {
                let first = room + (layout.offset as usize & (ALIGNMENT - 1));
                copy(first, left);
                reduce(first)
            })
        }
    }

    /// Like [`combine_batch`](Self::combine_batch), on unpacked copies of both operands.
    #[inline(never)]
    unsafe fn combine_apart(&self, [to, left, right]: [Span; 3], count: usize) -> Result {
        let layout = self.layout;
        let last = layout.extent * (count as isize - 1);
        // The type does not tell how much of the padding comes before its first field.
        let padding = layout.extent.unsigned_abs().saturating_sub(layout.reach);
        let lowest = layout.offset - padding as isize + last.min(0);
        let each = (layout.reach + 2 * padding + last.unsigned_abs() + ALIGNMENT).next_multiple_of(ALIGNMENT);
        // SAFETY: the spans are the caller's, and each half of the room covers `count` typed elements.
        with_room(2 * each, |room| unsafe {
            let convert = |direction, buffer, packed| {
                convert(direction, buffer, layout, (packed, count), self.communicator)
            };
            let first = room.wrapping_sub(lowest as usize & !(ALIGNMENT - 1));
            let second = first.wrapping_add(each);
            convert(Direction::Unpack, first, left)?;
            convert(Direction::Unpack, second, right)?;
            self.reduce(first, second, count)?;
            convert(Direction::Pack, second, to)
        })
    }
}

impl Combine for HostOperator {
    unsafe fn combine(&self, to: Span, left: Span, right: Span) {
        let Layout { size, extent, .. } = *self.layout;
        let (stride, count) = (size.max(extent.unsigned_abs()), to.len() / size);
        // SAFETY: the caller's promise.
        let outcome = unsafe {
            if count.saturating_mul(stride) <= BATCH {
                self.combine_batch([to, left, right], count)
            } else {
                self.combine_batches([to, left, right], (BATCH / stride).max(1) * size)
            }
        };
        if let Err(error) = outcome {
            self.failure.borrow_mut().get_or_insert(error);
        }
    }

    fn commutes(&self) -> bool {
        self.commutes
    }

    fn op(&self) -> Option<Op> {
        self.op
    }
}
