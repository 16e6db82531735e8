//! Setting a team up: one small exchange if all its members remember each other, and three if not.

use std::cell::RefCell;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use smallvec::{SmallVec, smallvec};

use super::roster::OFFERED;
use super::{Roster, State, Team};
use crate::gpu::{Gpu, Runtime};
use crate::shm::{Seat, SharedBoard};
use crate::topology::digest;
use crate::transport::Channel;
use crate::{Algorithm, Context, Reason, offload};

/// How the ranks of a team-to-be reach each other until it exists.
pub trait Bootstrap {
    /// This process's rank.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn ranks(&self) -> usize;

    /// Gives every rank all ranks' equally long `mine`, in rank order. Collective and blocking.
    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> Result<(), Reason>;

    /// A channel over the host's own messages, or an agreed reason for none. Collective, and called only for
    /// teams on several nodes that use none of tiercoll's own transports.
    fn channel(&self) -> Result<Box<dyn Channel>, Reason>;
}

/// Every rank's `mine`.
pub(crate) fn exchange<T: Pod>(bootstrap: &dyn Bootstrap, mine: T) -> Result<SmallVec<[T; 8]>, Reason> {
    let mut all: SmallVec<[T; 8]> = smallvec![T::zeroed(); bootstrap.ranks()];
    bootstrap.allgather(bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut all))?;
    Ok(all)
}

/// Memory that a join's large exchanges use in turn. On a large team, fresh pages cost more than the work.
#[derive(Default)]
pub(super) struct Inbox(SmallVec<[u64; 64]>);

impl Inbox {
    /// Like [`exchange`], for a record of whole words.
    pub fn exchange<T: Pod>(&mut self, bootstrap: &dyn Bootstrap, mine: T) -> Result<&[T], Reason> {
        let words = bootstrap.ranks() * size_of::<T>() / size_of::<u64>();
        self.0.reserve_exact(words.saturating_sub(self.0.len()));
        self.0.resize(words, 0);
        bootstrap.allgather(bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut self.0))?;
        Ok(bytemuck::cast_slice(&self.0))
    }
}

/// Why a rank cannot join, by the number that it sends; 0 is none.
const OBSTACLES: [Reason; 3] = [
    "a rank has a GPU runtime loaded that is not a usable CUDA driver",
    "a rank could not create its shared memory",
    "a rank is already in as many teams as it has room for",
];

/// What a process tells every new team.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    identity: u64,
    seat: Seat,
    obstacle: u32,
    /// Whether it has CUDA loaded.
    cuda: u32,
    /// Differs for each team that this process joins.
    serial: u64,
    /// The label of a shelved team that might be this one, or 0.
    shelved: u64,
    /// The keys of rosters that it remembers and that might be this team's.
    offers: [u64; OFFERED],
}

impl Team {
    /// Makes a team of the ranks of `bootstrap`, or gives the same reason on all of them why not. Collective.
    pub fn join(context: &Arc<Context>, bootstrap: &dyn Bootstrap) -> Result<Self, Reason> {
        let runtime = Runtime::of_process(&context.settings);
        let (gpu, cuda) = (runtime == Runtime::Unserved, runtime == Runtime::Cuda);
        let candidates = context.rosters.candidates(bootstrap.rank(), bootstrap.ranks());
        if bootstrap.ranks() == 1 {
            let [remembered, ..] = candidates;
            let roster = remembered.unwrap_or_else(|| Arc::new(Roster::alone(context)));
            if gpu {
                return Err(OBSTACLES[0]);
            }
            let gpu = Gpu::new(context, &roster, cuda)?;
            context.rosters.remember(&roster);
            return Ok(Self(Arc::new(State::new(context, roster, 1, None, None, gpu))));
        }

        let shared = context.shared.as_ref().ok();
        let seat = shared.and_then(|shared| shared.pool.take_slot());
        let obstacle = [gpu, shared.is_none(), seat.is_none()].iter().position(|&holds| holds);
        let shelved = context.shelf.take(bootstrap.rank(), bootstrap.ranks());
        let hello = Hello {
            identity: shared.map_or(0, |shared| shared.pool.identity()),
            seat: seat.unwrap_or(Seat::zeroed()),
            obstacle: obstacle.map_or(0, |index| index as u32 + 1),
            cuda: cuda.into(),
            serial: context.networks.serial(),
            shelved: shelved.as_ref().map_or(0, Self::label),
            offers: candidates.each_ref().map(|roster| roster.as_ref().map_or(0, |roster| roster.key)),
        };
        let notice = shared.zip(seat).map(|(shared, seat)| shared.pool.notice(seat.slot));
        notice.inspect(|notice| notice.set_up(bootstrap.ranks()));
        let team = Self::gather(context, bootstrap, hello, candidates, shelved);
        notice.inspect(|notice| notice.withdraw());
        match &team {
            Ok(team) => tracing::debug!(shape = ?team.shape(), transport = team.transport(), "joined a team"),
            Err(reason) => tracing::info!(ranks = bootstrap.ranks(), reason, "no team"),
        }
        let is_seated = team.as_ref().is_ok_and(|team| team.label() != hello.shelved);
        if let (false, Some(shared), Some(seat)) = (is_seated, shared, seat) {
            shared.pool.return_unused(seat);
        }
        team
    }

    /// Greets the other ranks, and completes the team if none has an obstacle.
    fn gather(
        context: &Arc<Context>,
        bootstrap: &dyn Bootstrap,
        hello: Hello,
        candidates: [Option<Arc<Roster>>; OFFERED],
        shelved: Option<Self>,
    ) -> Result<Self, Reason> {
        let mut inbox = Inbox::default();
        let hellos = inbox.exchange(bootstrap, hello)?;
        let obstacle = hellos.iter().find_map(|hello| OBSTACLES.get(hello.obstacle.checked_sub(1)? as usize));
        let (None, Ok(shared)) = (obstacle, &context.shared) else {
            return Err(obstacle.unwrap_or(&OBSTACLES[1]));
        };
        // The identities are random, so any mixing that depends on their order will do. It is never 0.
        let mix = |key: u64, hello: &Hello| {
            (key.rotate_left(23) ^ hello.identity).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let key = hellos.iter().fold(0, mix) | 1;
        let is_wanted = |other: &Hello| other.shelved == hello.shelved && other.cuda == 0;
        if let Some(team) = shelved.filter(|team| team.0.roster.key == key && hellos.iter().all(is_wanted)) {
            return Ok(team);
        }
        let confirmed = hellos.iter().all(|hello| hello.offers.contains(&key));
        let remembered = candidates.into_iter().flatten().find(|roster| confirmed && roster.key == key);
        let is_new = remembered.is_none();
        let (cuda, tag) = (hellos.iter().any(|hello| hello.cuda != 0), digest((key, hellos[0].serial)));
        let seats: SmallVec<[Seat; 8]> = hellos.iter().map(|hello| hello.seat).collect();
        let roster = match remembered {
            Some(roster) => roster,
            None => Arc::new(Roster::agree(context, shared, bootstrap, inbox, key)?),
        };
        let gpu = Gpu::new(context, &roster, cuda)?;
        let channel = match &roster.route {
            Some(route) => Some(route.channel(context, bootstrap, tag)?),
            None => (roster.shape.nodes > 1).then(|| bootstrap.channel()).transpose()?,
        };

        let placement = &roster.placement;
        let neighbours = placement.ranks_on(placement.node_of(roster.rank)).iter().map(|&rank| rank as usize);
        let members = neighbours.zip(&roster.peers).map(|(rank, peer)| (rank, peer.clone(), seats[rank]));
        let board = SharedBoard::new(shared.pool.clone(), placement.member_of(roster.rank), members);
        let mut team = State::new(context, roster, tag | 1, Some(board), channel, gpu);
        // If the survey fails, so does the team's first call, with the cause.
        if !is_new || team.roster.shape.nodes == 1 || offload::survey(&mut team).is_ok() {
            context.rosters.remember(&team.roster);
        }
        Ok(Self(Arc::new(team)))
    }
}

impl State {
    fn new(
        context: &Arc<Context>,
        roster: Arc<Roster>,
        name: u64,
        board: Option<SharedBoard>,
        channel: Option<Box<dyn Channel>>,
        gpu: Option<Box<Gpu>>,
    ) -> Self {
        Self {
            name,
            context: context.clone(),
            is_plain: (!roster.settings.report_times).into(),
            is_uncounted: false.into(),
            was_mapped: false.into(),
            roster,
            board,
            transport: channel
                .as_ref()
                .map_or(("shm", false), |channel| (channel.name(), channel.calls_host())),
            channel: channel.map(RefCell::new),
            arena: Default::default(),
            groups: Default::default(),
            stalls: Default::default(),
            refused: (1 << Algorithm::Sharp as u8).into(),
            failure: Default::default(),
            queue: Default::default(),
            gpu,
        }
    }
}
