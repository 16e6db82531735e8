//! How a reduction combines elements: by a predefined operation, or by the program's own.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::Number;
use super::member::AbortOnPanic;
use crate::{Combine, Element, Op, Span};

/// The program's own operation, which calls under way keep and any thread may run.
pub type SharedCombine = Arc<dyn Combine + Send + Sync>;

/// A reduction's operation, with the elements that it is for.
#[derive(Clone, Copy)]
pub enum Operator<'a> {
    /// One of the kernels.
    Predefined(Element, Op),
    /// The program's own, for elements of so many bytes.
    User(&'a SharedCombine, usize),
}

/// What can combine elements of type `T`: an [`Op`] for a [`Number`], or a reference to a [`UserOp`].
pub trait IntoOperator<T>: Sealed + Copy {
    /// The operation.
    fn into_operator<'a>(self) -> Operator<'a>
    where
        Self: 'a;
}

/// A user operation reads as many bytes as its operator says, so only ours may say it.
pub trait Sealed {}

impl Sealed for Op {}

impl<T: Number> IntoOperator<T> for Op {
    #[inline(always)]
    fn into_operator<'a>(self) -> Operator<'a>
    where
        Self: 'a,
    {
        Operator::Predefined(T::ELEMENT, self)
    }
}

impl<T> Sealed for &UserOp<T> {}

impl<T> IntoOperator<T> for &UserOp<T> {
    #[inline(always)]
    fn into_operator<'a>(self) -> Operator<'a>
    where
        Self: 'a,
    {
        Operator::User(&self.0, size_of::<T>())
    }
}

/// The program's own associative operation on elements of any plain type.
///
/// It runs on whichever thread advances the call. If it panics, the process aborts.
///
/// ```
/// // Composes maps `x -> a x + b`, lower ranks first.
/// let compose = tiercoll::UserOp::ordered(|[a, b]: [f64; 2], [c, d]| [a * c, b * c + d]);
/// ```
#[derive(Clone)]
pub struct UserOp<T>(SharedCombine, PhantomData<fn(T) -> T>);

impl<T: Pod> UserOp<T> {
    /// An operation whose operands may be swapped, which allows the fastest algorithms.
    pub fn commutative(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self(Arc::new(Function { combine, commutes: true, element: PhantomData }), PhantomData)
    }

    /// An operation whose left operand always stems from lower ranks than its right one.
    pub fn ordered(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self(Arc::new(Function { combine, commutes: false, element: PhantomData }), PhantomData)
    }
}

struct Function<T, F> {
    combine: F,
    commutes: bool,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod, F: Fn(T, T) -> T> Combine for Function<T, F> {
    unsafe fn combine(&self, to: Span, left: Span, right: Span) {
        let count = to.len().checked_div(size_of::<T>()).unwrap_or(0);
        let [to, left, right] = [to, left, right].map(|span| span.address() as *mut T);
        AbortOnPanic::around(|| {
            for index in 0..count {
                // SAFETY: the spans hold `count` elements, any bits are a `T`, and both are read before the write.
                unsafe {
                    let (left, right) = (left.add(index).read_unaligned(), right.add(index).read_unaligned());
                    to.add(index).write_unaligned((self.combine)(left, right));
                }
            }
        });
    }

    fn commutes(&self) -> bool {
        self.commutes
    }

    fn op(&self) -> Option<Op> {
        None
    }
}
