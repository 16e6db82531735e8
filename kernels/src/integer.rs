//! Operations on integers. Only `Min` and `Max` depend on the sign, and bitwise ones not even on the width.

use crate::blocks::operations;

operations! {
    Sum for [u8, u16, u32, u64, u128] |left, right| left.wrapping_add(right);
    Product for [u8, u16, u32, u64, u128] |left, right| left.wrapping_mul(right);
    Min for [u8, u16, u32, u64, u128, i8, i16, i32, i64, i128] |left, right| left.min(right);
    Max for [u8, u16, u32, u64, u128, i8, i16, i32, i64, i128] |left, right| left.max(right);
    LogicalAnd for [u8, u16, u32, u64, u128] |left, right| ((left != 0) & (right != 0)).into();
    LogicalOr for [u8, u16, u32, u64, u128] |left, right| (left | right != 0).into();
    LogicalXor for [u8, u16, u32, u64, u128] |left, right| ((left != 0) ^ (right != 0)).into();
    BitAnd for [u8] |left, right| left & right;
    BitOr for [u8] |left, right| left | right;
    BitXor for [u8] |left, right| left ^ right;
}
