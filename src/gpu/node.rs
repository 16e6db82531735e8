//! Calls that go through NCCL within each node.
//!
//! Across nodes, an allreduce is cut into segments and each segment into a slice for each lane. NCCL reduces a
//! slice into the lane's member, the lanes reduce their slices across the network in pinned memory, and NCCL
//! spreads the results. So each byte crosses a node's PCIe links once each way, whatever the number of GPUs.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytemuck::{Pod, Zeroable};
use tiercoll_algorithms::Collective::*;
use tiercoll_algorithms::network::{Group, recursive_splitting};
use tiercoll_algorithms::node::flat;
use tiercoll_algorithms::{Board, Parameters, Rank};

use super::device::{Device, Stream};
use super::mirror::Mirror;
use super::nccl::{Communicator, Nccl, Typing};
use super::staging::{pipeline, segment};
use super::work::Work;
use crate::executor::Executor;
use crate::{Call, Reason, Reduction, Result, Span};

/// How many polls of a stream pass between looks at NCCL and at the node's members.
const SUSPICION: u32 = 64;

/// Why a team does without NCCL, by the number that a rank sends; 0 is none.
const OBSTACLES: [Reason; 4] = [
    "a rank found no NCCL library of version 2.10 or later; NCCL_PATH can name one",
    "a rank already has as many NCCL communicators as it may",
    "NCCL could not be started on a rank",
    "NCCL_COMM_ID is set, which would give all communicators one address",
];

/// What a rank says of its device.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    uuid: [u8; 16],
    /// From each node's first member.
    id: [u8; 128],
    obstacle: u8,
}

impl Work<'_> {
    /// Every rank's `mine`.
    async fn exchange<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); self.team.roster.shape.ranks];
        let (from, to) = (&raw const mine as usize, all.as_mut_ptr() as usize);
        let [from, to] = [from, to].map(|address| Span::new(address, size_of::<T>()));
        let (call, none) = (Call::new(Allgather, 0, 1, from, to), Reduction::None);
        self.team.execute_uncounted(self.team.fallback_plan(&call, &none), &call, none).await.map(|()| all)
    }

    /// The team's communicator, or the agreed reason for none. All ranks are in a blocking call.
    pub(super) async fn connect(
        &self,
        device: &Arc<Device>,
    ) -> Result<std::result::Result<Arc<Communicator>, Reason>> {
        let (placement, rank) = (&self.team.roster.placement, self.team.roster.rank);
        let (member, neighbours) = (placement.member_of(rank), placement.ranks_on(placement.node_of(rank)));
        let id = match Nccl::find() {
            None => Err(1),
            Some(_) if !Communicator::has_room() => Err(2),
            Some(_) if std::env::var_os("NCCL_COMM_ID").is_some() => Err(4),
            Some(nccl) if member == 0 => device.within(|| nccl.unique_id()).map_err(|_| 3),
            Some(_) => Ok([0; 128]),
        };
        let card = Card { uuid: device.uuid, id: id.unwrap_or([0; 128]), obstacle: id.err().unwrap_or(0) };
        let cards = self.exchange(card).await?;

        let mut seats: Vec<_> =
            (0..cards.len()).map(|rank| (placement.node_of(rank), cards[rank].uuid)).collect();
        seats.sort_unstable();
        if seats.windows(2).any(|pair| pair[0] == pair[1]) {
            return Ok(Err("ranks share a GPU"));
        }
        let obstacle =
            cards.iter().find_map(|card| OBSTACLES.get(usize::from(card.obstacle).checked_sub(1)?));
        let (None, Some(nccl)) = (obstacle, Nccl::find()) else {
            return Ok(Err(obstacle.unwrap_or(&OBSTACLES[0])));
        };

        let joined =
            Communicator::join(nccl, device, cards[neighbours[0] as usize].id, member, neighbours.len());
        let joined = joined.inspect_err(|error| tracing::info!(%error, "cannot start NCCL")).ok();
        let all = self.exchange(u8::from(joined.is_some())).await?.iter().all(|&joined| joined == 1);
        Ok(joined.filter(|_| all).map(Arc::new).ok_or(OBSTACLES[2]))
    }

    /// Runs the call, which all ranks have agreed to give to NCCL.
    pub(super) async fn through_nccl(&self, nccl: &Communicator, typing: Typing) -> Result {
        let mut live = Vec::new();
        let work = async |executor: &Executor| {
            if self.team.roster.shape.nodes > 1 {
                self.across_nodes(executor, nccl, typing, &mut live).await?;
            } else {
                live.push((nccl.device.stream()?, None));
                // SAFETY: the ranks have agreed that their buffers fit, and the stream's drop waits for it.
                unsafe { nccl.enqueue([*self.call], typing, &live[0].0) }?;
                finish(executor, nccl, &live[0].0).await?;
            }
            // No member leaves while another's kernel runs, so one that is gone has failed.
            flat::run(executor, &Call::new(Barrier, 0, 1, Span::EMPTY, Span::EMPTY), &Parameters::default())
                .await
        };
        // The abort ends the kernels that the streams' drops would wait for.
        self.team.as_one_call(self.call, self.reduction, work).await.inspect_err(|_| nccl.abort())
    }

    async fn across_nodes(
        &self,
        executor: &Executor<'_>,
        nccl: &Communicator,
        typing: Typing,
        live: &mut Vec<(Stream, Option<Mirror>)>,
    ) -> Result {
        let (call, lanes, me) = (self.call, executor.placement().fewest(), executor.member());
        let share = call.bytes.div_ceil(lanes * call.element) * call.element;
        let size = call.whole(share.min(self.team.roster.settings.gpu_segment));
        let slices = move |index: usize, collective| {
            let slice =
                move |lane| Call { collective, root: lane, ..segment(call, index * lanes + lane, size) };
            (0..lanes).map(slice).filter(|slice| slice.bytes > 0)
        };
        let group =
            Group::of_nodes(executor, me, None, Group::<Executor>::fragment(call, &Parameters::default()));

        let begin = |index, live: &mut Vec<(Stream, Option<Mirror>)>| {
            let own = slices(index, Allreduce).nth(me).map(|slice| Call { send: slice.recv, ..slice });
            let mirror = own.map(|own| Mirror::new(&nccl.device, &own, 0, 1)).transpose()?;
            live.push((nccl.device.stream()?, mirror));
            let (stream, mirror) = &live[live.len() - 1];
            // SAFETY: as in `through_nccl`.
            unsafe {
                nccl.enqueue(slices(index, Reduce), typing, stream)?;
                mirror.as_ref().map_or(Ok(()), |mirror| mirror.load(stream))
            }
        };
        let work = async |index, (stream, mirror): &(Stream, Option<Mirror>)| {
            if let Some(mirror) = mirror {
                finish(executor, nccl, stream).await?;
                let slice = mirror.call().output();
                recursive_splitting::allreduce(&group, 4, call.element, slice, slice).await?;
                // SAFETY: as above.
                unsafe { mirror.store(stream) }?;
            }
            // SAFETY: as above.
            unsafe { nccl.enqueue(slices(index, Bcast), typing, stream) }
        };
        let end = async |(stream, _): &(Stream, Option<Mirror>)| finish(executor, nccl, stream).await;
        pipeline(live, call.bytes.div_ceil(lanes * size), begin, work, end).await
    }
}

/// Waits for a stream with NCCL's kernels on it, which never end if a member has died or failed.
async fn finish(executor: &Executor<'_>, nccl: &Communicator, stream: &Stream) -> Result {
    let mut polls = 0u32;
    poll_fn(|_| {
        if stream.poll()?.is_ready() {
            return Poll::Ready(nccl.check());
        }
        polls = polls.wrapping_add(1);
        if polls.is_multiple_of(SUSPICION) {
            nccl.check()?;
            for member in (0..executor.members()).filter(|&member| member != executor.member()) {
                executor.board.diagnose(member, executor.signature).map_or(Ok(()), Err)?;
            }
        }
        Poll::Pending
    })
    .await
}
