//! Names for ranges of memory.

/// A range of bytes that only the [`Memory`](crate::Memory) behind it can read or write.
///
/// Algorithms cut spans but never make them up, so they stay within what they were given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    address: usize,
    len: usize,
}

impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self::new(0, 0);

    /// Names `len` bytes at `address`, which means something only to the caller's `Memory`.
    #[inline]
    pub const fn new(address: usize, len: usize) -> Self {
        Self { address, len }
    }

    /// Where the span starts.
    #[inline]
    pub const fn address(self) -> usize {
        self.address
    }

    /// The number of bytes.
    #[inline]
    pub const fn len(self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` bytes from `offset`, or as many of them as the span has.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self::new(self.address + offset, len.min(self.len - offset))
    }

    /// Piece `index` of the span cut into pieces of `size`: short at the end, and empty past it.
    #[inline]
    pub fn chunk(self, index: usize, size: usize) -> Self {
        self.part(index * size, size)
    }

    /// How many pieces of `size` it is cut into. An empty span has one, which carries the signature.
    #[inline]
    pub fn chunks(self, size: usize) -> usize {
        if self.len <= size { 1 } else { self.len.div_ceil(size) }
    }
}

/// One side of a call: a block for each rank, or a single buffer as block 0.
#[derive(Clone, Copy, Debug)]
pub enum Blocks<'a> {
    /// Blocks of one size that follow each other, given by the first.
    Even(Span),
    /// Blocks of any size, anywhere.
    Listed(&'a [Span]),
}

impl Blocks<'_> {
    /// A side that the call does not use on this rank.
    pub const NONE: Self = Self::Even(Span::EMPTY);

    /// The block that belongs to `rank`.
    #[inline]
    pub fn get(self, rank: usize) -> Span {
        match self {
            Self::Even(first) => Span::new(first.address + rank * first.len, first.len),
            Self::Listed(blocks) => blocks[rank],
        }
    }

    /// The blocks of the first `ranks` ranks as one span, if they follow each other without gaps.
    pub fn joined(self, ranks: usize) -> Option<Span> {
        match self {
            Self::Even(first) => Some(Span::new(first.address, ranks * first.len)),
            Self::Listed(blocks) => {
                let mut filled = blocks[..ranks].iter().filter(|block| !block.is_empty());
                let first = filled.next().copied().unwrap_or_default();
                filled.try_fold(first, |all, next| {
                    (next.address == all.address + all.len)
                        .then(|| Span::new(all.address, all.len + next.len))
                })
            }
        }
    }
}
