//! What processes say to each other, over sockets and queue pairs alike.

use bytemuck::{Pod, Zeroable};
use tiercoll_algorithms::{Signature, Span};

use super::address::SLOTS;
use super::{RAILS, Ticket};

/// The most bytes of a long message in one [`Kind::Data`] frame, behind which other frames may have to wait.
pub const CHUNK: usize = 1 << 20;
/// The longest message that any wire sends unasked.
pub const EAGER: usize = 64 << 10;
/// The longest payload that is not part of a message.
pub const NOTE: usize = 1 << 10;
/// The longest of a [`Kind::Verbs`] frame, which may describe every queue pair.
pub const CARDS: usize = 32 * SLOTS;

/// What a frame means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A whole message, paid for with credit.
    Eager,
    /// A message of `total` bytes waits for its receive. The payload, if any, is a [`Window`] on it.
    Announce,
    /// A receive has room for `total` bytes. The payload, if any, is a [`Window`] on them.
    Grant,
    /// The part of a granted message that starts at `offset`.
    Data,
    /// `offset` more bytes of a granted message are in its window.
    Written,
    /// An announced message has been read through its window.
    Taken,
    /// `total` bytes of credit come back.
    Credit,
    /// The tag has failed, for the reason in the payload.
    Abort,
    /// The sender can no longer reach the receiver, for the reason in the payload.
    Broken,
    /// RDMA's own business, whose step is `number`.
    Verbs,
    /// The sender has long been waiting for the receiver, in call number `total`.
    Stalled,
}

pub(super) const KINDS: [Kind; 11] = {
    use Kind::*;
    [Eager, Announce, Grant, Data, Written, Taken, Credit, Abort, Broken, Verbs, Stalled]
};

/// Why a frame is refused.
pub type Malformed = &'static str;

/// The header of every frame. `len` bytes of payload follow it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    kind: u32,
    call: u32,
    bytes: u64,
    pub tag: u64,
    /// The message's place among those of its tag from one process to another. It wraps.
    pub number: u32,
    pub len: u32,
    pub total: u64,
    pub offset: u64,
}

impl Frame {
    /// The bytes of a header.
    pub const SIZE: usize = size_of::<Self>();

    #[inline]
    pub fn new(kind: Kind, tag: u64, number: u32, total: usize) -> Self {
        Self { kind: kind as u32, tag, number, total: total as u64, ..Self::zeroed() }
    }

    /// The same frame with another meaning.
    pub fn recast(self, kind: Kind) -> Self {
        Self { kind: kind as u32, ..self }
    }

    #[inline]
    pub fn signed(self, signature: Signature) -> Self {
        Self { call: signature.call, bytes: signature.bytes, ..self }
    }

    #[inline]
    pub fn signature(&self) -> Signature {
        Signature { call: self.call, bytes: self.bytes }
    }

    /// The frame's kind, if its payload is no longer than that kind allows.
    #[inline]
    pub fn kind(&self) -> Result<Kind, Malformed> {
        let kind = *KINDS.get(self.kind as usize).ok_or("a frame of no known kind")?;
        let longest = match kind {
            Kind::Eager if self.total != u64::from(self.len) || self.offset != 0 => {
                return Err("a message whose lengths disagree");
            }
            Kind::Eager => EAGER,
            Kind::Data => CHUNK,
            Kind::Verbs => CARDS,
            _ => NOTE,
        };
        if self.len as usize <= longest { Ok(kind) } else { Err("an oversized frame") }
    }
}

/// A frame's payload.
pub enum Body {
    Owned(Vec<u8>),
    /// Part of the buffer of a send, which is live or has yet to be recalled from here.
    Lent(Ticket, Span),
}

impl Body {
    /// Copies what it has of the buffer of `ticket`.
    pub fn recall(&mut self, ticket: Ticket) {
        if matches!(self, Self::Lent(lender, _) if *lender == ticket) {
            *self = Self::Owned(self.bytes().to_vec());
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Lent(_, span) if span.is_empty() => &[],
            // SAFETY: a send's buffer is valid until it is reported moved or released, and by then it is not here.
            Self::Lent(_, span) => unsafe {
                std::slice::from_raw_parts(span.address() as *const u8, span.len())
            },
        }
    }
}

/// Where a peer's adapter may reach a buffer.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub address: u64,
    /// The remote key on each rail.
    pub keys: [u32; RAILS],
}

impl Window {
    /// The window in the payload of an announcement or a grant.
    pub fn parse(payload: &[u8]) -> Result<Option<Self>, Malformed> {
        let read = || bytemuck::try_pod_read_unaligned(payload).map_err(|_| "a window of the wrong size");
        (!payload.is_empty()).then(read).transpose()
    }
}

/// `text` as a payload, cut short if need be.
pub fn note(text: &str) -> Vec<u8> {
    text.bytes().take(NOTE).collect()
}
