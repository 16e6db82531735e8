//! What a process asks of a node outside any group. Each [`Request`] gets one [`Reply`], in order. Both are JSON.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Ledger, MOST_CHILDREN, Place, Refusal};

/// Changes with any message of the trees.
pub const VERSION: u32 = 1;

/// The longest request.
pub const LONGEST: usize = 128 << 10;

/// A process on the nodes' network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// Its random name.
    pub identity: u64,
    /// Where a node listens. Hosts are never called.
    pub socket: Option<SocketAddr>,
}

/// A node's part in a new group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// Whose quota it counts against.
    pub job: u64,
    /// The random tag of its messages, which only its members know.
    pub tag: u64,
    /// The node, as the job knows it.
    pub own: Contact,
    /// See [`Place::children`].
    pub children: Vec<Contact>,
    /// See [`Place::parent`].
    pub parent: Option<Contact>,
}

impl Group {
    /// The children, and then the parent.
    pub fn peers(&self) -> impl Iterator<Item = Contact> {
        self.children.iter().copied().chain(self.parent)
    }

    /// The node's place, with peers numbered as [`peers`](Self::peers) gives them.
    pub fn place(&self) -> Place {
        Place {
            children: (0..self.children.len()).collect(),
            parent: self.parent.map(|_| self.children.len()),
        }
    }

    fn is_sound(&self) -> bool {
        let mut seen = BTreeSet::new();
        (1..=MOST_CHILDREN).contains(&self.children.len())
            && self.peers().all(|peer| seen.insert(peer.identity))
    }
}

/// A question to a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Makes a connection, and checks the [`VERSION`].
    Hello(u32),
    /// Opens a group. Those of its children that are hosts have said hello.
    Open(Group),
    /// Asks for the [`Usage`].
    Usage,
}

impl Request {
    /// Reads bytes that may be anything.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let sound = |request: &Self| match request {
            Self::Hello(version) => *version == VERSION,
            Self::Open(group) => group.is_sound(),
            Self::Usage => true,
        };
        serde_json::from_slice(bytes).ok().filter(sound).ok_or(Refusal::Request)
    }
}

/// A node's statistics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// What jobs hold and have done.
    pub ledger: Ledger,
    /// The groups that ended with an error.
    pub failed: u64,
    /// The connections that are open.
    pub connections: u64,
    /// The bytes of messages that wait for room in their group.
    pub held: u64,
    /// The callers sent away for want of the key.
    pub strangers: u64,
    /// The peers dropped for a malformed frame or request.
    pub malformed: u64,
}

/// A node's answer, which has the usage if that was asked for.
pub type Reply = Result<Option<Usage>, Refusal>;

/// A request or a reply as it travels.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("messages are plain data")
}

/// Reads a reply. One that cannot be read is a refusal.
pub fn reply(bytes: &[u8]) -> Reply {
    serde_json::from_slice(bytes).unwrap_or(Err(Refusal::Request))
}
