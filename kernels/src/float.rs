//! Operations on floating-point numbers, real and complex.
//!
//! Which NaN an instruction gives depends on the processor and on an operand order that the compiler is free
//! to change. So lanes are held as bits, and every NaN is replaced by one pattern on its way out.

use std::marker::PhantomData;
use std::ops::{Add, Mul, Sub};

use crate::blocks::Combine;

/// A floating-point format.
pub trait Format {
    /// The signed integer of the same width.
    type Bits: bytemuck::Pod + Ord;
    /// The type to compute in. With over twice the precision, rounding to it first changes no result.
    type Wide: Copy + Add<Output = Self::Wide> + Sub<Output = Self::Wide> + Mul<Output = Self::Wide>;
    /// The positive quiet NaN with no payload.
    const QUIET_NAN: Self::Bits;

    fn widen(bits: Self::Bits) -> Self::Wide;
    /// Rounds to nearest even, and turns any NaN into `QUIET_NAN`.
    fn narrow(value: Self::Wide) -> Self::Bits;
    fn either_is_nan(left: Self::Bits, right: Self::Bits) -> bool;
    /// Orders two different numbers, with -0 below +0.
    fn below(left: Self::Bits, right: Self::Bits) -> bool;
}

/// IEEE 754 binary16.
pub struct F16;
/// The upper half of an `f32`.
pub struct Bf16;

macro_rules! formats {
    ($($format:ty: $bits:ty, $wide:ty, $infinity:literal, $nan:literal, $widen:expr, $round:expr;)*) => {$(
        impl Format for $format {
            type Bits = $bits;
            type Wide = $wide;
            const QUIET_NAN: $bits = $nan;

            #[inline(always)]
            fn widen(bits: $bits) -> $wide {
                $widen(bits.cast_unsigned())
            }

            #[inline(always)]
            fn narrow(value: $wide) -> $bits {
                let rounded = $round(value).cast_signed();
                if value.is_nan() { Self::QUIET_NAN } else { rounded }
            }

            #[inline(always)]
            fn either_is_nan(left: $bits, right: $bits) -> bool {
                (left & <$bits>::MAX).max(right & <$bits>::MAX) > $infinity
            }

            #[inline(always)]
            fn below(left: $bits, right: $bits) -> bool {
                // The bits order as integers do, but in reverse when both are negative.
                (left < right) ^ (left & right < 0)
            }
        }
    )*};
}

formats! {
    F16: i16, f32, 0x7c00, 0x7e00, widen_f16, round_f16;
    Bf16: i16, f32, 0x7f80, 0x7fc0, widen_bf16, round_bf16;
    f32: i32, f32, 0x7f80_0000, 0x7fc0_0000, f32::from_bits, f32::to_bits;
    f64: i64, f64, 0x7ff0_0000_0000_0000, 0x7ff8_0000_0000_0000, f64::from_bits, f64::to_bits;
}

// The conversions below compute every case and then pick one, so that they become vector code.

/// The difference between the exponent biases of `f32` and binary16, in the place of an `f32`'s exponent.
const REBIAS: i32 = (127 - 15) << 23;

#[inline(always)]
fn widen_f16(bits: u16) -> f32 {
    let magnitude = i32::from(bits & 0x7fff);
    let subnormal = (magnitude as f32 / (1 << 24) as f32).to_bits();
    let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    let sign = u32::from(bits & 0x8000) << 16;
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { normal as u32 })
}

#[inline(always)]
fn round_f16(value: f32) -> u16 {
    let magnitude = value.abs().to_bits() as i32;
    // The last bit of 0.5 is worth that of a subnormal binary16, so the addition does the rounding.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits()) as i32;
    let normal = ((magnitude - REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13).min(0x7c00);
    let sign = (value.to_bits() >> 16 & 0x8000) as i32;
    (sign | if magnitude < REBIAS + (1 << 23) { subnormal } else { normal }) as u16
}

#[inline(always)]
fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

#[inline(always)]
fn round_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16
}

/// The sum, or with `PRODUCT` the product.
pub struct Arithmetic<F, const PRODUCT: bool>(PhantomData<F>);
pub type Sum<F> = Arithmetic<F, false>;
pub type Product<F> = Arithmetic<F, true>;

impl<F: Format, const PRODUCT: bool> Combine for Arithmetic<F, PRODUCT> {
    type Lane = F::Bits;

    #[inline(always)]
    fn combine(left: F::Bits, right: F::Bits) -> F::Bits {
        let (left, right) = (F::widen(left), F::widen(right));
        F::narrow(if PRODUCT { left * right } else { left + right })
    }
}

/// The minimum, or with `MAX` the maximum.
pub struct Extreme<F, const MAX: bool>(PhantomData<F>);
pub type Min<F> = Extreme<F, false>;
pub type Max<F> = Extreme<F, true>;

impl<F: Format, const MAX: bool> Combine for Extreme<F, MAX> {
    type Lane = F::Bits;

    #[inline(always)]
    fn combine(left: F::Bits, right: F::Bits) -> F::Bits {
        let winner = if F::below(left, right) == MAX { right } else { left };
        if F::either_is_nan(left, right) { F::QUIET_NAN } else { winner }
    }
}

pub struct ComplexProduct<F>(PhantomData<F>);

impl<F: Format> Combine for ComplexProduct<F> {
    type Lane = [F::Bits; 2];

    #[inline(always)]
    fn combine([a, b]: Self::Lane, [c, d]: Self::Lane) -> Self::Lane {
        let (a, b, c, d) = (F::widen(a), F::widen(b), F::widen(c), F::widen(d));
        [F::narrow(a * c - b * d), F::narrow(b * c + a * d)]
    }
}
