//! One call, laid out in a send buffer and a receive buffer that may be anywhere.

use half::{bf16, f16};
use tiercoll::Collective::{self, *};
use tiercoll::{Blocks, Call, Element, Op, Reduction, Span};

/// Bytes before, between and after the blocks, which no call may change.
const MARGIN: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub collective: Collective,
    pub count: usize,
    pub element: Element,
    pub op: Op,
    pub in_place: bool,
    pub root: usize,
}

/// A rank's call on buffers at some addresses.
pub struct Laid {
    case: Case,
    bytes: usize,
    /// Each side's blocks, and whether they are passed as a list.
    sides: [(Vec<Span>, bool); 2],
}

impl Case {
    fn size(&self) -> usize {
        if self.collective.reduces() { self.element.size() } else { 1 }
    }

    /// The bytes of each buffer.
    pub fn room(&self, ranks: usize) -> usize {
        ranks * (self.count * self.size() + MARGIN) + 2 * MARGIN
    }

    /// Small whole numbers, whose sums and products are exact in any order.
    pub fn content(&self, ranks: usize, seed: u64) -> Vec<u8> {
        let (mut random, len) = (fastrand::Rng::with_seed(seed), self.room(ranks));
        let encode = |value: i8| match self.element {
            Element::F16 => f16::from(value).to_ne_bytes().to_vec(),
            Element::Bf16 => bf16::from(value).to_ne_bytes().to_vec(),
            Element::F32 => f32::from(value).to_ne_bytes().to_vec(),
            Element::F64 => f64::from(value).to_ne_bytes().to_vec(),
            other => i128::from(value).to_le_bytes()[..other.size()].to_vec(),
        };
        // A pattern of prime length is quick to repeat, and no block or segment is a multiple of it.
        let values = [-2, -1, 1, 2].map(encode);
        let pattern: Vec<u8> = (0..1009).flat_map(|_| &values[random.usize(..4)]).copied().collect();
        let mut content = pattern.repeat(len.div_ceil(pattern.len()));
        content.truncate(len);
        content
    }

    pub fn reduction(&self) -> Reduction<'static> {
        if self.collective.reduces() {
            Reduction::predefined(self.element, self.op).unwrap()
        } else {
            Reduction::None
        }
    }

    pub fn lay(self, rank: usize, ranks: usize, [send, recv]: [usize; 2]) -> Laid {
        let (collective, whole, is_root) = (self.collective, self.count * self.size(), rank == self.root);
        let varies = !collective.has_size() || matches!(collective, Allgatherv | ReduceScatter);
        // Where sizes vary, some are empty.
        let len = |key: usize| if varies { self.count * [2, 0, 1][key % 3] / 2 * self.size() } else { whole };
        let gap = if varies && collective != ReduceScatter { MARGIN } else { 0 };
        let all = |base: usize, shift: usize| {
            let place = |at: &mut usize, peer| {
                *at += len(peer + shift) + gap;
                Some(Span::new(*at - len(peer + shift) - gap, len(peer + shift)))
            };
            ((0..ranks).scan(base + MARGIN, place).collect::<Vec<_>>(), varies)
        };
        let only = |span| (vec![span], false);
        let (one, none) = (|base: usize| only(Span::new(base + MARGIN, len(rank))), only(Span::EMPTY));
        let input = if self.in_place { recv } else { send };
        let sides = match collective {
            Barrier => [none.clone(), none],
            Bcast => [one(recv), one(recv)],
            Reduce if !is_root => [one(send), none],
            Reduce | Allreduce | Scan | Exscan => [one(input), one(recv)],
            Gather | Gatherv if !is_root => [one(send), none],
            Gather | Gatherv | Allgather | Allgatherv => {
                [if self.in_place { only(all(recv, 0).0[rank]) } else { one(send) }, all(recv, 0)]
            }
            Scatter | Scatterv if !is_root => [none, one(recv)],
            Scatter | Scatterv => {
                [all(send, 0), if self.in_place { only(all(send, 0).0[rank]) } else { one(recv) }]
            }
            Alltoall | Alltoallv | Alltoallw => [all(input, rank), all(recv, rank)],
            ReduceScatter | ReduceScatterBlock => [all(input, 0), one(recv)],
        };
        Laid {
            case: self,
            bytes: if collective.has_size() && collective != Barrier { whole } else { 0 },
            sides,
        }
    }
}

impl Laid {
    pub fn call(&self) -> Call<'_> {
        let [send, recv] = self
            .sides
            .each_ref()
            .map(|(blocks, listed)| if *listed { Blocks::Listed(blocks) } else { Blocks::Even(blocks[0]) });
        let Case { collective, root, .. } = self.case;
        let root = if collective.is_rooted() { root } else { 0 };
        Call { collective, root, bytes: self.bytes, element: self.case.size(), send, recv }
    }

    pub fn reduction(&self) -> Reduction<'static> {
        self.case.reduction()
    }
}
