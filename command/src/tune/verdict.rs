//! From timings to few rules. A candidate counts only where it beats the built-in choice beyond noise.

use tiercoll::rules::Rule;

use crate::Outcome;
use crate::measure::{Case, Contender, median};

/// The fewest rounds that a verdict rests on.
pub const FEWEST_ROUNDS: usize = 4;
/// A candidate that takes more than this share of the built-in choice's time gains nothing.
const MARGIN: f64 = 0.96;
/// A candidate is dropped once it has taken this many times as long as the built-in choice in every round.
const HOPELESS: f64 = 1.5;
/// What one more rule must gain, summed over its sizes as the logarithm of the speed-up.
const PRICE: f64 = 0.1;
/// What it must also gain at each of its sizes, so that it does not reach over those where it makes no difference.
const TOLL: f64 = 0.025;

/// A candidate, and its time in each round until it was dropped.
pub struct Entrant {
    contender: Contender,
    times: Vec<f64>,
}

/// One call and its candidates, the built-in choice first.
pub struct Cell {
    pub case: Case,
    pub entrants: Vec<Entrant>,
}

impl Cell {
    pub fn new(case: Case, usual: Contender, others: Vec<Contender>) -> Self {
        let mut entrants: Vec<Entrant> = Vec::new();
        for contender in [usual].into_iter().chain(others) {
            if entrants.iter().all(|entrant| entrant.contender != contender) {
                entrants.push(Entrant { contender, times: Vec::new() });
            }
        }
        Self { case, entrants }
    }

    pub fn rounds(&self) -> usize {
        self.entrants[0].times.len()
    }

    /// Round by round, the entrant's time as a share of the built-in choice's. Times from one round are taken
    /// moments apart, so what disturbs the machine for longer cancels out.
    fn shares(&self, entrant: &Entrant) -> Vec<f64> {
        entrant.times.iter().zip(&self.entrants[0].times).map(|(time, usual)| time / usual).collect()
    }

    /// Times each candidate that is still in the race, starting with another each round.
    pub fn run_round(&mut self, mut time: impl FnMut(Contender) -> Outcome<f64>) -> Outcome<()> {
        let is_in = |&index: &usize| {
            let shares = self.shares(&self.entrants[index]);
            shares.len() < FEWEST_ROUNDS || shares.iter().any(|&share| share < HOPELESS)
        };
        let mut running: Vec<usize> = (0..self.entrants.len()).filter(is_in).collect();
        let turn = self.rounds() % running.len();
        running.rotate_left(turn);
        for index in running {
            let entrant = &mut self.entrants[index];
            entrant.times.push(time(entrant.contender)?);
        }
        Ok(())
    }

    /// The candidate's [`cost`], or `None` if it was not timed.
    fn cost(&self, contender: Contender) -> Option<f64> {
        cost(&self.shares(self.entrants.iter().find(|entrant| entrant.contender == contender)?))
    }
}

/// The logarithm of the median of a candidate's `shares` of the usual time, or 0 for a gain within noise.
pub fn cost(shares: &[f64]) -> Option<f64> {
    let (share, rounds) = (median(shares.iter().copied())?, shares.len() as f64);
    // The sign test: its wins must lie two standard deviations above what tossing a coin would give.
    let wins = shares.iter().filter(|&&share| share < 1.0).count() as f64;
    let is_gain = share < MARGIN && wins >= rounds / 2.0 + rounds.sqrt();
    Some(if is_gain { share.ln() } else { share.ln().max(0.0) })
}

/// For each cell, the candidate to use, or `None` for the built-in choice, at the least cost with each rule priced.
fn cheapest_path(cells: &[Cell]) -> Vec<Option<Contender>> {
    let mut paths: Vec<(f64, Vec<Option<Contender>>)> = vec![(0.0, Vec::new())];
    let cheaper = |a: &(f64, _), b: &(f64, _)| a.0.total_cmp(&b.0);
    for cell in cells {
        // Where a candidate is the built-in choice itself, a rule may run through, but is better left out.
        let forced = cell.entrants.iter().map(|entrant| entrant.contender);
        let forced = forced.filter_map(|contender| Some((Some(contender), cell.cost(contender)? + TOLL)));
        let extend = |(choice, cost): (Option<Contender>, f64)| {
            let step = |(sum, path): &(f64, Vec<_>)| {
                let price = if choice.is_some() && path.last() != Some(&choice) { PRICE } else { 0.0 };
                (sum + cost + price, [&path[..], &[choice]].concat())
            };
            paths.iter().map(step).min_by(cheaper)
        };
        paths = [(None, 0.0)].into_iter().chain(forced).filter_map(extend).collect();
    }
    paths.into_iter().min_by(cheaper).unwrap_or_default().1
}

/// The one candidate that is best over all the cells and loses in none, for a collective that has no size ranges.
fn best_throughout(cells: &[Cell]) -> Option<Contender> {
    let total = |contender| {
        let costs = cells.iter().map(|cell| cell.cost(contender).filter(|&cost| cost < -MARGIN.ln()));
        costs.sum::<Option<f64>>().filter(|&sum| sum < -PRICE).map(|sum| (sum, contender))
    };
    let totals = cells[0].entrants.iter().filter_map(|entrant| total(entrant.contender));
    totals.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, contender)| contender)
}

/// The last size for the choice `before`, between two neighbouring cells, where `after` takes over.
fn crossing(cells: [&Cell; 2], before: Option<Contender>, after: Option<Contender>) -> usize {
    let cost =
        |cell: &Cell, choice: Option<Contender>| choice.map_or(Some(0.0), |contender| cell.cost(contender));
    let [lead, lag] = cells.map(|cell| Some((cost(cell, after)? - cost(cell, before)?).abs()));
    let way =
        lead.zip(lag).filter(|&(lead, lag)| lead + lag > 0.0).map_or(0.5, |(lead, lag)| lead / (lead + lag));
    let (low, high) = (cells[0].case.bytes, cells[1].case.bytes);
    low + (high - low) * ((way * 4.0).round() as usize).min(3) / 4
}

/// The rules for one collective's cells, on the conditions of `here`, each with its speed-up.
pub fn rules(cells: &[Cell], here: &Rule) -> Vec<(Rule, f64)> {
    let collective = cells[0].case.collective;
    let path =
        if collective.has_size() { cheapest_path(cells) } else { vec![best_throughout(cells); cells.len()] };
    let last_before =
        |index: usize| crossing([&cells[index - 1], &cells[index]], path[index - 1], path[index]);
    let (mut rules, mut end) = (Vec::new(), 0);
    for run in path.chunk_by(|a, b| a == b) {
        let start = end;
        end += run.len();
        let Some(contender) = run[0] else { continue };
        let low = if start == 0 { 0 } else { last_before(start) + 1 };
        let high = if end == cells.len() { usize::MAX } else { last_before(end) };
        let plan = if let Contender::Forced(plan) = contender { Some(plan) } else { None };
        let cost: f64 = cells[start..end].iter().filter_map(|cell| cell.cost(contender)).sum();
        let rule = Rule { collectives: vec![collective], bytes: (low..=high).into(), plan, ..here.clone() };
        rules.push((rule, (-cost / run.len() as f64).exp()));
    }
    rules
}

#[cfg(test)]
mod tests {
    use tiercoll::{Collective, Element, Op};

    use super::*;

    /// The rules for a built-in `flat` and a candidate `tree` whose true share is `share(bytes)`, under noise.
    fn tuned(collective: Collective, seed: u64, share: impl Fn(usize) -> f64) -> Vec<String> {
        let [usual, other] =
            ["flat", "tree"].map(|name| Contender::Forced(crate::plans::parse(name).unwrap()));
        let mut random = fastrand::Rng::with_seed(seed);
        let cell = |power: u32| {
            let case = Case { collective, bytes: 1 << power, element: Element::F64, op: Op::Sum };
            let mut cell = Cell::new(case, usual, vec![other]);
            for _ in 0..30 {
                let drift = 1.0 + 2.0 * random.f64();
                let mut noise = || if random.u8(..20) == 0 { 5.0 } else { 0.95 + 0.1 * random.f64() };
                let time = |who| Ok(drift * noise() * if who == other { share(case.bytes) } else { 1.0 });
                cell.run_round(time).unwrap();
            }
            cell
        };
        let cells: Vec<Cell> = (3..=22).map(cell).collect();
        rules(&cells, &Rule::default()).iter().map(|(rule, _)| rule.to_string()).collect()
    }

    #[test]
    fn noise_gives_no_rule() {
        assert!((0..100).all(|seed| tuned(Collective::Bcast, seed, |_| 1.0).is_empty()));
    }

    #[test]
    fn a_gain_gives_one_rule_that_ends_between_the_measured_sizes() {
        for seed in 0..100 {
            let share = |bytes| if (4096..=65536).contains(&bytes) { 0.7 } else { 1.0 / 0.7 };
            assert_eq!(tuned(Collective::Bcast, seed, share), ["bcast:3073-96k:@tree"]);
        }
    }

    #[test]
    fn a_collective_without_sizes_gets_a_rule_only_if_no_size_loses() {
        assert_eq!(tuned(Collective::Gatherv, 1, |_| 0.8), ["gatherv:@tree"]);
        assert!(tuned(Collective::Gatherv, 1, |bytes| if bytes > 8 { 0.5 } else { 1.2 }).is_empty());
    }
}
