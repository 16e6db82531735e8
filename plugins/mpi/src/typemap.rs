//! Reading how a datatype was made, to tell where its bytes lie.

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use tiercoll::Element;

use crate::abi::Combiner;
use crate::datatype::{Layout, remember};
use crate::runs::{MOST_ROWS, Row, Rows};
use crate::{Handle, host};

/// The host packs a type that is nested deeper or made by more constructors, which is always right.
const DEEPEST: usize = 64;
const MOST_RECIPES: usize = 1 << 14;
/// The most arguments of a constructor that is quick to read. A three-dimensional subarray has 12.
const FEW: usize = 12;

/// The layout of a live datatype, or `None` if the host does not know it.
pub(crate) fn measure(handle: Handle) -> Option<Layout> {
    measure_at(handle, 0, &mut 0)
}

/// `recipes` counts the constructors that have been read.
fn measure_at(handle: Handle, depth: usize, recipes: &mut usize) -> Option<Layout> {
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
        simple: false,
        element: None,
        runs: None,
    };
    if size == 0 {
        return Some(layout);
    }
    let rows = if layout.predefined {
        let candidates = host.elements.iter().find(|(predefined, _)| *predefined == handle);
        layout.element = candidates
            .and_then(|(_, elements)| elements.iter().copied().find(|it| it.size() as i64 == extent));
        match layout.element {
            Some(Element::I16Index) => Some(Rows::of(&[Row::run(0, 2), Row::run(4, 4)])),
            _ => Some(Rows::of(&[Row::run(layout.offset, layout.size)])),
        }
    } else {
        // Blocks that adjoin become one row, so a type without gaps is read however many it has.
        let arguments = envelope.lengths.iter().sum::<usize>();
        *recipes += 1;
        let readable =
            (layout.compact || arguments <= 3 * MOST_ROWS + 1) && depth < DEEPEST && *recipes <= MOST_RECIPES;
        let (mut numbers, mut parts) = (SmallVec::new(), SmallVec::new());
        if readable && envelope.open(handle, &mut numbers, &mut parts, depth + 1, recipes).is_some() {
            if envelope.combiner == Combiner::Dup {
                (layout.basic, layout.element) = (parts[0].basic, parts[0].element);
            }
            layout.simple = arguments <= FEW && parts.iter().all(|part| part.predefined);
            let (combiner, has_large_counts) = (envelope.combiner, envelope.lengths[2] > 0);
            Recipe { combiner, has_large_counts, numbers: &numbers, parts: &parts }.rows(&layout)
        } else {
            None
        }
    };
    layout.runs = rows.and_then(|rows| rows.finish(layout.size, layout.offset, layout.reach));
    layout.compact = layout.runs.as_ref().is_some_and(|runs| matches!(&runs[..], [row] if row.is_run()));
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

    /// Reads the constructor's `numbers`, and measures the `parts` that it was given.
    fn open(
        &self,
        handle: Handle,
        numbers: &mut SmallVec<[i64; FEW]>,
        parts: &mut SmallVec<[Part; 1]>,
        depth: usize,
        recipes: &mut usize,
    ) -> Option<()> {
        let (host, [integers, addresses, counts, types]) = (host(), self.lengths);
        // One word for each argument. The `int`s are then widened where they lie, the last first.
        *numbers = smallvec![0; integers + addresses + counts + types];
        let words = numbers.as_mut_ptr();
        // SAFETY: each array has the length that the envelope gave, and the host fills them.
        unsafe {
            let (narrow, wide) = (words.cast::<c_int>(), words.add(integers));
            let handles = wide.add(addresses + counts).cast::<Handle>();
            let [a, b, c, d] = self.lengths.map(|length| length as i64);
            let code = match host.mpi.Type_get_contents_c {
                Some(contents) => contents(handle, a, b, c, d, narrow, wide, wide.add(addresses), handles),
                None => (host.mpi.Type_get_contents)(handle, a as _, b as _, d as _, narrow, wide, handles),
            };
            (code == 0).then_some(())?;
            (0..integers).rev().for_each(|index| words.add(index).write(narrow.add(index).read().into()));
            for index in 0..types {
                if let Some(part) = Part::take(host.read_handle(handles as usize, index), depth, recipes) {
                    parts.push(part);
                }
            }
        }
        numbers.truncate(integers + addresses + counts);
        (parts.len() == types).then_some(())
    }
}

/// The layout of a type that another was made from.
enum Part {
    Cached(&'static Layout),
    Measured(Arc<Layout>),
}

impl Part {
    /// Takes a handle from the contents of a type that outlives the result.
    unsafe fn take(mut handle: Handle, depth: usize, recipes: &mut usize) -> Option<Self> {
        // SAFETY: a handle that was in use before is the very part, which its whole keeps alive.
        let part = match unsafe { Layout::cached(handle) } {
            Some(layout) => Self::Cached(layout),
            None => Self::Measured(Arc::new(measure_at(handle, depth, recipes)?)),
        };
        match &part {
            // SAFETY: the derived types among the contents are the caller's to free.
            _ if !part.predefined => drop(unsafe { (host().mpi.Type_free)(&mut handle) }),
            Self::Measured(layout) => remember(layout.clone()),
            Self::Cached(_) => {}
        }
        Some(part)
    }
}

impl Deref for Part {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        match self {
            Self::Cached(layout) => layout,
            Self::Measured(layout) => layout,
        }
    }
}

/// A constructor's arguments. Its numbers are in the order of its parameters, unless it is an array's large-count form.
struct Recipe<'a> {
    combiner: Combiner,
    has_large_counts: bool,
    numbers: &'a [i64],
    parts: &'a [Part],
}

impl Recipe<'_> {
    /// The map of the type that was made, which is `whole`.
    fn rows(&self, whole: &Layout) -> Option<Rows> {
        let (numbers, first) = (self.numbers, &**self.parts.first()?);
        let count = numbers.first().map_or(0, |&count| count as usize);
        let bytes =
            |number: i64, in_bytes| (number as isize).wrapping_mul(if in_bytes { 1 } else { first.extent });
        match self.combiner {
            Combiner::Dup | Combiner::Resized => block(1, first),
            Combiner::Contiguous => block(numbers[0], first),
            Combiner::Vector(in_bytes) => {
                block(numbers[1], first)?.repeated(count, bytes(numbers[2], in_bytes))
            }
            Combiner::Indexed(in_bytes) => blocks(
                (1..=count).map(|index| (bytes(numbers[count + index], in_bytes), numbers[index], first)),
            ),
            Combiner::IndexedBlock(in_bytes) => {
                blocks(numbers[2..].iter().map(|&at| (bytes(at, in_bytes), numbers[1], first)))
            }
            Combiner::Struct => blocks(
                (1..=count)
                    .map(|index| (numbers[count + index] as isize, numbers[index], &*self.parts[index - 1])),
            ),
            Combiner::Subarray => self.subarray(first),
            // It lists its elements by rising index, so without gaps only an element's own layout can be at fault.
            Combiner::DistributedArray => (whole.size == whole.reach
                && first.is_dense(whole.size / first.size))
            .then(|| Rows::of(&[Row::run(whole.offset, whole.size)])),
            Combiner::Predefined | Combiner::Unknown => None,
        }
    }

    fn subarray(&self, part: &Layout) -> Option<Rows> {
        let (&dimensions, rest) = self.numbers.split_first()?;
        let (&order, lists) = if self.has_large_counts { rest.split_first() } else { rest.split_last() }?;
        let (dimensions, last_is_fastest) = (dimensions as usize, order == host().family().order_c());
        let (mut rows, mut stride, mut start) = (block(1, part)?, part.extent, 0isize);
        for turn in 0..dimensions {
            let dimension = if last_is_fastest { dimensions - 1 - turn } else { turn };
            let [size, count, first] = [0, 1, 2].map(|list| lists[list * dimensions + dimension] as isize);
            rows = rows.repeated(count as usize, stride)?;
            (start, stride) = (start.wrapping_add(first.wrapping_mul(stride)), stride.wrapping_mul(size));
        }
        let mut moved = Rows::default();
        moved.append(&rows, start).map(|()| moved)
    }
}

/// The map of `count` consecutive elements.
fn block(count: i64, part: &Layout) -> Option<Rows> {
    if count == 0 || part.size == 0 {
        return Some(Rows::default());
    }
    Rows::of(part.runs.as_ref()?).repeated(count as usize, part.extent)
}

/// The map of blocks that are each a displacement in bytes and a count of some type.
fn blocks<'a>(list: impl Iterator<Item = (isize, i64, &'a Layout)>) -> Option<Rows> {
    let mut rows = Rows::default();
    for (displacement, count, part) in list {
        rows.append(&block(count, part)?, displacement)?;
    }
    Some(rows)
}
