//! Cliffs: sizes that take much longer than a larger one, as a rule's boundary in the wrong place makes them.

use std::collections::BTreeSet;

use tiercoll::Collective;
use tiercoll::rules::Selector;
use tiercoll::text::size;

/// A size that takes this many times as long as a larger one is a cliff.
const CLIFF: f64 = 1.3;

/// `sizes` in order, with the last size before each boundary between them, and one `element` to either side of it.
pub fn with_boundaries(
    sizes: &[usize],
    selector: &Selector,
    collective: Collective,
    element: usize,
) -> Vec<usize> {
    let span = sizes.iter().min().copied().unwrap_or(1)..=sizes.iter().max().copied().unwrap_or(0);
    let lasts = selector.boundaries(collective).into_iter().map(|first| (first - 1) / element * element);
    let around = lasts.flat_map(|last| [last.saturating_sub(element), last, last.saturating_add(element)]);
    let all: BTreeSet<usize> =
        around.filter(|size| span.contains(size)).chain(sizes.iter().copied()).collect();
    all.into_iter().collect()
}

/// A line for each cliff among `times`, which are by rising size, or else for the size that comes closest to one.
pub fn verdict(name: &str, times: &[(usize, f64)]) -> String {
    let drop = |(index, &(bytes, time)): (usize, &(usize, f64))| {
        let &(larger, least) = times[index + 1..].iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some((
            time / least,
            format!("{} takes {:.2}x as long as {}", size(bytes), time / least, size(larger)),
        ))
    };
    let drops: Vec<(f64, String)> = times.iter().enumerate().filter_map(drop).collect();
    let cliffs =
        drops.iter().filter(|drop| drop.0 > CLIFF).map(|(_, words)| format!("  Cliff in {name}: {words}.\n"));
    match drops.iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((ratio, words)) if *ratio <= CLIFF => format!("  No cliff in {name}: at worst, {words}.\n"),
        _ => cliffs.collect(),
    }
}
