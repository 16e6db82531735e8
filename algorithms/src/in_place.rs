//! All-to-alls in place. A few algorithms take them as they are, and the others get a copy of the input.

use smallvec::SmallVec;

use crate::Algorithm::{Fetching, Packed, Pair, SingleCopy, Swap};
use crate::Collective::{Alltoall, Alltoallv, Alltoallw};
use crate::node::fetching;
use crate::{Blocks, Call, Memory, Plan, Result, Span};

impl<'a> Call<'a> {
    /// Whether it is an all-to-all whose two sides are the same.
    #[inline(always)]
    pub fn is_exchange_in_place(&self) -> bool {
        matches!(self.collective, Alltoall | Alltoallv | Alltoallw)
            && match (&self.send, &self.recv) {
                (Blocks::Even(send), Blocks::Even(recv)) => send == recv,
                (Blocks::Listed(send), Blocks::Listed(recv)) => send == recv,
                _ => false,
            }
    }

    /// The same all-to-all of `rank`, from scratch memory. `list` is room for where its blocks are.
    pub fn with_input_aside(
        &self,
        memory: &impl Memory,
        (rank, ranks): (usize, usize),
        list: &'a mut SmallVec<[Span; 16]>,
    ) -> Result<Self> {
        let saved = |from: Span| memory.scratch(from.len()).inspect(|&to| memory.copy(to, from));
        let send = match self.send {
            Blocks::Even(first) => {
                Blocks::Even(saved(Span::new(first.address(), ranks * first.len()))?.part(0, first.len()))
            }
            Blocks::Listed(blocks) => {
                let unless_own = |(to, &block)| if to == rank { Ok(block) } else { saved(block) };
                *list = blocks.iter().enumerate().map(unless_own).collect::<Result<_>>()?;
                Blocks::Listed(list)
            }
        };
        Ok(Self { send, ..*self })
    }
}

impl Plan {
    /// Whether `member` must make `call` [with its input aside](Call::with_input_aside).
    #[inline(always)]
    pub fn needs_input_aside(&self, call: &Call, member: usize, members: usize) -> bool {
        call.is_exchange_in_place()
            && match self.algorithm {
                Pair | Swap | Packed | SingleCopy => false,
                Fetching => !fetching::swaps(call, member, members, &self.parameters),
                _ => true,
            }
    }
}
