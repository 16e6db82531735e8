//! Every registered algorithm, on every kind of layout that it accepts, in shuffled orders.
//!
//! `SWEEP=flat,tree` runs only the algorithms named, and `SWEEP_PASSES=20` draws twenty times the cases.

use fastrand::Rng;
use tiercoll_algorithms::node::mapped;
use tiercoll_algorithms::simulator::{Case, Failure, Machine, Schedule, check_calls, check_with};
use tiercoll_algorithms::{Algorithm, Collective, Error, Location, Order, Parameters, Plan, SLOT, WINDOW};

const MOST_RANKS: usize = 33;
/// The calls that one team makes back to back.
const CALLS: usize = 3;
/// Roughly the most pieces that all ranks together move in one drawn call.
const PIECES: usize = 1500;

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// One layout of each kind.
fn layouts(random: &mut Rng, ranks: usize) -> Vec<Machine> {
    let size = random.usize(2..=ranks.div_ceil(2).max(2));
    let mut uneven = vec![0];
    for _ in 1..ranks {
        uneven.push(uneven[uneven.len() - 1] + usize::from(random.u8(..3) == 0));
    }
    let mut shuffled = uneven.clone();
    random.shuffle(&mut shuffled);
    let hosts = [
        vec![0; ranks],
        (0..ranks).collect(),
        (0..ranks).map(|rank| rank / size).collect(),
        (0..ranks).map(|rank| rank % size).collect(),
        if ranks == 8 { vec![0, 1, 1, 2, 2, 2, 2, 2] } else { uneven },
        shuffled,
    ];
    let machine = |hosts: Vec<usize>| {
        let (caches, switches) = (pick(random, &[1, 2, 6]), pick(random, &[1, 1, 2, 3, 5]));
        let (dealt, nodes) = (random.bool(), hosts.iter().max().unwrap() + 1);
        let location = |host: usize| {
            let (cache, switch) =
                (random.u32(..caches), if dealt { host % switches } else { host * switches / nodes });
            Location { switch: switch as u64, host: host as u64, numa: cache / 3, cache }
        };
        let mut machine = Machine::new(hosts.into_iter().map(location).collect());
        machine.single_copy = random.u8(..8) > 0;
        machine.refuses = (random.u8(..8) == 0).then(|| random.usize(..ranks));
        machine.budget = 100_000_000;
        machine
    };
    hosts.into_iter().map(machine).collect()
}

fn draw(random: &mut Rng, machine: &Machine, algorithm: Algorithm, collective: Collective) -> (Plan, Case) {
    let ranks = machine.shape().ranks;
    let parameters = Parameters {
        radix: pick(random, &[0, 0, 1, 2, 3, 4, 5, 8, 64, u32::MAX]),
        leaders: pick(random, &[0, 0, 1, 2, 3, 8, u32::MAX]),
        segment: pick(random, &[0, 0, 0, 1, 24, 1000, SLOT, 3 * SLOT + 8, usize::MAX]),
        threshold: pick(random, &[0, 0, 1, 12, 256, SLOT, usize::MAX]),
        ..Parameters::default()
    };
    let limit = (algorithm.info().limits)(&machine.shape()).unwrap().element.min(2 * SLOT + 4);
    let largest = if collective.reduces() { limit } else { 12 };
    let element = pick(random, &[1, 1, 8, 8, 12, largest]).min(largest);

    // A count at, or one element either side of, a size at which some algorithm cuts.
    let segment = if (1..1 << 20).contains(&parameters.segment) { parameters.segment } else { SLOT };
    let piece = segment.min(SLOT).max(element);
    let edges = [element, 64, 256, segment, segment * WINDOW, SLOT / ranks, SLOT, SLOT * WINDOW];
    let bytes = pick(random, &edges) * pick(random, &[1, 1, 1, 2, 3, ranks, ranks]);
    let most = piece * (PIECES / (ranks * ranks)).max(if random.u8(..8) == 0 { 2 * WINDOW + 1 } else { 2 });
    let count = (bytes.min(most) / element + random.usize(..3)).saturating_sub(1);
    let skew = (random.u8(..8) > 0).then(|| random.u64(..));
    let case =
        Case { collective, count, element, root: random.usize(..ranks), in_place: random.bool(), skew };
    (Plan { algorithm, parameters }, case)
}

/// Runs `calls`, and some of them again in another order, which must not change any reduction.
fn run(random: &mut Rng, machine: &Machine, calls: &[(Plan, Case)]) -> Result<(), String> {
    let attempt = |schedule| {
        let outcome = std::panic::catch_unwind(|| check_calls(machine, schedule, calls));
        outcome.unwrap_or_else(|_| Err(Failure::Unsuitable("a panic".into()))).map_err(|failure| {
            let places = machine.locations().iter().map(|at| (at.switch, at.host, at.numa, at.cache));
            let calls: String = calls.iter().map(|(plan, case)| format!("\n  {plan:?}\n    {case:?}")).collect();
            format!(
                "{failure}\n  {schedule:?}, {:?}, refused on {:?}\n  (switch, host, numa, cache): {:?}{calls}",
                machine.shape(),
                machine.refuses,
                places.collect::<Vec<_>>(),
            )
        })
    };
    let outcome = attempt(Schedule::Shuffled(random.u64(..)))?;
    if outcome.refused > 0 && machine.refuses.is_none() {
        return Err(format!("refused for no reason: {calls:?}"));
    }
    if random.u8(..8) == 0 && attempt(Schedule::Timed)?.digest != outcome.digest {
        return Err(format!("the order of operands depends on the schedule: {calls:?}"));
    }
    Ok(())
}

fn accepts(algorithm: Algorithm, machine: &Machine) -> bool {
    (algorithm.info().limits)(&machine.shape()).is_some()
}

/// Sweeps one collective of one algorithm, small teams first, and gives the number of calls made.
fn sweep(algorithm: Algorithm, collective: Collective, passes: u64) -> Result<usize, String> {
    let mut made = 0;
    for (ranks, pass) in (1..=MOST_RANKS).flat_map(|ranks| (0..passes).map(move |pass| (ranks, pass))) {
        let random = &mut Rng::with_seed(pass << 16 | (ranks as u64) << 8 | collective as u64);
        let mut machines = Vec::new();
        for _ in 0..if ranks < 10 { 2 } else { 1 } {
            machines.extend(layouts(random, ranks).into_iter().filter(|machine| accepts(algorithm, machine)));
        }
        if machines.is_empty() {
            continue;
        }
        // Large teams cost the most, so each size takes only some of the layouts.
        random.shuffle(&mut machines);
        machines.truncate(if ranks < 10 { usize::MAX } else { 2 });
        let roots = if collective.is_rooted() { ranks } else { 1 };
        for team in 0..machines.len().max(roots.div_ceil(CALLS)) {
            let machine = &machines[team % machines.len()];
            let mut calls: Vec<_> =
                (0..CALLS).map(|_| draw(random, machine, algorithm, collective)).collect();
            for (index, (_, case)) in calls.iter_mut().enumerate() {
                case.root = (team * CALLS + index) % ranks;
            }
            run(random, machine, &calls)?;
            made += CALLS;
        }
    }
    Ok(made)
}

fn chosen() -> Vec<Algorithm> {
    let names = std::env::var("SWEEP").ok();
    let named = |name| names.as_ref().is_none_or(|names| names.split(',').any(|it| it.trim() == name));
    let chosen: Vec<_> = Algorithm::ALL.iter().copied().filter(|it| named(it.info().name)).collect();
    assert!(!chosen.is_empty(), "SWEEP names no algorithm");
    chosen
}

fn passes() -> u64 {
    std::env::var("SWEEP_PASSES").map_or(1, |passes| passes.parse().expect("SWEEP_PASSES is a number"))
}

#[test]
fn every_algorithm_is_right_on_every_layout_that_it_accepts() {
    let mut failures = String::new();
    for algorithm in chosen() {
        for &collective in algorithm.info().collectives {
            let name = algorithm.info().name;
            match sweep(algorithm, collective, passes()) {
                Ok(0) => failures += &format!("\n{name} {collective}: accepts no layout\n"),
                Ok(_) => {}
                Err(failure) => failures += &format!("\n{name} {collective}: {failure}\n"),
            }
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn any_algorithm_can_follow_any_other_on_one_team() {
    let (random, chosen) = (&mut Rng::with_seed(1), chosen());
    for _ in 0..50 * passes() {
        let ranks = random.usize(1..=12);
        for machine in layouts(random, ranks) {
            let suited: Vec<_> = chosen.iter().copied().filter(|&it| accepts(it, &machine)).collect();
            let call = |_| {
                let algorithm = *random.choice(&suited)?;
                let collective = pick(random, algorithm.info().collectives);
                Some(draw(random, &machine, algorithm, collective))
            };
            let calls: Vec<_> = (0..12).filter_map(call).collect();
            run(random, &machine, &calls).unwrap_or_else(|failure| panic!("{failure}"));
        }
    }
}

/// It has no rule of its own, since it runs ahead of every plan. Here a call that it leaves counts as refused.
#[test]
fn mapped_is_a_left_fold_on_symmetric_buffers_and_leaves_any_other_call_untouched() {
    for (ranks, pass) in (2..=MOST_RANKS).flat_map(|ranks| (0..passes()).map(move |pass| (ranks, pass))) {
        let random = &mut Rng::with_seed(pass << 8 | ranks as u64);
        for &collective in mapped::COLLECTIVES.iter().cycle().take(if ranks < 10 { 54 } else { 9 }) {
            let machine = layouts(random, ranks).swap_remove(0);
            let case = |_| (draw(random, &machine, Algorithm::Serial, collective).1, Order::LeftFold);
            let cases: Vec<_> = (0..CALLS).map(case).collect();
            let schedule = Schedule::Shuffled(random.u64(..));
            let outcome = check_with(&machine, schedule, &cases, async |rank, _, call| {
                mapped::run(rank, rank, call).await?.then_some(()).ok_or(Error::Refused)
            });
            let outcome =
                outcome.unwrap_or_else(|failure| panic!("{failure}\n{schedule:?}, {ranks}: {cases:?}"));
            let overlaps = |(case, _): &&(Case, _)| {
                collective == Collective::Alltoall && case.in_place && case.count > 0
            };
            let expected = cases.iter().filter(overlaps).count();
            assert!(
                outcome.refused == expected || machine.refuses.is_some(),
                "refused {}: {cases:?}",
                outcome.refused
            );
        }
    }
}
