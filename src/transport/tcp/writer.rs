//! Turns frames into a connection's bytes.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use socket2::Socket;

use crate::transport::Ticket;
use crate::transport::frame::{Body, Frame};
use crate::transport::matching::Matching;

/// The most frames in one system call.
const BATCH: usize = 32;
/// The longest frame that is put together here, since the kernel takes one piece sooner than two.
const JOINED: usize = 512;

#[derive(Default)]
pub struct Writer {
    queue: VecDeque<(Frame, Body)>,
    /// How much of the first frame has gone, which may be before it is queued.
    written: usize,
}

impl Writer {
    #[inline]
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

    /// Writes what it can of a short frame, if nothing is queued. The same frame must be pushed next.
    #[inline]
    pub fn write_ahead(&mut self, socket: &Socket, mut frame: Frame, body: &[u8]) -> usize {
        if !self.queue.is_empty() || Frame::SIZE + body.len() > JOINED {
            return 0;
        }
        let mut joined = [0; JOINED];
        frame.len = body.len() as u32;
        joined[..Frame::SIZE].copy_from_slice(bytemuck::bytes_of(&frame));
        joined[Frame::SIZE..][..body.len()].copy_from_slice(body);
        // After an error the next write fails too, and reports it.
        self.written = send(socket, &joined[..Frame::SIZE + body.len()], SendFlags::NOSIGNAL).unwrap_or(0);
        self.written
    }

    /// Makes one system call. Gives the bytes that it was offered, and those that it took.
    fn offer(&self, socket: &Socket) -> rustix::io::Result<(usize, usize)> {
        let mut parts = [[IoSlice::new(&[]); 2]; BATCH];
        for (parts, (frame, body)) in parts.iter_mut().zip(&self.queue) {
            *parts = [bytemuck::bytes_of(frame), body.bytes()].map(IoSlice::new);
        }
        let mut unsent = parts[..self.queue.len().min(BATCH)].as_flattened_mut();
        IoSlice::advance_slices(&mut unsent, self.written);
        let sent = sendmsg(socket, unsent, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?;
        Ok((unsent.iter().map(|part| part.len()).sum(), sent))
    }

    /// Writes until all has gone or the socket is full, and gives the number of bytes.
    pub fn write(&mut self, socket: &Socket, matching: &mut Matching) -> io::Result<usize> {
        let (mut total, mut is_full) = (0, false);
        loop {
            while let Some((frame, _)) = self.queue.front()
                && let Some(beyond) = self.written.checked_sub(Frame::SIZE + frame.len as usize)
            {
                self.written = beyond;
                if let Some((_, Body::Lent(ticket, span))) = self.queue.pop_front() {
                    matching.moved(ticket, span.len());
                }
            }
            if is_full || self.queue.is_empty() {
                return Ok(total);
            }
            let (offered, sent) = match self.offer(socket) {
                Err(Errno::AGAIN | Errno::INTR) => return Ok(total),
                outcome => outcome?,
            };
            matching.counters.writes += 1;
            (total, self.written, is_full) = (total + sent, self.written + sent, sent < offered);
        }
    }
}
