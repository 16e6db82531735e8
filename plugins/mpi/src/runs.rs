//! A datatype's map as a short list of strided runs of bytes, which can be packed without the host.

use smallvec::SmallVec;

/// The most rows in a map. The host packs a type that needs more.
pub(crate) const MOST_ROWS: usize = 1024;
/// Enough for a face of a four-dimensional array.
const LOOPS: usize = 3;

/// A number of repetitions, and the distance between them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub count: usize,
    pub stride: isize,
}

impl Loop {
    const ONCE: Self = Self { count: 1, stride: 0 };
}

/// A run of `len` bytes, repeated by nested loops. The innermost comes first, and those not in use run once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub start: isize,
    pub len: usize,
    pub loops: [Loop; LOOPS],
}

impl Row {
    pub fn run(start: isize, len: usize) -> Self {
        Self { start, len, loops: [Loop::ONCE; LOOPS] }
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        self.loops[0].count == 1
    }

    /// Its bytes when packed.
    #[inline]
    pub fn size(&self) -> usize {
        self.loops.iter().fold(self.len, |size, it| size.wrapping_mul(it.count))
    }

    /// The offsets of its lowest byte and past its highest.
    fn bounds(&self) -> (isize, isize) {
        self.loops.iter().fold((self.start, self.start.wrapping_add_unsigned(self.len)), |(low, high), it| {
            let last = it.stride.wrapping_mul(it.count as isize - 1);
            (low.wrapping_add(last.min(0)), high.wrapping_add(last.max(0)))
        })
    }

    /// The row within one more loop, if it has room for that.
    fn repeated(mut self, outer: Loop) -> Option<Self> {
        let used = self.loops.iter().take_while(|it| it.count > 1).count();
        match self.loops[..used].last_mut() {
            None if outer.stride == self.len as isize => self.len = self.len.checked_mul(outer.count)?,
            Some(last) if last.stride.checked_mul(last.count as isize) == Some(outer.stride) => {
                last.count = last.count.checked_mul(outer.count)?;
            }
            _ => *self.loops.get_mut(used)? = outer,
        }
        Some(self)
    }
}

/// One element's rows, in the order that they are packed in.
pub(crate) type Runs = SmallVec<[Row; 1]>;

/// Rows that are being collected. A step gives `None` if they would be too many.
#[derive(Default)]
pub(crate) struct Rows(Runs);

impl Rows {
    pub fn of(rows: &[Row]) -> Self {
        Self(SmallVec::from_slice(rows))
    }

    /// Adds `other`, moved by `displacement`.
    pub fn append(&mut self, other: &Self, displacement: isize) -> Option<()> {
        for row in &other.0 {
            let start = row.start.wrapping_add(displacement);
            match self.0.last_mut() {
                Some(last) if last.is_run() && row.is_run() && last.bounds().1 == start => {
                    last.len = last.len.checked_add(row.len)?;
                }
                _ => self.0.push(Row { start, ..*row }),
            }
        }
        (self.0.len() <= MOST_ROWS).then_some(())
    }

    /// These rows `count` times, each time `stride` bytes further on.
    pub fn repeated(self, count: usize, stride: isize) -> Option<Self> {
        if count == 0 || self.0.is_empty() {
            return Some(Self::default());
        }
        if count == 1 {
            return Some(self);
        }
        if let [row] = self.0[..]
            && let Some(row) = row.repeated(Loop { count, stride })
        {
            return Some(Self::of(&[row]));
        }
        let mut all = Self::default();
        (0..count as isize).try_for_each(|index| all.append(&self, index.wrapping_mul(stride)))?;
        Some(all)
    }

    /// The map, if it has the `size`, lowest byte and `reach` that the host gives the type.
    pub fn finish(self, size: usize, offset: isize, reach: usize) -> Option<Runs> {
        let bounds = self.0.iter().map(Row::bounds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let agrees = bounds == (offset, offset.wrapping_add_unsigned(reach))
            && self.0.iter().map(Row::size).fold(0, usize::wrapping_add) == size;
        agrees.then_some(self.0)
    }
}
