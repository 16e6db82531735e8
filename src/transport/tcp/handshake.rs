//! Two processes prove to each other that they know the listener's secret, which neither sends.
//!
//! ```text
//! listener:  Challenge                    a fresh number, and who listens
//! caller:    Claim, and its proof         who calls whom for which slot, and another fresh number
//! listener:  Verdict, and its proof       only to a caller whose proof is right
//! ```
//!
//! A proof is the HMAC-SHA-256 of all that was said before it. Every part has a fixed size.

use std::io::{self, Read};

use bytemuck::{Pod, Zeroable, bytes_of};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use socket2::Socket;

use crate::transport::address::{Identity, Secret, random};

/// Changes with the protocol, and reads differently in the other byte order.
const MAGIC: u64 = u64::from_le_bytes(*b"tiercol1");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Challenge {
    magic: u64,
    nonce: [u8; 16],
    pub listener: Identity,
    /// 1 if its messages go over RDMA.
    pub rdma: u64,
}

impl Challenge {
    pub fn fresh(listener: Identity, rdma: bool) -> Self {
        Self { magic: MAGIC, nonce: random(), listener, rdma: rdma.into() }
    }

    pub fn is_ours(&self) -> bool {
        self.magic == MAGIC
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Claim {
    pub caller: Identity,
    pub listener: Identity,
    pub slot: u64,
    pub nonce: [u8; 16],
}

/// The connection is taken.
pub const ADMITTED: u8 = 1;
/// The listener has a connection of its own under way, which comes first.
pub const CROSSED: u8 = 2;
/// The listener has given the caller up.
pub const DISOWNED: u8 = 3;

pub type Proof = [u8; 32];

/// What has been said, under the secret.
#[derive(Clone)]
pub struct Transcript(Hmac<Sha256>);

impl Transcript {
    pub fn new(secret: &Secret, challenge: &Challenge) -> Self {
        Self(Hmac::new_from_slice(secret).expect("any key will do").chain_update(bytes_of(challenge)))
    }

    /// Sends `part` and its proof.
    pub fn say(&mut self, socket: &Socket, part: &impl Pod) -> io::Result<()> {
        self.0.update(bytes_of(part));
        send(socket, &[bytes_of(part), &self.0.clone().finalize().into_bytes()].concat())
    }

    /// The part that `heard` holds, if the proof behind it is right.
    pub fn check<T: Pod>(&mut self, heard: &[u8]) -> Option<T> {
        let (part, proof) = heard.split_at(size_of::<T>());
        self.0.update(part);
        self.0.clone().verify_slice(proof).ok().map(|()| bytemuck::pod_read_unaligned(part))
    }
}

/// Sends a few bytes, for which a new connection always has room.
pub fn send(socket: &Socket, bytes: &[u8]) -> io::Result<()> {
    let sent = socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)?;
    if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// Reads until `heard` has `len` bytes, and never beyond. `WouldBlock` means that more is to come.
pub fn hear(socket: &Socket, heard: &mut Vec<u8>, len: usize) -> io::Result<Vec<u8>> {
    socket.take((len - heard.len()) as u64).read_to_end(heard)?;
    if heard.len() == len { Ok(std::mem::take(heard)) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
