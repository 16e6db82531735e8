//! What a child tells its parent at the start of each operation.

use std::fmt;
use std::ops::Range;

use tiercoll_algorithms::{Memory, Signature, Span};
use tiercoll_kernels::{Element, Kernel, Op};

/// The longest vector.
const LONGEST: u64 = 1 << 48;

/// What all hosts say alike of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject {
    /// The call that it is part of.
    pub signature: Signature,
    /// How operands are combined. Without one, they are put side by side.
    pub reduction: Option<(Element, Op)>,
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(collective) = self.signature.collective() else { return write!(out, "no known call") };
        write!(out, "{collective} of {} bytes", self.signature.bytes)?;
        if let Some((element, op)) = self.reduction {
            write!(out, " with {op} on {element}")?;
        }
        if collective.is_rooted() { write!(out, " and root {}", self.signature.detail()) } else { Ok(()) }
    }
}

/// One child's part in one operation of one tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the operation is.
    pub subject: Subject,
    /// The bytes of this tree's vector.
    pub len: usize,
    /// The bytes that the child gives.
    pub give: Range<usize>,
    /// The bytes that it takes.
    pub take: Range<usize>,
}

impl Header {
    /// The words of a header, which fill a cache line.
    pub const WORDS: usize = 8;
    /// Its bytes.
    pub const SIZE: usize = Self::WORDS * size_of::<u64>();

    /// The header as it travels.
    pub fn words(&self) -> [u64; Self::WORDS] {
        let Self { subject: Subject { signature, reduction }, len, give, take } = self;
        let reduction = reduction.map_or(0, |(element, op)| 1 << 16 | (element as u64) << 8 | op as u64);
        let [len, a, b, c, d] = [*len, give.start, give.end, take.start, take.end].map(|bytes| bytes as u64);
        [signature.call.into(), signature.bytes, reduction, len, a, b, c, d]
    }

    /// Reads a header that may say anything. Its ranges then lie within its vector, and a reduction has a kernel
    /// and is of a whole vector of whole elements.
    pub fn parse(words: [u64; Self::WORDS]) -> Result<Self, &'static str> {
        let [call, bytes, reduction, len, a, b, c, d] = words;
        let signature = Signature { call: call.try_into().map_err(|_| "an unknown call")?, bytes };
        if len > LONGEST || a > b || c > d || b > len || d > len {
            return Err("a range outside its vector");
        }
        let named = |code: u64| {
            let [op, element, 1, 0, 0, 0, 0, 0] = code.to_le_bytes().map(usize::from) else { return None };
            let (element, op) = (*Element::ALL.get(element)?, *Op::ALL.get(op)?);
            Kernel::find(element, op).map(|_| (element, op))
        };
        let reduction =
            (reduction != 0).then(|| named(reduction).ok_or("an unknown reduction")).transpose()?;
        if reduction.is_some_and(|(element, _)| (a, b) != (0, len) || len % element.size() as u64 != 0) {
            return Err("a reduction of part of a vector or of an element");
        }
        let [len, a, b, c, d] = [len, a, b, c, d].map(|bytes| bytes as usize);
        Ok(Self { subject: Subject { signature, reduction }, len, give: a..b, take: c..d })
    }

    /// Whether the bytes that are given follow the header in its message.
    pub fn is_small(&self) -> bool {
        self.len <= crate::SMALL
    }

    /// The length of the message that it starts.
    pub fn message_len(&self) -> usize {
        Self::SIZE + if self.is_small() { self.give.len() } else { 0 }
    }

    /// Writes it at the start of `room`, and gives its message.
    pub(crate) fn store(&self, memory: &impl Memory, room: Span) -> Span {
        memory.store(room, &self.words());
        room.part(0, self.message_len())
    }
}
