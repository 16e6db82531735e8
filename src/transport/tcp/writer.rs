//! Turns frames into a connection's bytes.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use smallvec::SmallVec;
use socket2::Socket;

use crate::transport::Ticket;
use crate::transport::frame::{Body, Frame};
use crate::transport::matching::Matching;

/// The most frames in one system call.
const BATCH: usize = 32;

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
        self.queue.iter_mut().for_each(|(_, body)| body.recall(ticket));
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
