//! How many sockets join two processes, and their options.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::Settings;
use crate::transport::network::peer_timeout;

#[derive(Clone, Copy)]
pub struct Tuning {
    /// The sockets on each rail.
    pub connections: usize,
    /// How long a peer's host may be silent.
    pub timeout: Duration,
    /// The buffers' sizes, or 0 for the kernel's.
    pub send_buffer: usize,
    pub receive_buffer: usize,
}

impl Tuning {
    pub fn of(settings: &Settings) -> Self {
        // The kernel takes an `int`, and then lowers it to its own limit.
        let size = |bytes: usize| bytes.min(i32::MAX as usize);
        Self {
            connections: settings.connections.0.max(1).into(),
            timeout: peer_timeout(settings),
            send_buffer: size(settings.tcp_send_buffer),
            receive_buffer: size(settings.tcp_receive_buffer),
        }
    }

    /// A socket to listen or to call with. The buffers are sized now, since TCP's handshake fixes the window's scale.
    pub fn socket(&self, address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        if self.send_buffer > 0 {
            socket.set_send_buffer_size(self.send_buffer)?;
        }
        if self.receive_buffer > 0 {
            socket.set_recv_buffer_size(self.receive_buffer)?;
        }
        Ok(socket)
    }

    /// Has a connection send at once, and the kernel notice in time if it is idle and its other host is gone.
    pub fn apply(&self, socket: &Socket) -> io::Result<()> {
        let part = |parts: u32| (self.timeout / parts).max(Duration::from_secs(1));
        socket.set_tcp_nodelay(true)?;
        socket
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(part(2)).with_interval(part(8)).with_retries(4))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::tests::settings;

    #[test]
    fn buffers_get_the_sizes_that_are_asked_for() {
        let tuning = Tuning::of(&settings("tcp_send_buffer=20k tcp_receive_buffer=30k"));
        let socket = tuning.socket(([127, 0, 0, 1], 0).into()).unwrap();
        // The kernel doubles them, for its own records.
        assert_eq!(
            [socket.send_buffer_size(), socket.recv_buffer_size()].map(Result::unwrap),
            [40 << 10, 60 << 10]
        );
    }
}
