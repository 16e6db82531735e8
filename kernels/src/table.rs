//! The one table of which operation applies to which element type, and what computes it.

use crate::float::{self, Bf16, F16};
use crate::sets::{Compile, Compiled};
use crate::{Element, Kernel, Op, integer, located};

/// Kernels by element type, then by operation.
pub type Table = [[Option<Kernel>; Op::ALL.len()]; Element::ALL.len()];

/// Every kernel, compiled for one instruction set.
pub const fn table<Set: Compile>() -> Table {
    let mut table = [[None; Op::ALL.len()]; Element::ALL.len()];
    macro_rules! row {
        ($element:ident: $($op:ident => $reduce:ty),*) => {
            $(table[Element::$element as usize][Op::$op as usize] = Some(Set::For::<$reduce>::KERNEL);)*
        };
    }
    macro_rules! logical {
        ($element:ident, $bits:ty) => {
            row!($element: LogicalAnd => integer::LogicalAnd<$bits>, LogicalOr => integer::LogicalOr<$bits>);
            row!($element: LogicalXor => integer::LogicalXor<$bits>);
        };
    }
    macro_rules! integer {
        ($element:ident, $value:ty, $bits:ty) => {
            row!($element: Sum => integer::Sum<$bits>, Product => integer::Product<$bits>);
            row!($element: Min => integer::Min<$value>, Max => integer::Max<$value>);
            row!($element: BitAnd => integer::BitAnd<u8>, BitOr => integer::BitOr<u8>);
            row!($element: BitXor => integer::BitXor<u8>);
            logical!($element, $bits);
        };
    }
    macro_rules! real {
        ($element:ident, $format:ty) => {
            real!($element, $format, float::Sum<$format>, float::Product<$format>);
        };
        ($element:ident, $format:ty, $sum:ty, $product:ty) => {
            row!($element: Sum => $sum, Product => $product);
            row!($element: Min => float::Min<$format>, Max => float::Max<$format>);
        };
    }
    macro_rules! complex {
        ($element:ident, $format:ty) => {
            row!($element: Sum => float::Sum<$format>, Product => float::ComplexProduct<$format>);
        };
    }
    macro_rules! pair {
        ($element:ident, $word:ty, $value:ty, $index:ty) => {
            row!($element: MinLoc => located::MinLoc<$word, $value, $index>);
            row!($element: MaxLoc => located::MaxLoc<$word, $value, $index>);
        };
    }

    integer!(I8, i8, u8);
    integer!(I16, i16, u16);
    integer!(I32, i32, u32);
    integer!(I64, i64, u64);
    integer!(I128, i128, u128);
    integer!(U8, u8, u8);
    integer!(U16, u16, u16);
    integer!(U32, u32, u32);
    integer!(U64, u64, u64);
    integer!(U128, u128, u128);
    logical!(Bool, u8);
    real!(F16, F16, Set::F16<false>, Set::F16<true>);
    real!(Bf16, Bf16);
    real!(F32, f32);
    real!(F64, f64);
    complex!(ComplexF32, f32);
    complex!(ComplexF64, f64);
    pair!(F32Index, u32, f32, i32);
    pair!(F64Index, u64, f64, i32);
    pair!(I16Index, u32, i16, i32);
    pair!(I32Index, u32, i32, i32);
    pair!(I64Index, u64, i64, i32);
    pair!(F32Pair, u32, f32, f32);
    pair!(F64Pair, u64, f64, f64);
    table
}
