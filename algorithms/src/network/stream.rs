//! Fragments flow down or up several trees at once.
//!
//! All places keep one clock without talking about it: an edge carries fragment `f` at tick `f` plus a number that
//! depends only on the depth of its lower end. In each tick a place starts all its transfers, tree by tree, and then
//! finishes them. So both ends of an edge start its messages in the same order, and no tick waits for a later one.

use super::Group;
use super::group::Transfers;
use super::pattern::Branch;
use crate::{Rank, Result, Span};

/// One tree's share of a reduction.
pub struct Share<'a> {
    pub branch: &'a Branch,
    pub input: Span,
    /// Where the subtree's result is kept. The root must have one; a leaf leaves it alone.
    pub output: Option<Span>,
}

/// Copies each tree's buffer from its root to all its places.
pub async fn down<R: Rank>(group: &Group<'_, R>, trees: &[(&Branch, Span)]) -> Result {
    let size = group.fragment;
    let ticks = trees.iter().map(|(branch, buffer)| branch.depth + buffer.chunks(size)).fold(0, usize::max);
    let mut transfers = Transfers::<R>::new();
    for tick in 0..=ticks {
        for (branch, buffer) in trees {
            let due = |depth| fragment_at(tick, depth, *buffer, size).map(|index| buffer.chunk(index, size));
            if let Some((parent, to)) = branch.parent.zip(due(branch.depth)) {
                group.receive(&mut transfers, parent, to)?;
            }
            if let Some(from) = due(branch.depth + 1) {
                // The largest subtree first, since it has the longest way to go.
                branch
                    .children
                    .iter()
                    .rev()
                    .try_for_each(|child| group.send(&mut transfers, child.start, from))?;
            }
        }
        group.finish(&mut transfers, 0).await?;
    }
    Ok(())
}

/// Reduces each tree's inputs to its root. Children at lower places are left operands, and the others right ones.
pub async fn up<R: Rank>(group: &Group<'_, R>, trees: &[Share<'_>]) -> Result {
    let size = group.fragment;
    let most = |of: &dyn Fn(&Share) -> usize| trees.iter().map(of).fold(0, usize::max);
    let (deepest, children) = (most(&|tree| tree.branch.depth), most(&|tree| tree.branch.children.len()));
    let (room, slots) = (size.min(most(&|tree| tree.input.len())), children + children.min(1));
    let ticks = most(&|tree| deepest - tree.branch.depth + tree.input.chunks(size));
    let spare = group.spare(trees.len() * slots * room)?;
    let slot = |number: usize, slot: usize, index: usize| {
        spare.part((number * slots + slot) * room, trees[number].input.chunk(index, size).len())
    };
    let result = |number: usize, index: usize| match trees[number] {
        Share { branch, input, .. } if branch.children.is_empty() && branch.parent.is_some() => {
            input.chunk(index, size)
        }
        Share { output: Some(output), .. } => output.chunk(index, size),
        _ => slot(number, children, index),
    };

    let mut transfers = Transfers::<R>::new();
    for tick in 0..=ticks {
        let due = |tree: &Share, lag| fragment_at(tick, deepest - tree.branch.depth + lag, tree.input, size);
        for (number, tree) in trees.iter().enumerate() {
            if let Some(index) = due(tree, 0) {
                for (at, child) in tree.branch.children.iter().enumerate() {
                    group.receive(&mut transfers, child.start, slot(number, at, index))?;
                }
            }
            if let Some((parent, index)) = tree.branch.parent.zip(due(tree, 1)) {
                group.send(&mut transfers, parent, result(number, index))?;
            }
        }
        group.finish(&mut transfers, 0).await?;
        for (number, tree) in trees.iter().enumerate() {
            let Some(index) = due(tree, 0) else { continue };
            let (to, mut partial) = (result(number, index), tree.input.chunk(index, size));
            for (at, child) in tree.branch.children.iter().enumerate() {
                let theirs = slot(number, at, index);
                let (left, right) =
                    if child.start < group.me { (theirs, partial) } else { (partial, theirs) };
                group.rank.reduce(to, left, right);
                partial = to;
            }
            group.rank.copy(to, partial);
        }
    }
    Ok(())
}

/// The fragment of `buffer` that is due at `tick`, if the first is due at `start`.
fn fragment_at(tick: usize, start: usize, buffer: Span, size: usize) -> Option<usize> {
    tick.checked_sub(start).filter(|&index| index < buffer.chunks(size))
}
