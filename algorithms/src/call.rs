//! A collective call, as algorithms see it.

use std::fmt;

use crate::{Blocks, Span};

macro_rules! collectives {
    ($($variant:ident $name:literal)*) => {
        /// The collectives of MPI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Collective {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Collective {
            /// Every collective, in the order of their numbers.
            pub const ALL: [Self; 17] = [$(Self::$variant),*];

            /// Its name in rules and reports.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

collectives! {
    Barrier "barrier" Bcast "bcast" Reduce "reduce" Allreduce "allreduce"
    Gather "gather" Gatherv "gatherv" Scatter "scatter" Scatterv "scatterv"
    Allgather "allgather" Allgatherv "allgatherv"
    Alltoall "alltoall" Alltoallv "alltoallv" Alltoallw "alltoallw"
    ReduceScatter "reduce_scatter" ReduceScatterBlock "reduce_scatter_block"
    Scan "scan" Exscan "exscan"
}

impl Collective {
    /// Whether it combines values with an operation.
    #[inline]
    pub const fn reduces(self) -> bool {
        use Collective::*;
        matches!(self, Reduce | Allreduce | ReduceScatter | ReduceScatterBlock | Scan | Exscan)
    }

    /// Whether its input has a block for each rank.
    #[inline]
    pub const fn distributes(self) -> bool {
        use Collective::*;
        matches!(
            self,
            Scatter | Scatterv | Alltoall | Alltoallv | Alltoallw | ReduceScatter | ReduceScatterBlock
        )
    }

    /// Whether its result has a block from each rank.
    #[inline]
    pub const fn collects(self) -> bool {
        use Collective::*;
        matches!(self, Gather | Gatherv | Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw)
    }

    /// Whether it has a root.
    #[inline]
    pub const fn is_rooted(self) -> bool {
        use Collective::*;
        matches!(self, Bcast | Reduce | Gather | Gatherv | Scatter | Scatterv)
    }

    /// Whether every rank knows the call's size. Where they do not, [`Call::bytes`] is 0.
    #[inline]
    pub const fn has_size(self) -> bool {
        use Collective::*;
        !matches!(self, Gatherv | Scatterv | Alltoallv | Alltoallw)
    }

    /// Whether ranks compare sizes pair by pair rather than through [`Call::bytes`].
    #[inline]
    pub const fn compares_pairs(self) -> bool {
        !self.has_size() || matches!(self, Self::Allgatherv)
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// A checked call on packed bytes.
///
/// | Collective | `send` | `recv` | In place | `bytes` |
/// |---|---|---|---|---|
/// | bcast | the buffer | the buffer | | the buffer |
/// | reduce, allreduce, scan, exscan | one | one | `send` is `recv` | the vector |
/// | gather(v), allgather(v) | one | a block a rank | `send` is this rank's block | the largest block |
/// | scatter(v) | a block a rank | one | `recv` is the root's block | the largest block |
/// | alltoall(v, w) | a block a rank | a block a rank | see [`Plan::needs_input_aside`](crate::Plan::needs_input_aside) | the largest block |
/// | reduce_scatter(_block) | adjacent blocks | one | never | the largest block |
///
/// A side that MPI ignores on this rank is [`Blocks::NONE`]. Nothing else overlaps.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// Which collective.
    pub collective: Collective,
    /// The root, or 0.
    pub root: usize,
    /// The size that all ranks agree on; 0 unless [`Collective::has_size`].
    pub bytes: usize,
    /// The bytes of one element of a reduction, which is never cut; 1 for other collectives.
    pub element: usize,
    /// What this rank gives.
    pub send: Blocks<'a>,
    /// Where this rank's result goes.
    pub recv: Blocks<'a>,
}

impl Call<'_> {
    /// A call with one buffer on each side.
    #[inline]
    pub fn new(collective: Collective, root: usize, element: usize, input: Span, output: Span) -> Self {
        let (send, recv) = (Blocks::Even(input), Blocks::Even(output));
        Self { collective, root, bytes: input.len().max(output.len()), element, send, recv }
    }

    /// The send side, where it is one buffer.
    #[inline]
    pub fn input(&self) -> Span {
        self.send.get(0)
    }

    /// The receive side, where it is one buffer.
    #[inline]
    pub fn output(&self) -> Span {
        self.recv.get(0)
    }

    /// `bytes` rounded down to whole elements, but at least one.
    #[inline]
    pub fn whole(&self, bytes: usize) -> usize {
        let element = self.element;
        let excess = if element.is_power_of_two() { bytes & (element - 1) } else { bytes % element };
        (bytes - excess).max(element)
    }
}

/// What every exchange says about its call, so that ranks that disagree get an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// From the low bits: the collective (5), the operation (4), and the root or a digest of counts (23).
    pub call: u32,
    /// The call's size, or the bytes between the pair where [`Collective::compares_pairs`].
    pub bytes: u64,
}

impl Signature {
    /// Signs `call`. `operation` is 0, or 1 to 15 for a predefined one.
    #[inline]
    pub fn new(call: &Call, operation: u8) -> Self {
        let detail = match (call.collective, call.send) {
            (Collective::ReduceScatter, Blocks::Listed(blocks)) => {
                blocks.iter().fold(0u32, |sum, block| (sum ^ block.len() as u32).wrapping_mul(0x9e37_79b1))
                    >> 9
            }
            _ => call.root as u32,
        };
        Self {
            call: call.collective as u32 | u32::from(operation) << 5 | detail << 9,
            bytes: call.bytes as u64,
        }
    }

    /// The signature for an exchange that is part of `tally` bytes between one pair of ranks.
    #[inline]
    pub fn for_pair(self, tally: usize) -> Self {
        const PAIRWISE: u32 = {
            let (mut set, mut number) = (0, 0);
            while number < Collective::ALL.len() {
                set |= (Collective::ALL[number].compares_pairs() as u32) << number;
                number += 1;
            }
            set
        };
        if PAIRWISE >> (self.call & 31) & 1 == 1 { Self { bytes: tally as u64, ..self } } else { self }
    }

    /// The collective, unless the signature is corrupt.
    #[inline]
    pub fn collective(self) -> Option<Collective> {
        Collective::ALL.get(self.call as usize & 31).copied()
    }

    /// The operation, as given to [`Signature::new`].
    pub fn operation(self) -> u8 {
        (self.call >> 5 & 15) as u8
    }

    /// The root, or the digest of a reduce_scatter's counts.
    pub fn detail(self) -> u32 {
        self.call >> 9
    }
}
