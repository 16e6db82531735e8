//! A scalar reference, one element at a time, that shares no code with the kernels.

use std::cmp::Ordering;

use bytemuck::{bytes_of, pod_read_unaligned as read};
use half::{bf16, f16};
use tiercoll_kernels::Element::{self, *};
use tiercoll_kernels::Op::{self, *};

/// `left op right` for one element, or `None` where MPI does not define the pair.
pub fn reduce(element: Element, op: Op, left: &[u8], right: &[u8]) -> Option<Vec<u8>> {
    macro_rules! integer {
        ($type:ty) => {{
            let (left, right): ($type, $type) = (read(left), read(right));
            let result = match op {
                Sum => left.wrapping_add(right),
                Product => left.wrapping_mul(right),
                Min => left.min(right),
                Max => left.max(right),
                LogicalAnd => (left != 0 && right != 0).into(),
                LogicalOr => (left != 0 || right != 0).into(),
                LogicalXor => ((left == 0) != (right == 0)).into(),
                BitAnd => left & right,
                BitOr => left | right,
                BitXor => left ^ right,
                MinLoc | MaxLoc => return None,
            };
            Some(bytes_of(&result).to_vec())
        }};
    }
    match element {
        I8 => integer!(i8),
        I16 => integer!(i16),
        I32 => integer!(i32),
        I64 => integer!(i64),
        I128 => integer!(i128),
        U8 => integer!(u8),
        U16 => integer!(u16),
        U32 => integer!(u32),
        U64 => integer!(u64),
        U128 => integer!(u128),
        Bool if matches!(op, LogicalAnd | LogicalOr | LogicalXor) => integer!(u8),
        Bool => None,
        F16 | Bf16 | F32 | F64 => {
            Some(encode(element, real(op, decode(element, left), decode(element, right))?))
        }
        ComplexF32 => complex(F32, op, left, right),
        ComplexF64 => complex(F64, op, left, right),
        F32Index | F64Index | I16Index | I32Index | I64Index | F32Pair | F64Pair => {
            located(element, op, left, right)
        }
    }
}

/// The types of an element's equal parts: itself, or two halves that may end in padding.
pub fn fields(element: Element) -> Vec<Element> {
    match element {
        ComplexF32 | F32Pair => vec![F32, F32],
        ComplexF64 | F64Pair => vec![F64, F64],
        F32Index => vec![F32, I32],
        F64Index => vec![F64, I32],
        I16Index => vec![I16, I32],
        I32Index => vec![I32, I32],
        I64Index => vec![I64, I32],
        _ => vec![element],
    }
}

fn decode(format: Element, bytes: &[u8]) -> f64 {
    match format {
        F16 => read::<f16>(bytes).into(),
        Bf16 => read::<bf16>(bytes).into(),
        F32 => read::<f32>(bytes).into(),
        _ => read(bytes),
    }
}

/// Rounds `value` to a floating-point format.
pub fn encode(format: Element, value: f64) -> Vec<u8> {
    match (format, value.is_nan()) {
        (F16, true) => 0x7e00u16.to_ne_bytes().into(),
        (Bf16, true) => 0x7fc0u16.to_ne_bytes().into(),
        (F32, true) => 0x7fc0_0000u32.to_ne_bytes().into(),
        (_, true) => (0x7ff8u64 << 48).to_ne_bytes().into(),
        (F16, false) => f16::from_f64(round(value, 11, -24)).to_ne_bytes().into(),
        (Bf16, false) => bf16::from_f64(round(value, 8, -133)).to_ne_bytes().into(),
        (F32, false) => (value as f32).to_ne_bytes().into(),
        (_, false) => value.to_ne_bytes().into(),
    }
}

/// Rounds in one step to `digits` binary digits, of which the last is worth at least 2 to the `least`.
fn round(value: f64, digits: i64, least: i64) -> f64 {
    let exponent = (value.abs().to_bits() >> 52) as i64 - 1023;
    let step = f64::from_bits(((exponent + 1 - digits).max(least) + 1023).cast_unsigned() << 52);
    (value / step).round_ties_even() * step
}

fn real(op: Op, left: f64, right: f64) -> Option<f64> {
    match op {
        Sum => Some(left + right),
        Product => Some(left * right),
        Min | Max if left.is_nan() || right.is_nan() => Some(f64::NAN),
        Min => Some(std::cmp::min_by(left, right, f64::total_cmp)),
        Max => Some(std::cmp::max_by(left, right, f64::total_cmp)),
        _ => None,
    }
}

fn complex(format: Element, op: Op, left: &[u8], right: &[u8]) -> Option<Vec<u8>> {
    let parts = |bytes: &[u8]| [0, format.size()].map(|at| decode(format, &bytes[at..][..format.size()]));
    let times = |one: f64, other: f64| decode(format, &encode(format, one * other));
    let ([a, b], [c, d]) = (parts(left), parts(right));
    let result = match op {
        Sum => [a + c, b + d],
        Product => [times(a, c) - times(b, d), times(a, d) + times(b, c)],
        _ => return None,
    };
    Some(result.map(|part| encode(format, part)).concat())
}

fn located(element: Element, op: Op, left: &[u8], right: &[u8]) -> Option<Vec<u8>> {
    let wanted = match op {
        MinLoc => Ordering::Less,
        MaxLoc => Ordering::Greater,
        _ => return None,
    };
    let (fields, half) = (fields(element), element.size() / 2);
    let is_number = |pair| compare(fields[0], pair, pair).is_some();
    let right_wins = match compare(fields[0], right, left) {
        Some(order) if order.is_ne() => order == wanted,
        None if is_number(left) != is_number(right) => is_number(left),
        _ => compare(fields[1], &right[half..], &left[half..]) == Some(Ordering::Less),
    };
    Some(if right_wins { right } else { left }.to_vec())
}

fn compare(field: Element, one: &[u8], other: &[u8]) -> Option<Ordering> {
    let (one, other) = (&one[..field.size()], &other[..field.size()]);
    match field {
        I16 => read::<i16>(one).partial_cmp(&read(other)),
        I32 => read::<i32>(one).partial_cmp(&read(other)),
        I64 => read::<i64>(one).partial_cmp(&read(other)),
        _ => decode(field, one).partial_cmp(&decode(field, other)),
    }
}
