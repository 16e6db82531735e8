//! The hierarchy for barrier, bcast, reduce and allreduce, where every rank has the same vector.
//!
//! The vector is cut into batches, and each batch into a slice for each lane. The node reduces each slice into its
//! leader, the lanes run the network stage, and the leaders spread the results. A team with one rank on each node
//! runs the network stage alone, on the user's whole buffers.

use super::pipeline::{DEPTH, pipeline};
use super::{Leaders, stages};
use crate::Collective::*;
use crate::network::Group;
use crate::{Call, Parameters, Rank, Result, Span};

/// One lane's slice of a batch, for the network stage.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The place of the call's root, or 0.
    pub root: usize,
    /// This node's operand, or a bcast's buffer.
    pub input: Span,
    /// Where the result goes, which may be `input`. In a reduce, only the root has one.
    pub output: Span,
}

/// Runs `call` with `across` as its network stage, which is given up to `fragments` fragments at a time.
pub async fn run<R: Rank>(
    rank: &R,
    call: &Call<'_>,
    parameters: &Parameters,
    fragments: usize,
    across: impl AsyncFn(&Group<R>, Part) -> Result,
) -> Result {
    let leaders = Leaders::new(rank, call, parameters.leaders as usize);
    run_with(rank, call, parameters, leaders, fragments, across).await
}

/// Like [`run`], with the given `leaders`.
pub async fn run_with<R: Rank>(
    rank: &R,
    call: &Call<'_>,
    parameters: &Parameters,
    mut leaders: Leaders<'_, R>,
    fragments: usize,
    across: impl AsyncFn(&Group<R>, Part) -> Result,
) -> Result {
    let (placement, collective) = (rank.placement(), call.collective);
    let (input, output, fragment) = (call.input(), call.output(), Group::<R>::fragment(call, parameters));
    leaders.within = parameters.within;
    let leaders = &leaders;
    let (group, root, alone) = (leaders.group(fragment), placement.node_of(call.root), rank.members() == 1);
    if let Some(group) = group.as_ref().filter(|_| placement.most() == 1) {
        return across(group, Part { root, input, output }).await;
    }

    let share = call.bytes.div_ceil(leaders.count * call.element) * call.element;
    let size = call.whole(share.min(fragment * fragments));
    let batches = input.chunks(leaders.count * size);
    let slice = |vector: Span, batch: usize, lane: usize| vector.chunk(batch * leaders.count + lane, size);
    // In a reduce, only the root has an output in which to keep partial results.
    let homeless = collective == Reduce && rank.rank() != call.root && group.is_some() && !alone;
    let room = if homeless { Some(rank.scratch(batches.min(DEPTH) * size)?) } else { None };
    let partial = |batch: usize, lane: usize| match room {
        Some(room) if leaders.lane == Some(lane) => {
            room.part(batch % DEPTH * size, slice(input, batch, lane).len())
        }
        // A member that does not read a slice only looks at its length.
        _ if collective == Reduce && rank.rank() != call.root => slice(input, batch, lane),
        _ => slice(output, batch, lane),
    };
    let own = |batch: usize| leaders.lane.map_or(Span::EMPTY, |lane| partial(batch, lane));
    let (with_root, member_root) = (placement.node_of(rank.rank()) == root, placement.member_of(call.root));

    let up = async |batch: usize| match collective {
        _ if alone => Ok(()),
        Bcast if with_root => {
            stages::bcast(rank, parameters.within, member_root, output.chunk(batch, leaders.count * size))
                .await
        }
        Bcast => Ok(()),
        _ => stages::reduce(rank, call, leaders, |lane| slice(input, batch, lane), own(batch)).await,
    };
    let across = async |batch: usize| {
        let Some(group) = &group else { return Ok(()) };
        let input = if alone { slice(input, batch, 0) } else { own(batch) };
        across(group, Part { root, input, output: own(batch) }).await
    };
    let down = async |batch: usize| {
        let readers = match collective {
            Reduce if with_root && leaders.members() != (member_root..member_root + 1) => {
                member_root..member_root + 1
            }
            Reduce => return Ok(()),
            Bcast if with_root => return Ok(()),
            _ if leaders.count == 1 => {
                return stages::bcast(rank, parameters.within, leaders.first, partial(batch, 0)).await;
            }
            _ => 0..rank.members(),
        };
        stages::spread(rank, leaders.members(), readers, |member| {
            Some(partial(batch, member - leaders.first))
        })
        .await
    };
    pipeline(batches, up, across, down).await
}
