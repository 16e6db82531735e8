//! One place's view of a tree.

use std::ops::Range;

use smallvec::SmallVec;

/// A place's neighbours in a tree.
#[derive(Clone, Debug, Default)]
pub struct Branch {
    /// The place above; none for the root.
    pub parent: Option<usize>,
    /// The places below, nearest first. Each starts its range, which in a k-nomial tree is its whole subtree.
    pub children: SmallVec<[Range<usize>; 6]>,
    /// In a k-nomial tree, the places of this one's subtree.
    pub covers: Range<usize>,
    /// The distance from the root, for trees that carry data at the same time as another.
    pub depth: usize,
}

impl Branch {
    /// The tree of `place` and nothing else.
    pub fn alone(place: usize) -> Self {
        Self { covers: place..place + 1, ..Self::default() }
    }

    /// Grows a k-nomial tree over a row of `units`, of which this branch has grown to be number `unit`, and of
    /// which a range stands for the places that `cover` gives.
    ///
    /// Runs of `radix` units merge, then runs of `radix` runs, and so on. The root leads the runs that it is in,
    /// and first places lead the others. So each child's subtree borders on what its parent covers by then, and a
    /// reduction keeps the order of the places, whichever is the root.
    pub fn climb(
        &mut self,
        place: usize,
        root: usize,
        radix: usize,
        (unit, units): (usize, usize),
        cover: impl Fn(Range<usize>) -> Range<usize>,
    ) {
        for width in super::strides(units, radix) {
            if self.parent.is_some() {
                return;
            }
            let (first, own) = (unit - unit % (width * radix), unit - unit % width);
            let end = units.min(first + width * radix);
            let run = cover(first..end);
            let leader = if run.contains(&root) { root } else { run.start };
            if leader == place {
                let parts = (first..own).step_by(width).rev().chain((own + width..end).step_by(width));
                self.children.extend(parts.map(|part| cover(part..end.min(part + width))));
                self.covers = run;
            } else {
                self.parent = Some(leader);
            }
        }
    }

    /// The branch at `place` of the first or the `second` of two binary trees over `size` places.
    ///
    /// The root has one child in each. The other places, counted on from it, are numbered in order, which makes the
    /// odd ones leaves. The second tree is the first shifted by one, so no place has children in both.
    pub fn binary(place: usize, root: usize, size: usize, second: bool) -> Self {
        let (others, shift) = (size - 1, usize::from(second));
        let place_of = |number: usize| (root + 1 + (number - 1 + others - shift) % others) % size;
        let below = |number: usize| {
            let step = 1 << number.trailing_zeros() >> 1;
            let mut steps =
                std::iter::successors(Some(step), |step| Some(step / 2)).take_while(|&step| step > 0);
            [
                (step > 0).then(|| number - step),
                steps.find(|step| number + step <= others).map(|step| number + step),
            ]
        };
        let range = |number: usize| place_of(number)..place_of(number) + 1;

        let (mut branch, mut at) = (Self::alone(place), 1 << others.ilog2());
        if place == root {
            branch.children.push(range(at));
            return branch;
        }
        let number = ((place + size - root - 1) % size + shift) % others + 1;
        (branch.parent, branch.depth) = (Some(root), 1);
        while at != number {
            (branch.parent, branch.depth) = (Some(place_of(at)), branch.depth + 1);
            at = below(at)[usize::from(number > at)].expect("every number is in the tree");
        }
        branch.children.extend(below(at).into_iter().flatten().map(range));
        branch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_place_has_children_in_both_binary_trees() {
        for size in 2..70 {
            for place in (0..size).filter(|&place| place != size / 3) {
                let trees = [false, true].map(|second| Branch::binary(place, size / 3, size, second));
                assert!(trees.iter().any(|branch| branch.children.is_empty()), "{place} of {size}");
                assert!(trees.iter().all(|branch| branch.depth <= size.ilog2() as usize + 1));
            }
        }
    }
}
