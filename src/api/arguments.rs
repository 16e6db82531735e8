//! A call's arguments, as the Rust and the C interface both hand them over.

use super::operator::{IntoOperator, Operator};
use crate::Collective;

/// Where each rank's block lies in a buffer, counted in elements.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout<'a> {
    /// The length of each rank's block.
    pub counts: &'a [usize],
    /// Where each starts. Without them, the blocks follow each other in rank order.
    pub offsets: Option<&'a [usize]>,
}

impl<'a> Layout<'a> {
    /// No blocks, for a rank whose layout is ignored.
    pub const NONE: Self = Self::packed(&[]);

    /// Blocks that follow each other from the buffer's start.
    pub const fn packed(counts: &'a [usize]) -> Self {
        Self { counts, offsets: None }
    }

    /// Blocks in any order, with any gaps.
    pub const fn at(counts: &'a [usize], offsets: &'a [usize]) -> Self {
        Self { counts, offsets: Some(offsets) }
    }
}

/// What is known of a buffer's length, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// The whole buffer's, as a slice has it.
    Whole(usize),
    /// That of one block. The caller vouches that all blocks fit.
    Block(usize),
}

/// The buffer that a call sends from, or the one that it receives into.
#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    /// Where it starts.
    pub address: usize,
    /// How long it is.
    pub length: Length,
    /// Its blocks, where the collective lets them differ.
    pub layout: Layout<'a>,
}

/// A call that is yet to be checked. What MPI ignores on a rank is ignored here too.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    /// Which collective.
    pub collective: Collective,
    /// The root, or 0.
    pub root: usize,
    /// The bytes of one element.
    pub size: usize,
    /// What is sent, and then where the result goes.
    pub sides: [Side<'a>; 2],
    /// Whether both sides are one buffer, of which this rank's own block stays where it is.
    pub in_place: bool,
    /// The operation of a reduction.
    pub operator: Option<Operator<'a>>,
}

impl<'a> Arguments<'a> {
    /// A call whose blocks all have `count` elements. A broadcast uses only `receive`.
    #[inline(always)]
    pub fn new<T>(collective: Collective, send: *const T, receive: *mut T, count: usize) -> Self {
        let side = |address| Side { address, length: Length::Block(count), layout: Layout::NONE };
        let sides = [side(send as usize), side(receive as usize)];
        Self { collective, root: 0, size: size_of::<T>(), sides, in_place: false, operator: None }
    }

    /// The same call with `root`.
    #[inline(always)]
    pub fn rooted(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// The same call, combining elements of type `T` with `op`.
    #[inline(always)]
    pub fn reducing<T>(self, op: impl IntoOperator<T> + 'a) -> Self {
        Self { operator: Some(op.into_operator()), ..self }
    }

    /// The same call with blocks of their own lengths.
    #[inline(always)]
    pub fn laid_out(self, send: Layout<'a>, receive: Layout<'a>) -> Self {
        let [sent, received] = self.sides;
        Self { sides: [Side { layout: send, ..sent }, Side { layout: receive, ..received }], ..self }
    }

    /// The same call on two slices.
    #[inline(always)]
    pub(super) fn on(self, [send, receive]: View) -> Self {
        let side = |(address, length), side| Side { address, length: Length::Whole(length), ..side };
        Self { sides: [side(send, self.sides[0]), side(receive, self.sides[1])], ..self }
    }
}

/// The address and the number of elements of each side's slice.
pub(super) type View = [(usize, usize); 2];
