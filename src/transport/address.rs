//! How a process is named, found and trusted.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};

/// The most rails between two processes.
pub const RAILS: usize = 4;

/// What a caller must prove that it knows.
pub type Secret = [u8; 16];

/// The random name of a [`Network`](super::Network). It is a multiple of [`RAILS`], and never 0.
pub type Identity = u64;

pub(super) fn is_identity(number: u64) -> bool {
    number != 0 && number.is_multiple_of(RAILS as u64)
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
    pub const COMPACT: usize = Self::SHORT + (RAILS - 1) * size_of::<u16>();

    /// An address whose rails share one interface, in fewer bytes.
    pub fn compact(&self) -> [u8; Self::COMPACT] {
        let ports = self.listeners[1..].iter().flat_map(|listener| listener.port.to_ne_bytes());
        let mut bytes = bytemuck::bytes_of(self)[..Self::SHORT].iter().copied().chain(ports);
        std::array::from_fn(|_| bytes.next().unwrap_or(0))
    }

    /// The address that [`compact`](Self::compact) gave these bytes for.
    pub fn from_compact(bytes: &[u8; Self::COMPACT]) -> Self {
        let (mut address, (first, ports)) = (Self::zeroed(), bytes.split_at(Self::SHORT));
        bytemuck::bytes_of_mut(&mut address)[..Self::SHORT].copy_from_slice(first);
        for (rail, port) in (1..).zip(ports.chunks(2)) {
            address.listeners[rail] =
                Listener { port: bytemuck::pod_read_unaligned(port), ..address.listeners[0] };
        }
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
