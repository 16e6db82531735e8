//! The data that ranks give, and the results that they must get, worked out without the kernels.

use half::{bf16, f16};
use tiercoll::{Element, Op};

/// The elements after which a rank's data repeats: a prime, so that no misplaced piece fits by chance.
const PERIOD: usize = 509;
/// The most ranks that add to one element, so that sums are exact even in `bf16`.
const CONTRIBUTORS: usize = 32;

/// The types and operations whose results can be worked out.
pub const ELEMENTS: [Element; 12] = {
    use Element::*;
    [I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64]
};
pub const OPERATIONS: [Op; 3] = [Op::Sum, Op::Min, Op::Max];

/// One period of a buffer's bytes.
#[derive(Clone)]
pub struct Pattern(Vec<u8>);

fn noise(rank: usize, index: usize) -> u8 {
    let mixed = (rank as u64 * 1021 + index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56) as u8
}

fn encode(element: Element, value: u8) -> Vec<u8> {
    match element {
        Element::F16 => f16::from(value).to_le_bytes().into(),
        Element::Bf16 => bf16::from(value).to_le_bytes().into(),
        Element::F32 => f32::from(value).to_le_bytes().into(),
        Element::F64 => f64::from(value).to_le_bytes().into(),
        _ => u64::from(value).to_le_bytes()[..element.size()].into(),
    }
}

impl Pattern {
    /// What `rank` gives to a call that only moves data.
    pub fn moved(rank: usize) -> Self {
        Self((0..8 * PERIOD + 1).map(|index| noise(rank, index)).collect())
    }

    /// The reduction of what the ranks `from` give, in a team of `ranks`.
    pub fn reduced(element: Element, op: Op, from: std::ops::Range<usize>, ranks: usize) -> Self {
        let stride = ranks.div_ceil(CONTRIBUTORS);
        let result = |index: usize| {
            let given =
                |rank: usize| if (rank + index).is_multiple_of(stride) { noise(rank, index) % 4 } else { 0 };
            let values = from.clone().map(given);
            match op {
                Op::Min => values.min().unwrap_or(0),
                Op::Max => values.max().unwrap_or(0),
                _ => values.sum(),
            }
        };
        Self((0..PERIOD).flat_map(|index| encode(element, result(index))).collect())
    }

    /// The same data from `offset` bytes on.
    pub fn skip(mut self, offset: usize) -> Self {
        let turn = offset % self.0.len();
        self.0.rotate_left(turn);
        self
    }

    pub fn fill(&self, buffer: &mut [u8]) {
        buffer.chunks_mut(self.0.len()).for_each(|chunk| chunk.copy_from_slice(&self.0[..chunk.len()]));
    }

    pub fn matches(&self, buffer: &[u8]) -> bool {
        buffer.chunks(self.0.len()).all(|chunk| self.0.starts_with(chunk))
    }
}
