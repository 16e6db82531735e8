//! Turns a stream of bytes, cut anywhere, into frames.

use tiercoll_algorithms::Span;

use super::frame::{EAGER, Frame, Kind, Malformed};
use super::matching::Matching;
use super::{Identity, Ticket};

/// Frames that are for the RDMA wire.
pub type Mail = Vec<(Identity, Frame, Vec<u8>)>;

/// Where frames go.
pub struct Sink<'a> {
    pub peer: Identity,
    pub matching: &'a mut Matching,
    pub mail: Option<&'a mut Mail>,
}

/// A payload that is on its way.
struct Payload {
    frame: Frame,
    /// The receive that it goes straight into.
    landing: Option<Ticket>,
    read: usize,
}

#[derive(Default)]
pub struct Parser {
    /// The start of a header, or of a payload that has no landing.
    partial: Vec<u8>,
    payload: Option<Payload>,
}

impl Payload {
    /// Where the rest of it belongs, if in a receive.
    fn rest<'a>(&self, matching: &Matching) -> Option<&'a mut [u8]> {
        let start = self.frame.offset as usize + self.read;
        let span: Span = matching.target(self.landing?)?.part(start, self.frame.len as usize - self.read);
        // SAFETY: the receive is live and the network is locked, so the buffer is valid and ours alone.
        (!span.is_empty())
            .then(|| unsafe { std::slice::from_raw_parts_mut(span.address() as *mut u8, span.len()) })
    }
}

impl Parser {
    /// The part of a receive that the stream's next bytes belong in, if any.
    #[inline]
    pub fn rest<'a>(&self, matching: &Matching) -> &'a mut [u8] {
        self.payload.as_ref().and_then(|payload| payload.rest(matching)).unwrap_or_default()
    }

    /// Whether the stream is within a chunk of a long message, which another is likely to follow.
    #[inline]
    pub fn is_in_long_frame(&self) -> bool {
        self.payload.as_ref().is_some_and(|payload| payload.frame.len as usize > EAGER)
    }

    /// Counts bytes that were put into the [`rest`](Self::rest). A digest must follow.
    #[inline]
    pub fn landed(&mut self, bytes: usize) {
        if let Some(payload) = &mut self.payload {
            payload.read += bytes;
        }
    }

    /// Takes the stream's next bytes.
    #[inline]
    pub fn digest(&mut self, mut bytes: &[u8], sink: &mut Sink) -> Result<(), Malformed> {
        // Most reads hold whole short messages that are waited for.
        while self.payload.is_none() && self.partial.is_empty() {
            let Some((header, rest)) = bytes.split_first_chunk::<{ Frame::SIZE }>() else {
                if bytes.is_empty() {
                    return Ok(());
                }
                break;
            };
            let frame: Frame = bytemuck::cast(*header);
            match rest.split_at_checked(frame.len as usize) {
                Some((payload, rest))
                    if frame.kind() == Ok(Kind::Eager)
                        && sink.matching.deliver(sink.peer, &frame, payload)? =>
                {
                    bytes = rest
                }
                _ => break,
            }
        }
        self.digest_any(bytes, sink)
    }

    #[inline(never)]
    fn digest_any(&mut self, mut bytes: &[u8], sink: &mut Sink) -> Result<(), Malformed> {
        loop {
            let Some(payload) = &mut self.payload else {
                let Some(header) = gather(&mut self.partial, &mut bytes, Frame::SIZE) else { return Ok(()) };
                let frame = bytemuck::pod_read_unaligned(header);
                self.partial.clear();
                self.payload =
                    Some(Payload { landing: sink.matching.landing(sink.peer, &frame)?, frame, read: 0 });
                continue;
            };
            let len = payload.frame.len as usize;
            if let Some(ticket) = payload.landing {
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(len - payload.read));
                if let Some(rest) = payload.rest(sink.matching) {
                    rest[..part.len()].copy_from_slice(part);
                    sink.matching.counters.staged += part.len() as u64;
                }
                payload.read += part.len();
                if payload.read < len {
                    return Ok(());
                }
                sink.matching.moved(ticket, len);
            } else {
                let Some(whole) = gather(&mut self.partial, &mut bytes, len) else { return Ok(()) };
                match &mut sink.mail {
                    Some(mail) if payload.frame.kind() == Ok(Kind::Verbs) => {
                        mail.push((sink.peer, payload.frame, whole.to_vec()));
                    }
                    _ => sink.matching.arrive(sink.peer, &payload.frame, whole)?,
                }
                self.partial = Vec::new();
            }
            self.payload = None;
        }
    }
}

/// The next `len` bytes, if they are all here. They are copied to `partial` only if they come in pieces.
fn gather<'a, 'b: 'a>(partial: &'a mut Vec<u8>, bytes: &mut &'b [u8], len: usize) -> Option<&'a [u8]> {
    let part;
    (part, *bytes) = bytes.split_at(bytes.len().min(len - partial.len()));
    if part.len() == len {
        return Some(part);
    }
    partial.extend_from_slice(part);
    (partial.len() == len).then_some(partial)
}
