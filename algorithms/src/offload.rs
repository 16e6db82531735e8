//! What algorithms ask of an aggregation tree.

use std::ops::Range;

use crate::{Result, Span};

/// A run of a tree's vector, and the memory in which one host has it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    /// Where it starts in the vector.
    pub offset: usize,
    /// Its bytes.
    pub span: Span,
}

impl Piece {
    /// A whole vector, or with an empty span, nothing of it.
    pub fn whole(span: Span) -> Self {
        Self { offset: 0, span }
    }

    /// The bytes of the vector that it holds.
    pub fn range(self) -> Range<usize> {
        self.offset..self.offset + self.span.len()
    }

    /// What it holds of `range`.
    pub fn within(self, range: &Range<usize>) -> Self {
        let offset = self.offset.max(range.start);
        Self { offset, span: self.span.part(offset - self.offset, range.end.saturating_sub(offset)) }
    }
}

/// One host's part in one operation of a tree, which makes a vector from what the hosts give.
///
/// | Collective | A host gives | It takes |
/// |---|---|---|
/// | barrier | nothing | nothing |
/// | allreduce | all | all |
/// | reduce | all | all at the root |
/// | reduce_scatter | all | its slice |
/// | bcast | all at the root | all elsewhere |
/// | allgather | its slice | all |
///
/// Slices follow each other in the order of the hosts. A byte of the vector may be given from the memory that it is
/// taken into, and otherwise the two pieces are apart.
#[derive(Clone, Copy, Debug)]
pub struct Aggregation {
    /// The bytes of the vector.
    pub len: usize,
    /// The host of the call's root, or 0.
    pub root: usize,
    /// What this host gives.
    pub give: Piece,
    /// What this host takes.
    pub take: Piece,
}

/// Aggregation trees that reach all the nodes of a team.
///
/// Member `lane` of every node is in the group of that lane, and no other rank is.
pub trait Offload {
    /// How many lanes have a group: the same on all ranks, and at least 1 if the call was given to the trees.
    fn lanes(&self) -> usize;

    /// Does this rank's part, as the current call's collective and with its operation. One at a time.
    async fn aggregate(&self, aggregation: Aggregation) -> Result;
}
