//! The hierarchy for scan and exscan, where each node holds a run of ranks.
//!
//! Each node's first member learns the node's total, and from the network the total of all nodes before. It puts that
//! in front of its own operand, and the node scans as if it were alone. The first node needs nothing from the others,
//! so it scans at once, and its last member passes the total on.

use super::pipeline::{DEPTH, pipeline};
use super::stages;
use crate::Collective::*;
use crate::network::{Group, recursive_doubling};
use crate::node::{chain, doubling};
use crate::{Call, Parameters, Rank, Result, SLOT, Span};

/// Runs one rank's part.
pub async fn run<R: Rank>(rank: &R, call: &Call<'_>, parameters: &Parameters) -> Result {
    let (placement, inclusive) = (rank.placement(), call.collective == Scan);
    let size = Group::<R>::fragment(call, parameters).min(call.bytes);
    let (node, first_total) = (placement.node_of(rank.rank()), placement.ranks_on(0).len() - 1);
    let leads = if node == 0 { rank.rank() == first_total } else { rank.member() == 0 };
    let group = leads.then(|| Group::of_nodes(rank, 0, Some(first_total), size));
    let batches = call.input().chunks(size);
    let buffers = |batch: usize| (call.input().chunk(batch, size), call.output().chunk(batch, size));
    if let Some(group) = group.as_ref().filter(|_| placement.most() == 1) {
        for (input, output) in (0..batches).map(buffers) {
            recursive_doubling::scan(group, inclusive, input, output).await?;
        }
        return Ok(());
    }

    let room = rank.scratch(if group.is_some() { (1 + batches.min(DEPTH)) * size } else { 0 })?;
    let total = |batch: usize| room.part((1 + batch % DEPTH) * size, buffers(batch).0.len());

    let scan_node = async |input: Span, output: Span| {
        let within = Call::new(call.collective, 0, call.element, input, output);
        if rank.members() > stages::FLAT && call.bytes <= SLOT && batches == 1 {
            doubling::run(rank, &within, &Parameters::default()).await
        } else {
            chain::run(rank, &within, parameters).await
        }
    };
    let up = async |batch: usize| {
        let (input, output) = buffers(batch);
        if node == 0 {
            // In place, an exscan overwrites the operand.
            if leads && !inclusive {
                rank.copy(total(batch), input);
            }
            scan_node(input, output).await?;
            if leads && inclusive {
                rank.copy(total(batch), output);
            } else if leads && rank.members() > 1 {
                rank.reduce(total(batch), output, total(batch));
            }
        } else if node + 1 < placement.nodes() {
            stages::reduce_in_order(rank, call.element, 0, input, total(batch)).await?;
        }
        Ok(())
    };
    let across = async |batch: usize| match &group {
        Some(group) => recursive_doubling::scan(group, false, total(batch), total(batch)).await,
        None => Ok(()),
    };
    let down = async |batch: usize| {
        if node == 0 {
            return Ok(());
        }
        let ((mut input, output), before) = (buffers(batch), leads.then(|| total(batch)));
        if let Some(before) = before {
            rank.reduce(room.part(0, input.len()), before, input);
            input = room.part(0, input.len());
        }
        scan_node(input, output).await?;
        before.filter(|_| !inclusive).inspect(|&before| rank.copy(output, before));
        Ok(())
    };
    pipeline(batches, up, across, down).await
}
