//! The connections to one process.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::Socket;

use super::writer::Writer;
use crate::transport::address::{Identity, RAILS};
use crate::transport::frame::{Body, CHUNK, Frame};
use crate::transport::matching::{Job, Matching};
use crate::transport::parser::Parser;

/// The least that is worth a rail of its own.
const STRIPE: usize = 32 << 10;
/// How many chunks a rail writes before the process reads again.
const TURN: usize = 4;

#[derive(Default)]
pub struct Rail {
    pub socket: Option<Socket>,
    pub parser: Parser,
    pub writer: Writer,
    /// Whether the poller reports room to write.
    watched: bool,
    /// Whether the other host may not have all that was written.
    unconfirmed: bool,
}

#[derive(Default)]
pub struct Peer {
    /// The first carries all but the chunks of long messages.
    pub rails: [Rail; RAILS],
    /// Long messages, and how much of each has gone to a rail. They take turns, chunk by chunk.
    pub long: VecDeque<(Job, usize)>,
    /// Whether this process has called it.
    pub called: bool,
    /// Why no more is written to it. What it has sent is still read to the end.
    pub ending: Option<String>,
}

impl Peer {
    pub fn connections(&self) -> usize {
        self.rails.iter().filter(|rail| rail.socket.is_some()).count()
    }

    pub fn has_output(&self) -> bool {
        self.ending.is_none()
            && (!self.long.is_empty() || self.rails.iter().any(|rail| !rail.writer.is_empty()))
    }

    /// Stops writing. If the peer is alive, it sees that and closes its side too.
    pub fn end(&mut self, why: String) {
        self.ending.get_or_insert(why);
        for socket in self.rails.iter().filter_map(|rail| rail.socket.as_ref()) {
            let _ = socket.shutdown(Shutdown::Write);
        }
    }

    /// Writes what the sockets will take. A rail gets a chunk when it has room, so faster rails get more.
    pub fn flush(&mut self, identity: Identity, poller: &OwnedFd, matching: &mut Matching) {
        let connections = self.connections();
        let mut full = [false; RAILS];
        for _ in 0..TURN {
            if !self.has_output() {
                break;
            }
            let mut broken = None;
            for (index, rail) in self.rails.iter_mut().enumerate() {
                let Some(socket) = rail.socket.as_ref().filter(|_| !full[index]) else { continue };
                if rail.writer.is_empty()
                    && let Some((job, offset)) = self.long.pop_front()
                {
                    let chunk =
                        job.span.part(offset, job.span.len().div_ceil(connections).clamp(STRIPE, CHUNK));
                    let mut frame: Frame = job.frame;
                    frame.offset = offset as u64;
                    rail.writer.push(frame, Body::Lent(job.ticket, chunk));
                    if offset + chunk.len() < job.span.len() {
                        self.long.push_back((job, offset + chunk.len()));
                    }
                }
                match rail.writer.write(socket, matching) {
                    Ok(bytes) => {
                        matching.counters.rails[index] += bytes as u64;
                        rail.unconfirmed |= bytes > 0;
                    }
                    Err(error) => broken = Some(error),
                }
                full[index] = !rail.writer.is_empty();
            }
            if let Some(error) = broken {
                self.end(format!("has ended, or its connection broke: {error}"));
            }
        }
        for (index, rail) in self.rails.iter_mut().enumerate() {
            let wanted = self.ending.is_none() && !(rail.writer.is_empty() && self.long.is_empty());
            if let Some(socket) = rail.socket.as_ref().filter(|_| rail.watched != wanted) {
                let flags = if wanted { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
                if epoll::modify(poller, socket, EventData::new_u64(identity + index as u64), flags).is_ok() {
                    rail.watched = wanted;
                }
            }
        }
    }
}

impl Rail {
    /// Whether the other host has all that was written, so that this process's end cannot lose any.
    pub fn is_delivered(&mut self) -> bool {
        if let Some(socket) = self.socket.as_ref().filter(|_| self.unconfirmed) {
            let mut queued: libc::c_int = 0;
            // SAFETY: on a socket, this request stores one int: the bytes that are not yet acknowledged.
            unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
            self.unconfirmed = queued > 0;
        }
        self.socket.is_none() || !self.unconfirmed
    }

    /// Whether the other host has ignored our data for `timeout`, during which keepalive is off.
    /// `TCP_USER_TIMEOUT` would also condemn a stopped process, whose host answers that it has no room.
    pub fn is_ignored(&mut self, timeout: Duration) -> bool {
        let (false, Some(socket)) = (self.is_delivered(), &self.socket) else { return false };
        let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: the record is valid as zeroes, and the kernel fills at most `len` bytes of it.
        let info = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut len,
            );
            info
        };
        (info.tcpi_retransmits > 1 || info.tcpi_probes > 1)
            && u128::from(info.tcpi_last_ack_recv) >= timeout.as_millis()
    }
}
