//! The loops that pack and unpack a type's [`Runs`], compiled once for each class of a run's length.

use std::mem::MaybeUninit;

use crate::datatype::Layout;
use crate::packing::Direction;
use crate::runs::{Row, Runs};

/// About how much memory the rows of a type go over in turn, so that all but the first find it in cache.
const TILE: usize = 8 << 10;

/// Consecutive elements of a type, in both their forms.
#[derive(Clone, Copy)]
struct Elements {
    typed: *mut u8,
    extent: isize,
    packed: *mut u8,
    size: usize,
    count: usize,
}

/// Moves `count` elements of `layout`, whose map is `runs`, between the addresses `typed` and `packed`.
///
/// # Safety
/// Both are host memory that is valid for those elements, and they do not overlap.
#[inline]
pub(crate) unsafe fn convert(
    direction: Direction,
    (layout, runs): (&Layout, &Runs),
    typed: usize,
    packed: usize,
    count: usize,
) {
    let (extent, size) = (layout.extent, layout.size);
    let all = Elements { typed: typed as _, extent, packed: packed as _, size, count };
    let copy = if direction == Direction::Pack { copy_row::<true> } else { copy_row::<false> };
    // SAFETY: the caller's promise, and the rows cover exactly an element's bytes.
    unsafe {
        if let [row] = &runs[..] {
            return copy(row, &all);
        }
        let each = (TILE / size.max(extent.unsigned_abs())).max(1);
        for first in (0..count).step_by(each) {
            let (typed, packed) = (layout.at(typed, first as isize) as _, all.packed.add(first * size));
            let mut tile = Elements { typed, packed, count: each.min(count - first), ..all };
            for row in runs {
                copy(row, &tile);
                tile.packed = tile.packed.add(row.size());
            }
        }
    }
}

/// Moves one row of each element. `elements.packed` is where the first element has this row.
unsafe fn copy_row<const PACK: bool>(row: &Row, elements: &Elements) {
    // SAFETY: the caller's promise, and each way of copying is given only lengths that it takes.
    unsafe {
        match row.len {
            1 => each_run::<PACK>(row, elements, |to, from| copy_bytes::<1>(to, from)),
            2 => each_run::<PACK>(row, elements, |to, from| copy_bytes::<2>(to, from)),
            4 => each_run::<PACK>(row, elements, |to, from| copy_bytes::<4>(to, from)),
            8 => each_run::<PACK>(row, elements, |to, from| copy_bytes::<8>(to, from)),
            16 => each_run::<PACK>(row, elements, |to, from| copy_bytes::<16>(to, from)),
            len @ 3 => each_run::<PACK>(row, elements, |to, from| copy_ends::<2>(to, from, len)),
            len @ 5..8 => each_run::<PACK>(row, elements, |to, from| copy_ends::<4>(to, from, len)),
            len @ 9..16 => each_run::<PACK>(row, elements, |to, from| copy_ends::<8>(to, from, len)),
            len @ 17..=32 => each_run::<PACK>(row, elements, |to, from| copy_ends::<16>(to, from, len)),
            len @ 33..=64 => each_run::<PACK>(row, elements, |to, from| copy_ends::<32>(to, from, len)),
            len => each_run::<PACK>(row, elements, |to, from| to.copy_from_nonoverlapping(from, len)),
        }
    }
}

/// Calls `copy` with the target and the source of each run. Not inlined, so that its loops have every register.
#[inline(never)]
fn each_run<const PACK: bool>(row: &Row, elements: &Elements, copy: impl Fn(*mut u8, *mut u8)) {
    let (Elements { typed, extent, packed, size, count }, Row { start, len, loops }) = (*elements, *row);
    let step = |from: *mut u8, index: usize, stride: isize| {
        from.wrapping_offset((index as isize).wrapping_mul(stride))
    };
    let line = |typed: *mut u8, stride: isize, packed: *mut u8, pitch: usize, count: usize| {
        for index in 0..count {
            let (typed, packed) = (step(typed, index, stride), packed.wrapping_add(index * pitch));
            if PACK { copy(packed, typed) } else { copy(typed, packed) }
        }
    };
    let (typed, [inner, middle, outer]) = (typed.wrapping_offset(start), loops);
    if row.is_run() {
        return line(typed, extent, packed, size, count);
    }
    for element in 0..count {
        let mut packed = packed.wrapping_add(element * size);
        for plane in 0..outer.count {
            let typed = step(step(typed, element, extent), plane, outer.stride);
            for index in 0..middle.count {
                line(step(typed, index, middle.stride), inner.stride, packed, len, inner.count);
                packed = packed.wrapping_add(inner.count * len);
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_bytes<const LEN: usize>(to: *mut u8, from: *mut u8) {
    // SAFETY: the caller passes two runs of that length.
    unsafe { *to.cast::<MaybeUninit<[u8; LEN]>>() = *from.cast() };
}

/// Copies from `END` to twice as many bytes, as a first and a last part that may overlap.
#[inline(always)]
unsafe fn copy_ends<const END: usize>(to: *mut u8, from: *mut u8, len: usize) {
    // SAFETY: both parts lie within the caller's runs of `len` bytes.
    unsafe {
        copy_bytes::<END>(to, from);
        copy_bytes::<END>(to.add(len - END), from.add(len - END));
    }
}
