//! The element types that predefined operations combine, beside Rust's own integers and floats.

use bytemuck::{Pod, Zeroable};
pub use half::{bf16, f16};
pub use num_complex::Complex;

use crate::Element;

/// A type that an [`Op`](crate::Op) can combine.
pub trait Number: Pod + sealed::Sealed {
    /// Its name among the kernels.
    const ELEMENT: Element;
}

mod sealed {
    /// The kernels trust that a number has its element's layout.
    pub trait Sealed {}
}

macro_rules! numbers {
    ($($number:ty: $element:ident),*) => {$(
        impl sealed::Sealed for $number {}
        impl Number for $number {
            const ELEMENT: Element = Element::$element;
        }
        const _: () = assert!(size_of::<$number>() == Element::$element.size());
    )*};
}

numbers!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, u8: U8, u16: U16, u32: U32, u64: U64, u128: U128);
numbers!(f16: F16, bf16: Bf16, f32: F32, f64: F64, Complex<f32>: ComplexF32, Complex<f64>: ComplexF64);
numbers!(Boolean: Bool);
#[cfg(target_pointer_width = "64")]
numbers!(isize: I64, usize: U64);

/// A truth value, for the logical operations. Unlike a `bool`, it may hold any byte that a peer sends.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Boolean(u8);

impl From<bool> for Boolean {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Boolean> for bool {
    fn from(value: Boolean) -> Self {
        value.0 != 0
    }
}

/// Declares pairs that are laid out as C's, with the padding after the value and after the index spelled out.
macro_rules! pairs {
    ($($name:ident: $value:ty, $gap:literal, $index:ty, $tail:literal;)*) => {$(
        #[doc = concat!("An `", stringify!($value), "` and its place, for `Op::MinLoc` and `Op::MaxLoc`.")]
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name {
            /// What is compared.
            pub value: $value,
            gap: [u8; $gap],
            /// Where it is from. Between equal values the lower index wins.
            pub index: $index,
            tail: [u8; $tail],
        }

        impl $name {
            /// The pair of `value` and `index`.
            pub const fn new(value: $value, index: $index) -> Self {
                Self { value, gap: [0; $gap], index, tail: [0; $tail] }
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                (self.value, self.index) == (other.value, other.index)
            }
        }

        numbers!($name: $name);
    )*};
}

pairs! {
    F32Index: f32, 0, i32, 0;
    F64Index: f64, 0, i32, 4;
    I16Index: i16, 2, i32, 0;
    I32Index: i32, 0, i32, 0;
    I64Index: i64, 0, i32, 4;
    F32Pair: f32, 0, f32, 0;
    F64Pair: f64, 0, f64, 0;
}
