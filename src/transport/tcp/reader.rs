//! Turns a connection's bytes into frames.

use std::io::{self, IoSliceMut, Read};

use socket2::Socket;
use tiercoll_algorithms::Span;

use crate::transport::frame::{Frame, Kind, Malformed};
use crate::transport::matching::Matching;
use crate::transport::{Identity, Ticket};

/// How much is read past what is known to be coming. A short message then takes one system call, and little
/// of a long one is copied twice.
pub const READ_AHEAD: usize = 16 << 10;
/// How many reads a connection gets before others have a turn.
const TURN: usize = 8;

/// Why a connection gives no more.
pub enum End {
    /// The peer closed it, and all that it sent has been read.
    Closed,
    Failed(io::Error),
    Malformed(Malformed),
}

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
pub struct Reader {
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

impl Reader {
    /// Reads what has come, through `ahead`, which holds nothing between calls.
    pub fn read(&mut self, mut socket: &Socket, ahead: &mut [u8], sink: &mut Sink) -> Result<(), End> {
        for _ in 0..TURN {
            let rest =
                self.payload.as_ref().and_then(|payload| payload.rest(sink.matching)).unwrap_or_default();
            let direct = rest.len();
            let outcome = match direct {
                0 => socket.read(ahead),
                _ => socket.read_vectored(&mut [IoSliceMut::new(rest), IoSliceMut::new(ahead)]),
            };
            let read = match outcome {
                Ok(0) => return Err(End::Closed),
                Ok(read) => read,
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => break,
                    io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => return Err(End::Closed),
                    _ => return Err(End::Failed(error)),
                },
            };
            sink.matching.counters.reads += 1;
            if let Some(payload) = &mut self.payload {
                payload.read += read.min(direct);
            }
            self.digest(&ahead[..read.saturating_sub(direct)], sink).map_err(End::Malformed)?;
            if read < direct + ahead.len() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn digest(&mut self, mut bytes: &[u8], sink: &mut Sink) -> Result<(), Malformed> {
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
