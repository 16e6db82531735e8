//! How a process learns its rank and meets the others, whatever started it.

use std::fmt::Display;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::launcher::{Launcher, variable};
use super::store::Store;
use super::{Job, RANKS, UniqueId, adopt, check_seat, listen};
use crate::transport::{Address, Channel, Secret, random};
use crate::{Bootstrap, Context, Error, Reason, Result, Settings, Team};

enum Meeting {
    /// A job of one needs no network.
    Alone,
    /// The ranks have yet to check in.
    Desk(UniqueId),
    /// The ranks know each other's addresses.
    Done(Job),
}

/// A process's place in its job. Make a [`Context`] with this rank in its settings, then [`join`](Self::join).
pub struct Launch {
    /// This process's rank.
    pub rank: usize,
    /// The number of ranks.
    pub ranks: usize,
    /// How the ranks meet, for the log.
    bootstrap: &'static str,
    meeting: Meeting,
}

impl Launch {
    /// Finds the job from the environment: a unique id, PMIx, PMI-2, or else a job of one. Collective.
    ///
    /// A process may call it again for a further job of the same ranks, if all do so in the same order.
    pub fn from_environment(settings: &Settings) -> Result<Self> {
        let launcher = Launcher::find(variable);
        let (rank, ranks) = match (settings.ranks, launcher) {
            (None, Some(launcher)) => launcher.seat(variable),
            _ => (settings.rank, settings.ranks),
        };
        if ranks == Some(1) {
            return Ok(Self::alone());
        }
        if let Some(id) = &settings.unique_id {
            let (rank, ranks) = rank.zip(ranks).ok_or_else(|| {
                Error::Failed("TIERCOLL_UNIQUE_ID needs TIERCOLL_RANK and TIERCOLL_RANKS beside it".into())
            })?;
            return Self::from_id(id, rank, ranks);
        }
        match (ranks, launcher) {
            (None, None) => Ok(Self::alone()),
            (Some(ranks), None) => Err(Error::Failed(format!(
                "TIERCOLL_RANKS is {ranks}, but TIERCOLL_UNIQUE_ID is not set: see `tiercoll with-id --help`"
            ))),
            (_, Some(launcher)) => {
                let protocol = launcher.protocol().map_err(Error::Failed)?;
                let store = Store::open(protocol, settings).map_err(Error::Failed)?;
                Self::from_store(settings, store, protocol.name())
            }
        }
    }

    /// The job of `id`, as `rank` of `ranks`.
    pub fn from_id(id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        check_seat(rank, ranks)?;
        Ok(Self { rank, ranks, bootstrap: "unique id", meeting: Meeting::Desk(*id) })
    }

    /// Meets the other ranks through the caller's `allgather`, such as an MPI communicator's. Collective.
    ///
    /// `allgather(mine, all)` fills `all` with every rank's equally long `mine`, in rank order. It is called
    /// twice before this returns, and carries the job's secret.
    pub fn from_allgather<E: Display>(
        settings: &Settings,
        rank: usize,
        ranks: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
    ) -> Result<Self> {
        check_seat(rank, ranks)?;
        if ranks == 1 {
            return Ok(Self::alone());
        }
        let cards = gather(&mut allgather, Card::new(rank, ranks, random::<Secret>()), ranks)?;
        if let Some(other) = (0..ranks).find(|&it| cards[it].seat != [it as u32, ranks as u32]) {
            let [rank, of] = cards[other].seat;
            return Err(Error::Failed(format!(
                "block {other} of {ranks} from the caller's allgather is that of rank {rank} of {of}"
            )));
        }
        // A rank that cannot listen still takes part, so that no other waits for it.
        let network = listen(settings, cards[0].secret);
        let mine = network.as_ref().map_or(Address::zeroed(), |network| network.address());
        let addresses = gather(&mut allgather, mine, ranks)?;
        let network = network?;
        if let Some(other) = addresses.iter().position(|address| !address.is_callable()) {
            return Err(Error::Failed(deaf(other)));
        }
        let meeting = Meeting::Done(Job::new(network, rank, addresses));
        Ok(Self { rank, ranks, bootstrap: "allgather", meeting })
    }

    /// Asks the launcher for rank 0's secret and for two partners in each round of the job's own allgather,
    /// which then spreads the other addresses.
    fn from_store(settings: &Settings, store: Store, bootstrap: &'static str) -> Result<Self> {
        let Store { rank, ranks, .. } = store;
        check_seat(rank, ranks)?;
        if ranks == 1 {
            return Ok(Self::alone());
        }
        let secrets = store.swap((rank == 0).then(random::<Secret>), vec![0]).map_err(Error::Failed)?;
        let network = listen(settings, secrets[0]);
        let mine = network.as_ref().map_or(Address::zeroed(), |network| network.address());
        let distances = (0..usize::BITS).map(|round| 1 << round).take_while(|&distance| distance < ranks);
        let mut partners: Vec<usize> =
            distances.flat_map(|it| [(rank + it) % ranks, (rank + ranks - it) % ranks]).collect();
        partners.sort_unstable();
        partners.dedup();
        let found = store.swap(Some(mine), partners.clone());

        let mut addresses = vec![Address::zeroed(); ranks];
        addresses[rank] = mine;
        partners.iter().zip(found.iter().flatten()).for_each(|(&other, &found)| addresses[other] = found);
        let silent = partners.iter().find(|&&other| !addresses[other].is_callable());
        let network = network?;
        if let Some(why) = found.err().or(silent.map(|&other| deaf(other))) {
            let callable = partners.iter().map(|&other| addresses[other]).filter(Address::is_callable);
            network.open(RANKS, callable.collect());
            network.abandon(RANKS, &why);
            return Err(Error::Failed(why));
        }
        let mut job = Job::new(network, rank, addresses);
        let all = crate::team::exchange(&job, mine).map_err(|reason| job.explain(reason))?;
        job.addresses = all.into_vec();
        Ok(Self { rank, ranks, bootstrap, meeting: Meeting::Done(job) })
    }

    fn alone() -> Self {
        Self { rank: 0, ranks: 1, bootstrap: "none", meeting: Meeting::Alone }
    }

    /// Waits for the other ranks, and gives the team of all. `context` must be new.
    pub fn join(self, context: &Arc<Context>) -> Result<Team> {
        let Self { rank, ranks, bootstrap, meeting } = self;
        let team = match meeting {
            Meeting::Alone => Team::join(context, &Alone).map_err(|reason| Error::Failed(reason.into())),
            Meeting::Desk(id) => Job::join(context, &id, rank, ranks)?.team(context),
            Meeting::Done(job) => adopt(context, &job.network).and_then(|()| job.team(context)),
        }?;
        let connections: u64 = context.networks().map(|network| network.counters().connections).sum();
        tracing::info!(bootstrap, rank, ranks, connections, "joined the job");
        Ok(team)
    }
}

fn deaf(rank: usize) -> String {
    format!("rank {rank} cannot listen for the other ranks")
}

/// What a rank first gives the caller's allgather. Only rank 0's secret is used.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    seat: [u32; 2],
    secret: Secret,
}

impl Card {
    fn new(rank: usize, ranks: usize, secret: Secret) -> Self {
        Self { seat: [rank as u32, ranks as u32], secret }
    }
}

fn gather<T: Pod, E: Display>(
    allgather: &mut impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
    mine: T,
    ranks: usize,
) -> Result<Vec<T>> {
    let mut all = vec![T::zeroed(); ranks];
    allgather(bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut all))
        .map_err(|error| Error::Failed(format!("the caller's allgather failed: {error}")))?;
    Ok(all)
}

struct Alone;

impl Bootstrap for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn ranks(&self) -> usize {
        1
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> std::result::Result<(), Reason> {
        all.copy_from_slice(mine);
        Ok(())
    }

    fn channel(&self) -> std::result::Result<Box<dyn Channel>, Reason> {
        Err("a job of one rank has no other node")
    }
}
