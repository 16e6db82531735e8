//! Cuts a buffer into blocks of fixed size, which the compiler turns into vector code.
//!
//! A block is read whole before any of it is written. So the compiler needs no proof that the buffers are
//! apart, and a reduction in place runs the same instructions as any other.

use crate::Kernel;
use crate::prefetch;
pub use crate::prefetch::LINE;

/// From this many bytes on, an operand is likely to stream in from another core or from memory.
const PREFETCH_FROM: usize = 3072;

/// From this many bytes on, stores that stay within a line repay the extra step that aligns them.
const ALIGN_FROM: usize = 2048;

/// An operation on one lane, which is an element or a part of it that is independent of the others.
pub trait Combine {
    /// A lane, for which every bit pattern is valid.
    type Lane: bytemuck::Pod;

    fn combine(left: Self::Lane, right: Self::Lane) -> Self::Lane;
}

/// An operation on a block of lanes.
pub trait Reduce {
    /// The size of a lane: a power of two.
    const LANE: usize;

    /// Reduces `BYTES` bytes: a power of two from `LANE` to `LINE`.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::apply`], and the processor has any instructions that the implementation names.
    unsafe fn block<const BYTES: usize>(to: *mut u8, left: *const u8, right: *const u8);
}

impl<C: Combine> Reduce for C {
    const LANE: usize = size_of::<C::Lane>();

    #[inline(always)]
    unsafe fn block<const BYTES: usize>(to: *mut u8, left: *const u8, right: *const u8) {
        let mut results = std::mem::MaybeUninit::<[u8; BYTES]>::uninit();
        let results = results.as_mut_ptr().cast::<C::Lane>();
        let (to, left, right) = (to.cast::<C::Lane>(), left.cast::<C::Lane>(), right.cast::<C::Lane>());
        // SAFETY: all four buffers hold `BYTES` bytes, and the first loop fills what the second reads.
        unsafe {
            for lane in 0..BYTES / Self::LANE {
                let result = C::combine(left.add(lane).read_unaligned(), right.add(lane).read_unaligned());
                results.add(lane).write_unaligned(result);
            }
            for lane in 0..BYTES / Self::LANE {
                to.add(lane).write_unaligned(results.add(lane).read_unaligned());
            }
        }
    }
}

/// Reduces less than a line, with one block for each bit set in `bytes`.
///
/// # Safety
///
/// As for [`Reduce::block`].
#[inline(always)]
pub unsafe fn short<R: Reduce>(to: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
    macro_rules! blocks {
        ($($size:literal)*) => {$(
            if const { $size >= R::LANE } && bytes & $size != 0 {
                let done = bytes & !(2 * $size - 1);
                // SAFETY: `done` and the block's size are distinct bits of `bytes`, so they fit within it.
                unsafe { R::block::<$size>(to.add(done), left.add(done), right.add(done)) };
                if bytes.is_multiple_of($size) {
                    return;
                }
            }
        )*};
    }
    blocks!(32 16 8 4 2 1);
}

/// Reduces a line or more. `this` is the same operation, and is given the ends that are shorter than a line.
///
/// # Safety
///
/// As for [`Reduce::block`].
#[inline(always)]
pub unsafe fn long<R: Reduce>(to: *mut u8, left: *const u8, right: *const u8, bytes: usize, this: Kernel) {
    let head = (to.addr().wrapping_neg() % LINE) & !(R::LANE - 1);
    // SAFETY: the head, the lines and the tail are whole lanes within `bytes`.
    unsafe {
        if bytes >= ALIGN_FROM && head != 0 {
            return split(to, left, right, bytes, head, this);
        }
        let done = bytes - bytes % LINE;
        prefetch::lines(
            done,
            #[inline(always)]
            |at| {
                if bytes >= PREFETCH_FROM {
                    prefetch::for_reading(left.addr() + at);
                    prefetch::for_reading(right.addr() + at);
                    prefetch::for_writing(to.addr() + at);
                }
            },
            #[inline(always)]
            |at| {
                R::block::<LINE>(to.add(at), left.add(at), right.add(at));
                // This costs no instruction, and stops LLVM from vectorising across lines as well. It would do
                // so with gathers and scatters, up to 40 times slower.
                std::hint::black_box(());
            },
        );
        if done < bytes {
            this.apply(to.add(done), left.add(done), right.add(done), bytes - done);
        }
    }
}

/// Reduces the first `head` bytes, then the rest. With this out of line, `long` only makes tail calls, and so
/// saves no registers.
///
/// # Safety
///
/// As for [`Kernel::apply`], and `head` is whole lanes within `bytes`.
#[inline(never)]
unsafe fn split(to: *mut u8, left: *const u8, right: *const u8, bytes: usize, head: usize, kernel: Kernel) {
    // SAFETY: the two parts make up the caller's buffers.
    unsafe {
        kernel.apply(to, left, right, head);
        kernel.apply(to.add(head), left.add(head), right.add(head), bytes - head);
    }
}

/// Declares a marker type for each operation, and what it does to lanes of the given types.
macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident for [$($lane:ty),*] |$left:ident, $right:ident| $result:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name<T>(std::marker::PhantomData<T>);

        $(impl $crate::blocks::Combine for $name<$lane> {
            type Lane = $lane;

            #[inline(always)]
            fn combine($left: $lane, $right: $lane) -> $lane {
                $result
            }
        })*
    )*};
}
pub(crate) use operations;
