//! The element types and the predefined operations. Their numbers lie apart, so that a swap of the two is refused.

use std::fmt::from_fn;

use tiercoll::{Element, Op, Result};

use crate::status::invalid;

/// The type of a call's elements: one of those below, or the result of `tiercoll_bytes`.
pub type tiercoll_type = u32;

/// `int8_t`.
pub const TIERCOLL_INT8: tiercoll_type = 101;
/// `int16_t`.
pub const TIERCOLL_INT16: tiercoll_type = 102;
/// `int32_t`.
pub const TIERCOLL_INT32: tiercoll_type = 103;
/// `int64_t`.
pub const TIERCOLL_INT64: tiercoll_type = 104;
/// `__int128`.
pub const TIERCOLL_INT128: tiercoll_type = 105;
/// `uint8_t`, and plain bytes.
pub const TIERCOLL_UINT8: tiercoll_type = 106;
/// `uint16_t`.
pub const TIERCOLL_UINT16: tiercoll_type = 107;
/// `uint32_t`.
pub const TIERCOLL_UINT32: tiercoll_type = 108;
/// `uint64_t`.
pub const TIERCOLL_UINT64: tiercoll_type = 109;
/// `unsigned __int128`.
pub const TIERCOLL_UINT128: tiercoll_type = 110;
/// `bool`.
pub const TIERCOLL_BOOL: tiercoll_type = 111;
/// IEEE 754 binary16.
pub const TIERCOLL_FLOAT16: tiercoll_type = 112;
/// bfloat16.
pub const TIERCOLL_BFLOAT16: tiercoll_type = 113;
/// `float`.
pub const TIERCOLL_FLOAT: tiercoll_type = 114;
/// `double`.
pub const TIERCOLL_DOUBLE: tiercoll_type = 115;
/// `float _Complex`.
pub const TIERCOLL_FLOAT_COMPLEX: tiercoll_type = 116;
/// `double _Complex`.
pub const TIERCOLL_DOUBLE_COMPLEX: tiercoll_type = 117;
/// `struct { float value; int32_t index; }`.
pub const TIERCOLL_FLOAT_INDEX: tiercoll_type = 118;
/// `struct { double value; int32_t index; }`.
pub const TIERCOLL_DOUBLE_INDEX: tiercoll_type = 119;
/// `struct { int16_t value; int32_t index; }`.
pub const TIERCOLL_INT16_INDEX: tiercoll_type = 120;
/// `struct { int32_t value; int32_t index; }`.
pub const TIERCOLL_INT32_INDEX: tiercoll_type = 121;
/// `struct { int64_t value; int32_t index; }`.
pub const TIERCOLL_INT64_INDEX: tiercoll_type = 122;
/// `struct { float value, index; }`.
pub const TIERCOLL_FLOAT_PAIR: tiercoll_type = 123;
/// `struct { double value, index; }`.
pub const TIERCOLL_DOUBLE_PAIR: tiercoll_type = 124;

/// A reduction's operation: one of those below, or the result of `tiercoll_op_create`.
pub type tiercoll_op = u32;

/// The sum. Integers wrap.
pub const TIERCOLL_SUM: tiercoll_op = 201;
/// The product. Integers wrap.
pub const TIERCOLL_PRODUCT: tiercoll_op = 202;
/// The least. Any NaN gives NaN.
pub const TIERCOLL_MIN: tiercoll_op = 203;
/// The greatest. Any NaN gives NaN.
pub const TIERCOLL_MAX: tiercoll_op = 204;
/// 1 if none is 0, else 0.
pub const TIERCOLL_LOGICAL_AND: tiercoll_op = 205;
/// 1 if any is not 0, else 0.
pub const TIERCOLL_LOGICAL_OR: tiercoll_op = 206;
/// 1 if an odd number are not 0, else 0.
pub const TIERCOLL_LOGICAL_XOR: tiercoll_op = 207;
/// The bits that all have.
pub const TIERCOLL_BIT_AND: tiercoll_op = 208;
/// The bits that any has.
pub const TIERCOLL_BIT_OR: tiercoll_op = 209;
/// The bits that an odd number have.
pub const TIERCOLL_BIT_XOR: tiercoll_op = 210;
/// The pair with the least value, and of those the lowest index.
pub const TIERCOLL_MIN_LOC: tiercoll_op = 211;
/// The pair with the greatest value, and of those the lowest index.
pub const TIERCOLL_MAX_LOC: tiercoll_op = 212;

/// The bit that marks a type as so many bytes.
const BYTES: tiercoll_type = 1 << 31;

/// The type of elements of `size` bytes, such as a struct's. Calls refuse it unless the size is from 1 to 2^30.
#[unsafe(no_mangle)]
pub extern "C" fn tiercoll_bytes(size: usize) -> tiercoll_type {
    BYTES | if size <= 1 << 30 { size as u32 } else { 0 }
}

/// The bytes of one element of `datatype`, or 0 if that is no type.
#[unsafe(no_mangle)]
pub extern "C" fn tiercoll_type_size(datatype: tiercoll_type) -> usize {
    size(datatype).unwrap_or(0)
}

#[inline(always)]
pub(crate) fn size(datatype: tiercoll_type) -> Result<usize> {
    match element(datatype) {
        Some(element) => Ok(element.size()),
        None if (BYTES + 1..=BYTES + (1 << 30)).contains(&datatype) => Ok((datatype - BYTES) as usize),
        None if datatype == BYTES => {
            Err(invalid("the type is from tiercoll_bytes with a size that is not from 1 to 2^30"))
        }
        None => Err(invalid(from_fn(move |out| write!(out, "{datatype} is not a tiercoll_type")))),
    }
}

#[inline(always)]
pub(crate) fn element(datatype: tiercoll_type) -> Option<Element> {
    Some(match datatype {
        TIERCOLL_INT8 => Element::I8,
        TIERCOLL_INT16 => Element::I16,
        TIERCOLL_INT32 => Element::I32,
        TIERCOLL_INT64 => Element::I64,
        TIERCOLL_INT128 => Element::I128,
        TIERCOLL_UINT8 => Element::U8,
        TIERCOLL_UINT16 => Element::U16,
        TIERCOLL_UINT32 => Element::U32,
        TIERCOLL_UINT64 => Element::U64,
        TIERCOLL_UINT128 => Element::U128,
        TIERCOLL_BOOL => Element::Bool,
        TIERCOLL_FLOAT16 => Element::F16,
        TIERCOLL_BFLOAT16 => Element::Bf16,
        TIERCOLL_FLOAT => Element::F32,
        TIERCOLL_DOUBLE => Element::F64,
        TIERCOLL_FLOAT_COMPLEX => Element::ComplexF32,
        TIERCOLL_DOUBLE_COMPLEX => Element::ComplexF64,
        TIERCOLL_FLOAT_INDEX => Element::F32Index,
        TIERCOLL_DOUBLE_INDEX => Element::F64Index,
        TIERCOLL_INT16_INDEX => Element::I16Index,
        TIERCOLL_INT32_INDEX => Element::I32Index,
        TIERCOLL_INT64_INDEX => Element::I64Index,
        TIERCOLL_FLOAT_PAIR => Element::F32Pair,
        TIERCOLL_DOUBLE_PAIR => Element::F64Pair,
        _ => return None,
    })
}

#[inline(always)]
pub(crate) fn predefined(op: tiercoll_op) -> Option<Op> {
    Some(match op {
        TIERCOLL_SUM => Op::Sum,
        TIERCOLL_PRODUCT => Op::Product,
        TIERCOLL_MIN => Op::Min,
        TIERCOLL_MAX => Op::Max,
        TIERCOLL_LOGICAL_AND => Op::LogicalAnd,
        TIERCOLL_LOGICAL_OR => Op::LogicalOr,
        TIERCOLL_LOGICAL_XOR => Op::LogicalXor,
        TIERCOLL_BIT_AND => Op::BitAnd,
        TIERCOLL_BIT_OR => Op::BitOr,
        TIERCOLL_BIT_XOR => Op::BitXor,
        TIERCOLL_MIN_LOC => Op::MinLoc,
        TIERCOLL_MAX_LOC => Op::MaxLoc,
        _ => return None,
    })
}
