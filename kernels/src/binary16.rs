//! Sums and products of binary16 numbers through the processor's own conversions to and from `f32`.

use crate::blocks::{LINE, Reduce};

/// The sum, or with `PRODUCT` the product. On x86 it needs AVX2 and F16C.
pub struct Arithmetic<const PRODUCT: bool>;

impl<const PRODUCT: bool> Reduce for Arithmetic<PRODUCT> {
    const LANE: usize = 2;

    #[inline(always)]
    unsafe fn block<const BYTES: usize>(to: *mut u8, left: *const u8, right: *const u8) {
        // SAFETY: the caller vouches for the instructions and for `BYTES` bytes, which fit in a line. Any bits
        // make a valid vector.
        unsafe {
            let mut lefts: [native::Vector; LINE / size_of::<native::Vector>()] = std::mem::zeroed();
            let mut rights = lefts;
            left.copy_to_nonoverlapping(lefts.as_mut_ptr().cast(), BYTES);
            right.copy_to_nonoverlapping(rights.as_mut_ptr().cast(), BYTES);
            for at in 0..BYTES.div_ceil(size_of::<native::Vector>()) {
                lefts[at] = native::combine::<PRODUCT>(lefts[at], rights[at]);
            }
            to.copy_from_nonoverlapping(lefts.as_ptr().cast(), BYTES);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod native {
    use std::arch::x86_64::*;

    use crate::float::Format;

    pub type Vector = __m128i;

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    pub fn combine<const PRODUCT: bool>(left: Vector, right: Vector) -> Vector {
        let (left, right) = (_mm256_cvtph_ps(left), _mm256_cvtph_ps(right));
        let value = if PRODUCT { _mm256_mul_ps(left, right) } else { _mm256_add_ps(left, right) };
        let nan = _mm256_castsi256_ps(_mm256_set1_epi32(f32::QUIET_NAN));
        let value = _mm256_blendv_ps(value, nan, _mm256_cmp_ps::<_CMP_UNORD_Q>(value, value));
        _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value)
    }
}

/// The conversions are in assembly because their intrinsics are newer than the oldest Rust supported.
#[cfg(target_arch = "aarch64")]
mod native {
    use std::arch::aarch64::*;
    use std::arch::asm;

    use crate::float::Format;

    pub type Vector = uint16x4_t;

    #[inline]
    #[target_feature(enable = "neon")]
    pub fn combine<const PRODUCT: bool>(left: Vector, right: Vector) -> Vector {
        let (left, right) = (widen(left), widen(right));
        let value = if PRODUCT { vmulq_f32(left, right) } else { vaddq_f32(left, right) };
        let nan = vreinterpretq_f32_s32(vdupq_n_s32(f32::QUIET_NAN));
        narrow(vbslq_f32(vceqq_f32(value, value), value, nan))
    }

    #[inline(always)]
    fn widen(narrow: Vector) -> float32x4_t {
        let wide;
        // SAFETY: the instruction is part of NEON, and touches only these registers and the flags.
        unsafe {
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) narrow, options(pure, nomem, nostack))
        };
        wide
    }

    #[inline(always)]
    fn narrow(wide: float32x4_t) -> Vector {
        let narrow;
        // SAFETY: as in `widen`.
        unsafe {
            asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) narrow, in(vreg) wide, options(pure, nomem, nostack))
        };
        narrow
    }
}
