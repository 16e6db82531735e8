//! Where ranks check in: a thread in the process that made the unique id.
//!
//! It answers each rank with one message and keeps only the first one's connection. That rank gets the list of
//! all who came, when it is complete or the time is up.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use super::{DESK, LARGEST, NAP, receive, send};
use crate::transport::{Address, Failure, Network};

/// What a rank says of itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub address: Address,
    pub rank: u32,
    pub ranks: u32,
}

/// The desk's answer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Receipt {
    /// The rank's place in the list, or [`TURNED_AWAY`].
    pub place: u32,
    /// The job's size, as the first rank gave it.
    pub ranks: u32,
    /// How long the others still have.
    pub milliseconds: u64,
}

pub const TURNED_AWAY: u32 = u32::MAX;

/// Serves `jobs` jobs in turn. The ranks of each have `timeout`, if it is not 0, from when the first comes.
pub fn open(network: Network, timeout: Duration, jobs: usize) -> io::Result<()> {
    let timeout = if timeout.is_zero() { Duration::from_secs(u32::MAX.into()) } else { timeout };
    network.open(DESK, Vec::new());
    let serve = move || {
        for _ in 0..jobs {
            match serve(&network, timeout) {
                Ok(()) => {}
                Err(failure @ Failure::Lost { .. }) => {
                    tracing::info!(%failure, "the job's first rank left before the others had come");
                }
                Err(Failure::Abandoned(_)) => break,
            }
            network.forget_lost(|_| false);
        }
    };
    std::thread::Builder::new().name("tiercoll-desk".into()).spawn(serve).map(drop)
}

fn serve(network: &Network, timeout: Duration) -> Result<(), Failure> {
    let (mut list, mut present, mut opened) = (Vec::<Entry>::new(), HashSet::new(), None::<Instant>);
    let left =
        |opened: Option<Instant>| timeout.saturating_sub(opened.map_or(Duration::ZERO, |it| it.elapsed()));
    while list.first().is_none_or(|first| list.len() < first.ranks as usize) && !left(opened).is_zero() {
        let Some((caller, len)) = network.probe(DESK)? else {
            network.pause(if list.is_empty() { 100 * NAP } else { 10 * NAP });
            continue;
        };
        let mut entry = Entry::zeroed();
        let heard = receive(network, &caller, DESK, bytemuck::bytes_of_mut(&mut entry));
        if heard.is_err()
            || len != size_of::<Entry>()
            || entry.rank >= entry.ranks
            || entry.ranks as usize > LARGEST
        {
            network.disconnect(caller.identity());
            continue;
        }
        let ranks = list.first().unwrap_or(&entry).ranks;
        let mut receipt =
            Receipt { place: TURNED_AWAY, ranks, milliseconds: left(opened).as_millis() as u64 };
        if entry.ranks == ranks && present.insert(entry.rank) {
            receipt.place = list.len() as u32;
            opened.get_or_insert_with(Instant::now);
            list.push(entry);
        }
        // A rank that has died since is found out by its neighbours.
        let _ = send(network, &caller, DESK, bytemuck::bytes_of(&receipt));
    }
    list.first().map_or(Ok(()), |first| send(network, &first.address, DESK, bytemuck::cast_slice(&list)))
}
