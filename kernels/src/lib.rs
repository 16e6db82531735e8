//! Reduction kernels: `to[i] = left[i] op right[i]` for every element type and operation that MPI defines.
//!
//! ```
//! use tiercoll_kernels::{Element, Kernel, Op};
//!
//! let sum = Kernel::find(Element::F64, Op::Sum).unwrap();
//! let (mut total, more) = ([1.0f64, 2.0], [10.0f64, 20.0]);
//! let to = total.as_mut_ptr().cast();
//! // SAFETY: both arrays hold 16 bytes, and `to` is exactly `left`.
//! unsafe { sum.apply(to, to, more.as_ptr().cast(), 16) };
//! assert_eq!(total, [11.0, 22.0]);
//! ```
//!
//! # Results
//!
//! Different ranks compute the same element on different paths, so the bits of a result depend on its two
//! operands alone: never on position, length, alignment, aliasing or instruction set.
//!
//! - Integers wrap. Logical operations take any value but zero as true, and give 0 or 1.
//! - Each floating-point step is rounded to nearest even in the element's own format, given the default
//!   floating-point environment. Complex products are `(ac - bd, ad + bc)`, with no fused multiply-add.
//! - A NaN from a sum, product, minimum or maximum is the positive quiet NaN with no payload.
//! - `Min` and `Max` are IEEE 754-2019's `minimum` and `maximum`: any NaN gives NaN, and -0 is below +0.
//! - `MinLoc` and `MaxLoc` copy the winning pair whole, padding included. A NaN beats any number. Between
//!   equal values (-0 and +0 are equal here, and so are two NaNs) the lower index wins, and then `left`.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod binary16;
mod blocks;
mod float;
mod integer;
mod located;
mod names;
mod sets;
mod table;

pub mod prefetch;

pub use names::{Element, Op};

/// One operation on one element type, compiled for this processor.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(unsafe fn(*mut u8, *const u8, *const u8, usize));

impl Kernel {
    /// The kernel for `op` on `element`, or `None` where MPI does not define the pair.
    ///
    /// This is a table lookup that neither allocates nor locks.
    #[inline]
    pub fn find(element: Element, op: Op) -> Option<Kernel> {
        sets::best().find(element, op)
    }

    /// The same kernel in each instruction set that this processor runs, by name, for tests and benchmarks.
    /// The first is the one that [`Kernel::find`] gives.
    pub fn variants(element: Element, op: Op) -> impl Iterator<Item = (&'static str, Kernel)> {
        sets::usable().filter_map(move |set| Some((set.name, set.find(element, op)?)))
    }

    /// Sets `to[i] = left[i] op right[i]` over `bytes` bytes. The pointers may have any alignment.
    ///
    /// # Safety
    ///
    /// `bytes` is a multiple of [`Element::size`]. `left` and `right` can be read, and `to` written, for that
    /// many bytes, which includes the last element's padding. `to` either equals an input or does not overlap
    /// it, and nothing else writes to any of the three during the call.
    #[inline]
    pub unsafe fn apply(self, to: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        // SAFETY: the caller vouches for the buffers, and `find` only gives kernels that this processor runs.
        unsafe { (self.0)(to, left, right, bytes) }
    }
}

/// The instruction set that the kernels use on this processor: `avx512`, `avx2`, `sse2`, `neon` or `portable`.
pub fn instruction_set() -> &'static str {
    sets::best().name
}
