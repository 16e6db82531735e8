//! How a process is named, found and trusted.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};

/// The most rails between two processes.
pub const RAILS: usize = 4;

/// The most connections between two processes, on all rails.
pub(super) const SLOTS: usize = RAILS * 128;

/// What a caller must prove that it knows.
pub type Secret = [u8; 16];

/// The random name of a [`Network`](super::Network). It is never 0, and its low bits are left for a connection's number.
pub type Identity = u64;

pub(super) fn is_identity(number: u64) -> bool {
    number != 0 && number.is_multiple_of(SLOTS as u64)
}

/// Bytes that nobody can guess.
pub(crate) fn random<T: Pod>() -> T {
    let mut value = T::zeroed();
    getrandom::fill(bytemuck::bytes_of_mut(&mut value)).expect("the system has no random numbers");
    value
}

/// A listening socket. Port 0 stands for none.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Listener {
    ip: [u8; 16],
    port: u16,
}

/// Where a [`Network`](super::Network) listens, as plain bytes that can be passed around.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub(crate) identity: Identity,
    /// Zeroes if the caller is to use its own.
    pub(crate) secret: Secret,
    listeners: [Listener; RAILS],
}

impl Address {
    /// How many of an address's first bytes are enough to reach its first rail.
    pub(crate) const SHORT: usize = size_of::<Self>() - (RAILS - 1) * size_of::<Listener>();

    pub(crate) fn new(identity: Identity, sockets: &[SocketAddr]) -> Self {
        let mut address = Self { identity, ..Self::zeroed() };
        for (listener, socket) in address.listeners.iter_mut().zip(sockets) {
            let ip = match socket.ip() {
                IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                IpAddr::V6(ip) => ip,
            };
            *listener = Listener { ip: ip.octets(), port: socket.port() };
        }
        address
    }

    /// The bytes of a [`compact`](Self::compact) address.
    pub const COMPACT: usize = Self::SHORT;

    /// The address of the first rail alone, in fewer bytes.
    pub fn compact(&self) -> [u8; Self::COMPACT] {
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(self)[..Self::COMPACT])
    }

    /// The address that [`compact`](Self::compact) gave these bytes for.
    pub fn from_compact(bytes: &[u8; Self::COMPACT]) -> Self {
        let mut address = Self::zeroed();
        bytemuck::bytes_of_mut(&mut address)[..Self::COMPACT].copy_from_slice(bytes);
        address
    }

    /// Whose address it is.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Whether it names a listener.
    pub(crate) fn is_callable(&self) -> bool {
        is_identity(self.identity) && self.listeners[0].port != 0
    }

    /// The socket of each rail.
    pub fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        let listeners = self.listeners.into_iter().take_while(|listener| listener.port != 0);
        listeners.map(|Listener { ip, port }| SocketAddr::new(Ipv6Addr::from(ip).to_canonical(), port))
    }
}

impl fmt::Debug for Address {
    /// Leaves the secret out.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.sockets()).finish()
    }
}
