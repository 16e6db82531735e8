//! Allocating, in two exchanges on the team: each rank makes its file, and then maps its neighbours'.
//!
//! Both carry each rank's outcome, so a failure anywhere is one error everywhere, and the team goes on working.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::mapping::{self, Mapping};
use super::region::Region;
use super::{Allocation, Kind};
use crate::transport::random;
use crate::{Error, Result, Team};

/// What a rank asks for, and where its neighbours find its file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    bytes: u64,
    /// Rank 0's is the allocation's.
    id: u64,
    file: u64,
    descriptor: i32,
    kind: u16,
    failure: Code,
}

/// The system's number for an error, or 0 for none.
type Code = u16;

fn code<T>(outcome: &io::Result<T>) -> Code {
    outcome.as_ref().err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO) as Code)
}

/// The error of the lowest rank that has one.
fn first_failure(bytes: usize, codes: impl Iterator<Item = Code>) -> Result {
    let Some((rank, code)) = codes.enumerate().find(|&(_, code)| code != 0) else { return Ok(()) };
    let cause = match code.into() {
        libc::ENOMEM => "is out of memory, of addresses (ulimit -v) or of mappings (vm.max_map_count)".into(),
        libc::EMFILE => "has no file descriptor left (ulimit -n)".into(),
        libc::EFBIG => "has a lower limit on a file's size (ulimit -f)".into(),
        other => format!("failed: {}", io::Error::from_raw_os_error(other)),
    };
    Err(Error::Failed(format!("cannot allocate {bytes} bytes of symmetric memory: rank {rank} {cause}")))
}

/// Checks that all ranks ask for the same.
fn compare(cards: &[Card]) -> Result {
    let differs = |card: &Card| (card.bytes, card.kind) != (cards[0].bytes, cards[0].kind);
    let Some(rank) = cards.iter().position(differs) else { return Ok(()) };
    let [first, other] = [cards[0], cards[rank]].map(|card| {
        let kind = ["a buffer", "a window", "signals"].get(usize::from(card.kind)).unwrap_or(&"memory");
        format!("{kind} of {} bytes", card.bytes)
    });
    Err(Error::Failed(format!(
        "the ranks' symmetric allocations differ: rank 0 asks for {first}, but rank {rank} for {other}"
    )))
}

impl Team {
    /// Gives every rank `bytes` of symmetric memory, or the same error. Collective and blocking.
    ///
    /// # Safety
    /// No other thread is in [`run`](Self::run), [`start`](Self::start) or `allocate` on this team.
    pub unsafe fn allocate(&self, bytes: usize, kind: Kind) -> Result<Allocation> {
        let file =
            mapping::create(bytes, self.neighbours().len()).and_then(|it| Ok((mapping::identify(&it)?, it)));
        let (identity, descriptor) =
            file.as_ref().map_or((0, -1), |(identity, file)| (*identity, file.as_raw_fd()));
        let cards = self.tell_all(Card {
            bytes: bytes as u64,
            id: random::<u64>() | 1,
            file: identity,
            descriptor,
            kind: kind as u16,
            failure: code(&file),
        })?;
        compare(&cards)?;
        first_failure(bytes, cards.iter().map(|card| card.failure))?;
        let (_, file) = file.expect("this rank's card told of its failure");

        // A rank that has ended the second exchange may put at once, so all is ready before it.
        let allocation = self.map(&file, &cards, kind).map(|region| self.adopt(region));
        first_failure(bytes, self.tell_all(code(&allocation))?.into_iter())?;
        Ok(allocation.expect("this rank told of its failure"))
    }

    /// The ranks on this node.
    fn neighbours(&self) -> &[u32] {
        let placement = &self.state().roster.placement;
        placement.ranks_on(placement.node_of(self.rank()))
    }

    fn map(&self, file: &OwnedFd, cards: &[Card], kind: Kind) -> io::Result<Region> {
        let (roster, bytes) = (&self.state().roster, cards[0].bytes as usize);
        let part = |(member, &rank): (usize, &u32)| match cards[rank as usize] {
            _ if rank as usize == self.rank() => Mapping::own(file, bytes),
            card => Mapping::attach(roster.peers[member].process(), card.descriptor, card.file, bytes),
        };
        Ok(Region {
            id: cards[0].id,
            kind,
            registration: None,
            parts: self.neighbours().iter().enumerate().map(part).collect::<io::Result<_>>()?,
            peers: roster.peers.clone(),
            me: roster.placement.member_of(self.rank()),
        })
    }

    /// Makes `region` known to the adapters, to collectives and to other nodes.
    fn adopt(&self, mut region: Region) -> Allocation {
        let (roster, context) = (&self.state().roster, self.context());
        if let Some(route) = &roster.route {
            // SAFETY: the region ends the registration before the mapping, and outlasts the transfers in it.
            match unsafe { route.network.register(region.span(), None) } {
                Ok(registration) => region.registration = Some(registration),
                Err(_) => {
                    context.report.fell_back("rdma", "symmetric memory could not stay registered (ulimit -l)")
                }
            }
        }
        let endpoint = roster.route.as_ref().filter(|_| region.kind != Kind::Buffer).map(|route| {
            let endpoint = context.symmetric.endpoint(&route.network);
            endpoint.befriend(roster, &route.addresses);
            endpoint
        });
        let region = Arc::new(region);
        context.symmetric.add(&region);
        Allocation { context: context.clone(), roster: roster.clone(), region, endpoint }
    }
}
