//! Turns frames into a connection's bytes.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use smallvec::SmallVec;
use socket2::Socket;
use tiercoll_algorithms::Span;

use crate::transport::Ticket;
use crate::transport::frame::Frame;
use crate::transport::matching::Matching;

/// The most frames in one system call.
const BATCH: usize = 32;

/// A frame's payload.
pub enum Body {
    Owned(Vec<u8>),
    /// Part of the buffer of a send, which is live or has yet to be recalled from here.
    Lent(Ticket, Span),
}

impl Body {
    fn bytes(&self) -> &[u8] {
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

#[derive(Default)]
pub struct Writer {
    queue: VecDeque<(Frame, Body)>,
    /// How much of the first frame has gone.
    written: usize,
}

impl Writer {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn push(&mut self, mut frame: Frame, body: Body) {
        frame.len = body.bytes().len() as u32;
        self.queue.push_back((frame, body));
    }

    /// Copies what is queued of a send's buffer, since a frame cannot be broken off. That is at most one
    /// eager message or one chunk.
    pub fn recall(&mut self, ticket: Ticket) {
        for (_, body) in &mut self.queue {
            if matches!(body, Body::Lent(lender, _) if *lender == ticket) {
                *body = Body::Owned(body.bytes().to_vec());
            }
        }
    }

    /// Writes until all has gone or the socket is full, and gives the number of bytes.
    pub fn write(&mut self, socket: &Socket, matching: &mut Matching) -> io::Result<usize> {
        let mut total = 0;
        while !self.queue.is_empty() {
            let parts = self
                .queue
                .iter()
                .take(BATCH)
                .flat_map(|(frame, body)| [bytemuck::bytes_of(frame), body.bytes()]);
            let mut parts: SmallVec<[IoSlice; 2 * BATCH]> = parts.map(IoSlice::new).collect();
            let mut unsent = &mut parts[..];
            IoSlice::advance_slices(&mut unsent, self.written);
            let offered: usize = unsent.iter().map(|part| part.len()).sum();
            let sent = match socket.send_vectored_with_flags(unsent, libc::MSG_NOSIGNAL) {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    break;
                }
                outcome => outcome?,
            };
            drop(parts);
            matching.counters.writes += 1;
            total += sent;
            self.written += sent;
            while let Some((frame, _)) = self.queue.front()
                && let Some(beyond) = self.written.checked_sub(Frame::SIZE + frame.len as usize)
            {
                self.written = beyond;
                if let Some((_, Body::Lent(ticket, span))) = self.queue.pop_front() {
                    matching.moved(ticket, span.len());
                }
            }
            if sent < offered {
                break;
            }
        }
        Ok(total)
    }
}
