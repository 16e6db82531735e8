//! How a call combines two operands.

use tiercoll_algorithms::Span;
use tiercoll_kernels::{Element, Kernel, Op};

/// An operation that the kernels lack: the user's own, or one on a type that only the host knows.
pub trait Combine {
    /// Sets each packed element of `to` to `left ∘ right`.
    ///
    /// # Safety
    /// The spans are valid memory of one length, in any alignment. `to` is `left`, `right`, or apart from both.
    unsafe fn combine(&self, to: Span, left: Span, right: Span);

    /// Whether its operands may be swapped.
    fn commutes(&self) -> bool;

    /// The predefined operation that it stands for, if any.
    fn op(&self) -> Option<Op>;
}

/// A call's operation.
#[derive(Clone, Copy)]
pub enum Reduction<'a> {
    /// The call only moves data.
    None,
    /// One of the kernels.
    Kernel(Kernel, Element, Op),
    /// Anything else.
    Custom(&'a dyn Combine),
}

impl Reduction<'_> {
    /// The kernel for `op` on `element`, where MPI defines it.
    #[inline]
    pub fn predefined(element: Element, op: Op) -> Option<Self> {
        Some(Self::Kernel(Kernel::find(element, op)?, element, op))
    }

    /// The operation's number in a signature.
    #[inline]
    pub(crate) fn code(&self) -> u8 {
        let op = match self {
            Self::None => None,
            Self::Kernel(_, _, op) => Some(*op),
            Self::Custom(custom) => custom.op(),
        };
        op.map_or(0, |op| op as u8 + 1)
    }

    /// The predefined operation that has `code`.
    pub(crate) fn decode(code: u8) -> Option<Op> {
        Op::ALL.iter().copied().find(|&op| op as u8 + 1 == code)
    }

    /// Sets `to` to `left ∘ right`.
    ///
    /// # Safety
    /// As for [`Combine::combine`].
    #[inline]
    pub(crate) unsafe fn apply(&self, to: Span, left: Span, right: Span) {
        assert!(to.len() == left.len() && to.len() == right.len(), "operands of unequal lengths");
        // SAFETY: the caller's promise is the one that both callees ask for.
        unsafe {
            match self {
                _ if to.is_empty() => {}
                Self::Kernel(kernel, ..) => {
                    kernel.apply(to.address() as _, left.address() as _, right.address() as _, to.len());
                }
                Self::Custom(custom) => custom.combine(to, left, right),
                Self::None => unreachable!("a reduction without an operation"),
            }
        }
    }
}
