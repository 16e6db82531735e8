//! The connections to one process.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::Socket;

use super::writer::Writer;
use crate::transport::Counters;
use crate::transport::address::{Identity, RAILS};
use crate::transport::frame::{Body, CHUNK, Frame};
use crate::transport::matching::{Job, Matching};
use crate::transport::parser::Parser;

/// The least that is worth a connection of its own.
const STRIPE: usize = 32 << 10;
/// How many chunks a connection writes before the process reads again.
const TURN: usize = 4;

#[derive(Default)]
pub struct Connection {
    /// Its name at both ends, whose remainder by [`RAILS`] is its rail.
    pub slot: usize,
    pub socket: Option<Socket>,
    pub parser: Parser,
    pub writer: Writer,
    /// What the poller reports of it, if it has it at all.
    watched: Option<EventFlags>,
    /// Whether its socket has taken all that it will in this flush.
    is_full: bool,
    /// Whether the other host may not have all that was written.
    unconfirmed: bool,
}

pub struct Peer {
    /// The first is that of slot 0, and carries all but the chunks of long messages.
    pub connections: Vec<Connection>,
    /// Long messages, and how much of each has gone to a connection. They take turns, chunk by chunk.
    pub long: VecDeque<(Job, usize)>,
    /// Whether this process has called it.
    pub called: bool,
    /// Why no more is written to it. What it has sent is still read to the end.
    pub ending: Option<String>,
}

impl Default for Peer {
    fn default() -> Self {
        Self { connections: vec![Connection::default()], long: VecDeque::new(), called: false, ending: None }
    }
}

impl Peer {
    /// How many of its connections are open.
    pub fn open(&self) -> usize {
        self.connections.iter().filter(|connection| connection.socket.is_some()).count()
    }

    #[inline]
    pub fn is_open(&self, slot: usize) -> bool {
        self.connections.iter().any(|connection| connection.slot == slot && connection.socket.is_some())
    }

    /// The connection of `slot`, which has no socket if it is new.
    #[inline]
    pub fn connection(&mut self, slot: usize) -> &mut Connection {
        let found = self.connections.iter().position(|connection| connection.slot == slot);
        let index = found.unwrap_or_else(|| {
            self.connections.push(Connection { slot, ..Connection::default() });
            self.connections.len() - 1
        });
        &mut self.connections[index]
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.ending.is_none()
            && (!self.long.is_empty() || self.connections.iter().any(|it| !it.writer.is_empty()))
    }

    /// Stops writing. If the peer is alive, it sees that and closes its side too.
    pub fn end(&mut self, why: String) {
        self.ending.get_or_insert(why);
        for socket in self.connections.iter().filter_map(|connection| connection.socket.as_ref()) {
            let _ = socket.shutdown(Shutdown::Write);
        }
    }

    /// See [`Writer::write_ahead`].
    #[inline]
    pub fn write_ahead(&mut self, frame: Frame, body: &[u8], counters: &mut Counters) {
        let first = &mut self.connections[0];
        if let (Some(socket), None) = (&first.socket, &self.ending)
            && let bytes @ 1.. = first.writer.write_ahead(socket, frame, body)
        {
            counters.writes += 1;
            counters.carried(0, 0, bytes as u64);
            first.unconfirmed = true;
        }
    }

    /// Writes what the sockets will take. A connection gets a chunk when it has room, so faster ones get more.
    pub fn flush(&mut self, identity: Identity, poller: &OwnedFd, matching: &mut Matching) {
        let open = self.open();
        for _ in 0..TURN {
            if !self.has_output() {
                break;
            }
            let mut broken = None;
            for (index, connection) in self.connections.iter_mut().enumerate() {
                let Some(socket) = connection.socket.as_ref().filter(|_| !connection.is_full) else {
                    continue;
                };
                if connection.writer.is_empty()
                    && let Some((job, offset)) = self.long.pop_front()
                {
                    let chunk = job.span.part(offset, job.span.len().div_ceil(open).clamp(STRIPE, CHUNK));
                    let mut frame: Frame = job.frame;
                    frame.offset = offset as u64;
                    connection.writer.push(frame, Body::Lent(job.ticket, chunk));
                    if offset + chunk.len() < job.span.len() {
                        self.long.push_back((job, offset + chunk.len()));
                    }
                }
                match connection.writer.write(socket, matching) {
                    Ok(0) => {}
                    Ok(bytes) => {
                        matching.counters.carried(connection.slot % RAILS, index, bytes as u64);
                        connection.unconfirmed = true;
                    }
                    Err(error) => broken = Some(error),
                }
                connection.is_full = !connection.writer.is_empty();
            }
            if let Some(error) = broken {
                self.end(format!("has ended, or its connection broke: {error}"));
            }
        }
        for connection in &mut self.connections {
            connection.is_full = false;
            if connection.watched.is_some() {
                let writes = self.ending.is_none() && !(connection.writer.is_empty() && self.long.is_empty());
                let flags = if writes { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
                let _ = connection.watch(identity, poller, Some(flags));
            }
        }
    }
}

impl Connection {
    /// Has the poller report `wanted` of its socket, or takes that out of the poller.
    pub fn watch(&mut self, peer: Identity, poller: &OwnedFd, wanted: Option<EventFlags>) -> io::Result<()> {
        let Some(socket) = self.socket.as_ref().filter(|_| self.watched != wanted) else { return Ok(()) };
        let token = EventData::new_u64(peer + self.slot as u64);
        match (self.watched, wanted) {
            (_, None) => epoll::delete(poller, socket),
            (None, Some(flags)) => epoll::add(poller, socket, token, flags),
            (Some(_), Some(flags)) => epoll::modify(poller, socket, token, flags),
        }?;
        self.watched = wanted;
        Ok(())
    }

    /// Closing alone would leave the socket in the poller while a forked child has a copy.
    pub fn close(&mut self, poller: &OwnedFd) {
        if let (Some(socket), Some(_)) = (self.socket.take(), self.watched.take()) {
            let _ = epoll::delete(poller, &socket);
        }
    }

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
