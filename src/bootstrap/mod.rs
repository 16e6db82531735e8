//! Jobs without a host, whose processes find each other through a [`Launch`].
//!
//! A launcher's store or the caller's allgather passes the ranks' addresses. With only a [`UniqueId`], each rank
//! checks in at the id's desk with one message, and the list of all goes down a binary tree. Later exchanges
//! take a logarithmic number of rounds. No rank connects to all others.

mod desk;
mod id;
mod launch;
mod launcher;
mod pmi;
mod pmix;
mod store;

use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use desk::{Entry, Receipt, TURNED_AWAY};
pub use id::UniqueId;
pub use launch::Launch;

use crate::transport::{Address, Channel, Failure, Network, Secret, Ticket, relays};
use crate::{Bootstrap, Context, Error, Reason, Result, Settings, Signature, Span, Team};

/// The most ranks in a job.
const LARGEST: usize = 1 << 24;
/// The tags of talk with the desk, and among the ranks.
const DESK: u64 = 0;
const RANKS: u64 = 1;
/// The longest sleep of a wait, should another thread take the event that would have woken it.
const NAP: Duration = Duration::from_millis(1);
/// How long after the desk has closed its list may take to arrive.
const DELIVERY: Duration = Duration::from_secs(20);
/// How many missing ranks an error names.
const NAMED: usize = 8;

type Moved<T = ()> = std::result::Result<T, Failure>;

/// Waits for a transfer. Start-up sleeps rather than spins, since ranks may come minutes apart.
fn finish(network: &Network, ticket: Ticket) -> Moved<usize> {
    loop {
        match network.test(ticket) {
            Poll::Ready(outcome) => return outcome.map(|carried| carried.len),
            Poll::Pending => network.pause(NAP),
        }
    }
}

fn send(network: &Network, peer: &Address, tag: u64, from: &[u8]) -> Moved {
    let from = Span::new(from.as_ptr() as usize, from.len());
    // SAFETY: the transfer has ended on return.
    finish(network, unsafe { network.send(peer, tag, Signature::default(), from) }?).map(drop)
}

fn receive(network: &Network, peer: &Address, tag: u64, to: &mut [u8]) -> Moved<usize> {
    // SAFETY: the transfer has ended on return.
    finish(network, unsafe { network.receive(peer, tag, Span::new(to.as_mut_ptr() as usize, to.len())) }?)
}

fn check_seat(rank: usize, ranks: usize) -> Result {
    if rank >= ranks || ranks > LARGEST {
        return Err(Error::Invalid(format!(
            "there is no rank {rank} of {ranks}: a job has up to {LARGEST} ranks, numbered from 0"
        )));
    }
    Ok(())
}

/// A rank's end of the job that has `secret`.
fn listen(settings: &Settings, secret: Secret) -> Result<Arc<Network>> {
    let network = Network::tcp(settings, secret)
        .map_err(|error| Error::Failed(format!("cannot listen for the other ranks: {error}")))?;
    network.open(DESK, Vec::new());
    network.open(RANKS, Vec::new());
    Ok(Arc::new(network))
}

/// Makes `network` that of `context`.
fn adopt(context: &Context, network: &Arc<Network>) -> Result {
    if context.networks().next().is_some() {
        return Err(Error::Failed("this context is in another job".into()));
    }
    context.networks.adopt(network.clone());
    Ok(())
}

/// One rank of a job whose ranks have met. Teams of the whole job are made from it, one at a time.
pub struct Job {
    network: Arc<Network>,
    rank: usize,
    addresses: Vec<Address>,
    failure: Mutex<Option<String>>,
}

impl Job {
    /// Joins the job of `id` as `rank` of `ranks`, and waits for the others. `context` must be new.
    pub fn join(context: &Context, id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        check_seat(rank, ranks)?;
        let network = listen(&context.settings, id.0.secret)?;
        adopt(context, &network)?;

        let entry = Entry { address: network.address(), rank: rank as u32, ranks: ranks as u32 };
        let (place, list) = check_in(&network, &id.0, entry).map_err(Error::Failed)?;
        let mut addresses = vec![Address::zeroed(); ranks];
        list.iter().for_each(|entry| addresses[entry.rank as usize] = entry.address);
        let job = Self::new(network, rank, addresses);
        for child in list.iter().skip(2 * place + 1).take(2) {
            send(&job.network, &child.address, DESK, bytemuck::cast_slice(&list))
                .map_err(|failure| Error::Failed(job.fail(failure)))?;
        }
        if list.len() < ranks {
            let absent = (0..ranks).filter(|&rank| !job.addresses[rank].is_callable());
            let named: Vec<String> = absent.take(NAMED).map(|rank| rank.to_string()).collect();
            return Err(Error::Failed(format!(
                "{} of {ranks} ranks did not join within TIERCOLL_JOIN_TIMEOUT: rank {}{}",
                ranks - list.len(),
                named.join(", "),
                if ranks - list.len() > NAMED { ", ..." } else { "" }
            )));
        }
        Ok(job)
    }

    fn new(network: Arc<Network>, rank: usize, addresses: Vec<Address>) -> Self {
        network.open(RANKS, relays(&addresses, rank));
        Self { network, rank, addresses, failure: Mutex::default() }
    }

    /// Makes a team of the whole job. Collective.
    pub fn team(&self, context: &Arc<Context>) -> Result<Team> {
        Team::join(context, self).map_err(|reason| self.explain(reason))
    }

    fn explain(&self, reason: Reason) -> Error {
        Error::Failed(self.failure().unwrap_or(reason.into()))
    }

    /// What went wrong in an exchange, in more words than a [`Reason`] has.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().unwrap().clone()
    }

    fn fail(&self, failure: Failure) -> String {
        let why = failure.among(&self.addresses, |rank| rank);
        self.network.abandon(RANKS, &why);
        self.failure.lock().unwrap().insert(why).clone()
    }

    /// Bruck's allgather. `all` starts with this rank's block, and ends with all from this rank's on.
    fn circulate(&self, all: &mut [u8], block: usize) -> Moved {
        let (rank, ranks) = (self.rank, self.addresses.len());
        let mut known = 1;
        while known < ranks {
            let len = known.min(ranks - known) * block;
            let (have, rest) = all.split_at_mut(known * block);
            let (source, to) =
                (&self.addresses[(rank + known) % ranks], Span::new(rest.as_mut_ptr() as usize, len));
            // SAFETY: the receive is finished here, or else abandoned by the caller before `all` is used.
            let ticket = unsafe { self.network.receive(source, RANKS, to) }?;
            send(&self.network, &self.addresses[(rank + ranks - known) % ranks], RANKS, &have[..len])?;
            finish(&self.network, ticket)?;
            known *= 2;
        }
        Ok(())
    }
}

/// Gives this rank's place in the list of all who came, and the list.
fn check_in(
    network: &Network,
    desk: &Address,
    entry: Entry,
) -> std::result::Result<(usize, Vec<Entry>), String> {
    let explain = |who: &str, failure: Failure| match failure {
        Failure::Lost { why, .. } => format!("{who} {why}"),
        Failure::Abandoned(why) => why,
    };
    let maker = |failure| explain("the maker of the unique id, which serves one job,", failure);
    let (Entry { rank, ranks, .. }, mut receipt) = (entry, Receipt::zeroed());
    send(network, desk, DESK, bytemuck::bytes_of(&entry)).map_err(maker)?;
    receive(network, desk, DESK, bytemuck::bytes_of_mut(&mut receipt)).map_err(maker)?;
    if receipt.ranks != ranks {
        return Err(format!(
            "rank {rank} says that there are {ranks} ranks, but the first said {}",
            receipt.ranks
        ));
    } else if receipt.place == TURNED_AWAY {
        return Err(format!("another process has joined as rank {rank}"));
    }

    let mut list = vec![Entry::zeroed(); ranks as usize];
    let len = if receipt.place == 0 {
        receive(network, desk, DESK, bytemuck::cast_slice_mut(&mut list)).map_err(maker)?
    } else {
        network.disconnect(desk.identity());
        let parent = await_parent(network, Duration::from_millis(receipt.milliseconds) + DELIVERY);
        let received =
            parent.and_then(|parent| receive(network, &parent, DESK, bytemuck::cast_slice_mut(&mut list)));
        received.map_err(|failure| explain("a rank", failure))?
    };
    network.disconnect(desk.identity());
    list.truncate(len / size_of::<Entry>());
    list.retain(|other| other.rank < ranks);
    Ok((receipt.place as usize, list))
}

/// The rank that has the list for this one.
fn await_parent(network: &Network, patience: Duration) -> Moved<Address> {
    let start = Instant::now();
    while start.elapsed() < patience {
        if let Some((parent, _)) = network.probe(DESK)? {
            return Ok(parent);
        }
        network.probe(RANKS)?;
        network.pause(10 * NAP);
    }
    Err(Failure::Abandoned(
        "the list of ranks never came: a rank, or the maker of the unique id, has ended".into(),
    ))
}

impl Bootstrap for Job {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.addresses.len()
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> std::result::Result<(), Reason> {
        assert_eq!(all.len(), mine.len() * self.ranks(), "a block for each rank");
        all[..mine.len()].copy_from_slice(mine);
        if let Err(failure) = self.circulate(all, mine.len()) {
            self.fail(failure);
            return Err("a rank is out of reach");
        }
        all.rotate_right(self.rank * mine.len());
        Ok(())
    }

    fn channel(&self) -> std::result::Result<Box<dyn Channel>, Reason> {
        Err("no transport works between all the ranks")
    }
}
