//! A buffer with a slice for each place.

use crate::Span;

/// The offsets that cut `len` bytes into `count` nearly equal runs of whole elements.
pub fn even_cuts(len: usize, element: usize, count: usize) -> impl Fn(usize) -> usize + Copy {
    let (each, over) = (len / element / count, len / element % count);
    move |slice| (slice * each + slice.min(over)) * element
}

/// Slices in the order of their places, round the group from the one at `origin`.
#[derive(Clone, Copy, Debug)]
pub struct Slices<F> {
    /// Where they are. It may end before slices that are not used.
    pub buffer: Span,
    /// The place whose slice comes first.
    pub origin: usize,
    /// The number of places.
    pub count: usize,
    /// The bytes of all slices before a place, from place 0, for places up to and including `count`.
    pub cuts: F,
}

impl<F: Fn(usize) -> usize> Slices<F> {
    /// The slices of `buffer`, starting with that of place 0.
    pub fn new(buffer: Span, count: usize, cuts: F) -> Self {
        Self { buffer, origin: 0, count, cuts }
    }

    /// The `len` slices from `place` on, which must not run past the end of the buffer.
    pub fn get(&self, place: usize, len: usize) -> Span {
        let cut = |place: usize| match place.checked_sub(self.count) {
            Some(again) => (self.cuts)(self.count) + (self.cuts)(again),
            None => (self.cuts)(place),
        };
        let place = if place < self.origin { place + self.count } else { place };
        self.buffer.part(cut(place) - cut(self.origin), cut(place + len) - cut(place))
    }

    /// The `len` places from `place` on, as a first place and a length for each run that is in one piece.
    pub fn runs(&self, place: usize, len: usize) -> impl Iterator<Item = (usize, usize)> + Clone + use<F> {
        let before_end = len.min(self.count - (place + self.count - self.origin) % self.count);
        [(place, before_end), (self.origin, len - before_end)].into_iter().filter(|&(_, len)| len > 0)
    }
}
