//! Reading how a datatype was made, to tell whether its bytes need packing.

use std::ffi::c_int;

use smallvec::{SmallVec, smallvec};

use crate::abi::Combiner;
use crate::datatype::{Layout, known};
use crate::{Handle, host};

/// Types nested deeper are packed, which is always right.
const DEEPEST: usize = 64;

/// The layout of a live datatype, or `None` if the host does not know it.
pub(crate) fn measure(handle: Handle) -> Option<Layout> {
    measure_at(handle, 0)
}

fn measure_at(handle: Handle, depth: usize) -> Option<Layout> {
    let host = host();
    let [mut size, mut bound, mut extent, mut offset, mut reach] = [0; 5];
    // SAFETY: the pointers are to `MPI_Count`s.
    let measured = unsafe {
        (host.mpi.Type_size_x)(handle, &mut size) == 0
            && (host.mpi.Type_get_extent_x)(handle, &mut bound, &mut extent) == 0
            && (host.mpi.Type_get_true_extent_x)(handle, &mut offset, &mut reach) == 0
    };
    let envelope = measured.then(|| Envelope::of(handle))??;
    let mut layout = Layout {
        handle,
        size: usize::try_from(size).ok()?,
        extent: extent as isize,
        offset: offset as isize,
        reach: reach.max(0) as usize,
        compact: size == reach,
        predefined: envelope.combiner == Combiner::Predefined,
        basic: envelope.combiner == Combiner::Predefined,
        element: None,
    };
    if layout.predefined {
        let candidates = host.elements.iter().find(|(predefined, _)| *predefined == handle);
        layout.element = candidates
            .and_then(|(_, elements)| elements.iter().copied().find(|it| it.size() as i64 == extent));
    } else if size > 0 && (layout.compact || envelope.combiner == Combiner::Dup) {
        let recipe = (depth < DEEPEST).then(|| Recipe::of(handle, &envelope, depth + 1)).flatten();
        layout.compact = recipe.as_ref().is_some_and(|recipe| recipe.is_in_order(layout.size));
        if let Some(Recipe { combiner: Combiner::Dup, parts, .. }) = recipe {
            (layout.basic, layout.element) = (parts[0].basic, parts[0].element);
        }
    }
    Some(layout)
}

/// A datatype's constructor, and how many integers, addresses, large counts and types it was given.
struct Envelope {
    combiner: Combiner,
    lengths: [usize; 4],
}

impl Envelope {
    fn of(handle: Handle) -> Option<Self> {
        let (host, mut combiner) = (host(), 0);
        // SAFETY: the pointers are to the types that each function takes.
        let (code, lengths) = unsafe {
            if let Some(envelope) = host.mpi.Type_get_envelope_c {
                let [mut integers, mut addresses, mut counts, mut types] = [0; 4];
                let code =
                    envelope(handle, &mut integers, &mut addresses, &mut counts, &mut types, &mut combiner);
                (code, [integers, addresses, counts, types].map(|length| length as usize))
            } else {
                let [mut integers, mut addresses, mut types] = [0; 3];
                let envelope = host.mpi.Type_get_envelope;
                let code = envelope(handle, &mut integers, &mut addresses, &mut types, &mut combiner);
                (code, [integers, addresses, 0, types].map(|length| length as usize))
            }
        };
        (code == 0).then(|| Self { combiner: host.family().combiner(combiner), lengths })
    }
}

/// A constructor's arguments. Its numbers are in the order of its parameters, whichever form was called.
struct Recipe {
    combiner: Combiner,
    numbers: SmallVec<[i64; 8]>,
    parts: SmallVec<[Layout; 1]>,
}

impl Recipe {
    fn of(handle: Handle, envelope: &Envelope, depth: usize) -> Option<Self> {
        let host = host();
        let [integers, addresses, counts, types] = envelope.lengths;
        let mut narrow: SmallVec<[c_int; 8]> = smallvec![0; integers];
        let mut wide: SmallVec<[i64; 8]> = smallvec![0; addresses + counts];
        let mut handles: SmallVec<[Handle; 4]> = smallvec![0; types];
        let (to_narrow, to_wide, to_handles) = (narrow.as_mut_ptr(), wide.as_mut_ptr(), handles.as_mut_ptr());
        // SAFETY: the arrays have the lengths that the envelope gave.
        let code = unsafe {
            let [a, b, c, d] = envelope.lengths.map(|length| length as i64);
            match host.mpi.Type_get_contents_c {
                Some(contents) => {
                    contents(handle, a, b, c, d, to_narrow, to_wide, to_wide.add(addresses), to_handles)
                }
                None => (host.mpi.Type_get_contents)(
                    handle, a as _, b as _, d as _, to_narrow, to_wide, to_handles,
                ),
            }
        };
        let part = |index| {
            // SAFETY: the host wrote that many handles.
            let mut part = unsafe { host.read_handle(to_handles as usize, index) };
            let layout = known(part).or_else(|| measure_at(part, depth));
            if layout.is_some_and(|layout| !layout.predefined) {
                // SAFETY: the derived types among the contents are the caller's to free.
                unsafe { (host.mpi.Type_free)(&mut part) };
            }
            layout
        };
        let parts: SmallVec<[_; 1]> = (code == 0).then(|| (0..types).map(part).collect())?;
        Some(Self {
            combiner: envelope.combiner,
            numbers: narrow.into_iter().map(i64::from).chain(wide).collect(),
            parts: parts.into_iter().collect::<Option<_>>()?,
        })
    }

    /// Whether each byte of the type's map follows the one before, given that its `size` equals its reach.
    fn is_in_order(&self, size: usize) -> bool {
        let (numbers, Some(first)) = (&self.numbers[..], self.parts.first()) else { return false };
        let count = numbers.first().map_or(0, |&count| count as usize);
        let scale = |in_bytes| if in_bytes { 1 } else { first.extent as i64 };
        match self.combiner {
            Combiner::Dup | Combiner::Resized => first.compact,
            // These list their elements by rising index, so only an element's own layout can be at fault.
            Combiner::Contiguous | Combiner::Array => first.is_dense(size / first.size.max(1)),
            Combiner::Vector(in_bytes) => {
                let stride = numbers[2].wrapping_mul(scale(in_bytes));
                adjoin((0..count.min(2) as i64).map(|block| (block * stride, numbers[1], first)))
            }
            Combiner::Indexed(in_bytes) => {
                adjoin((1..=count).map(|block| {
                    (numbers[count + block].wrapping_mul(scale(in_bytes)), numbers[block], first)
                }))
            }
            Combiner::IndexedBlock(in_bytes) => {
                adjoin(numbers[2..].iter().map(|at| (at.wrapping_mul(scale(in_bytes)), numbers[1], first)))
            }
            Combiner::Struct => adjoin(
                (1..=count).map(|block| (numbers[count + block], numbers[block], &self.parts[block - 1])),
            ),
            Combiner::Predefined | Combiner::Unknown => false,
        }
    }
}

/// Whether blocks, each a displacement and a count of some type, are dense and start where the last one ended.
fn adjoin<'a>(blocks: impl Iterator<Item = (i64, i64, &'a Layout)>) -> bool {
    let mut end = None;
    blocks.filter(|&(_, count, part)| count > 0 && part.size > 0).all(|(displacement, count, part)| {
        let start = part.start(displacement as usize);
        let before = end.replace(start.wrapping_add(count as usize * part.size));
        part.is_dense(count as usize) && before.is_none_or(|before| before == start)
    })
}
