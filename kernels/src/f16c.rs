//! Sums and products of binary16 numbers through x86's conversion instructions.

use std::arch::x86_64::*;

use crate::blocks::{LINE, Reduce};

/// The sum, or with `PRODUCT` the product. Needs AVX2 and F16C.
pub struct Arithmetic<const PRODUCT: bool>;

impl<const PRODUCT: bool> Reduce for Arithmetic<PRODUCT> {
    const LANE: usize = 2;

    #[inline(always)]
    unsafe fn block<const BYTES: usize>(to: *mut u8, left: *const u8, right: *const u8) {
        const VECTORS: usize = LINE / size_of::<__m128i>();
        // SAFETY: the caller vouches for the instructions and for `BYTES` bytes, which fit in a line.
        unsafe {
            let mut lefts = [_mm_setzero_si128(); VECTORS];
            let mut rights = lefts;
            left.copy_to_nonoverlapping(lefts.as_mut_ptr().cast(), BYTES);
            right.copy_to_nonoverlapping(rights.as_mut_ptr().cast(), BYTES);
            for vector in 0..BYTES.div_ceil(size_of::<__m128i>()) {
                let (left, right) = (_mm256_cvtph_ps(lefts[vector]), _mm256_cvtph_ps(rights[vector]));
                let value = if PRODUCT { _mm256_mul_ps(left, right) } else { _mm256_add_ps(left, right) };
                let is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(value, value);
                let nan = _mm256_castsi256_ps(_mm256_set1_epi32(<f32 as crate::float::Format>::QUIET_NAN));
                let value = _mm256_blendv_ps(value, nan, is_nan);
                lefts[vector] = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value);
            }
            to.copy_from_nonoverlapping(lefts.as_ptr().cast(), BYTES);
        }
    }
}
