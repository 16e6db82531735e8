//! Turns the socket of a server into its address.

use std::io::{self, Read};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytemuck::Zeroable;

use super::handshake::Challenge;
use crate::transport::{Address, Transport};

/// Who says that it listens at `socket`, and over what. It sends nothing, and the first message to the address
/// puts the claim to the proof.
pub fn discover(socket: SocketAddr, patience: Duration) -> io::Result<(Address, Transport)> {
    let (mut stream, mut challenge) = (TcpStream::connect_timeout(&socket, patience)?, Challenge::zeroed());
    stream.set_read_timeout(Some(patience))?;
    let heard = stream.read_exact(bytemuck::bytes_of_mut(&mut challenge));
    let address = Address::new(challenge.listener, &[socket]);
    if heard.is_err() || !challenge.is_ours() || !address.is_callable() {
        return Err(io::Error::other("what listens there does not greet as tiercoll does"));
    }
    Ok((address, if challenge.rdma == 0 { Transport::Tcp } else { Transport::Verbs }))
}
