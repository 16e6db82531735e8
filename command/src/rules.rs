//! `tiercoll rules`: checks a table for rules that never decide a call, and shows the whole table.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use tiercoll::offload::Target;
use tiercoll::rules::{BUILT_IN, Ranges, Rule, Selector};
use tiercoll::settings::read_file;
use tiercoll::text::{counted, table};
use tiercoll::{Collective, Element, Kernel, Op, Query, Settings};
use tiercoll_algorithms::Shape;

use super::{Outcome, print};

/// The most ranks that a team is taken to have.
const MOST_RANKS: usize = 1 << 30;
/// The comparisons of a rule with a call or a team, after which the check of a table gives up: a few seconds' worth.
const EFFORT: usize = 300_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Validate rules, and name those that can never decide a call
    Check {
        /// A file to check by itself [default: the rules that a job started here would have]
        file: Option<PathBuf>,
    },
    /// List all rules in the order that they are tried, each with its source
    Show {
        /// A file to list by itself
        file: Option<PathBuf>,
    },
}

/// The numbers within `own` at which something may change: the ends of everyone's ranges, and their neighbours.
fn landmarks<'a>(own: &Ranges, all: impl Iterator<Item = &'a Ranges>, extra: &[usize]) -> BTreeSet<usize> {
    let ends = all.flat_map(|ranges| &ranges.0).flat_map(|range| [*range.start(), *range.end()]);
    let around = ends.flat_map(|end| [end.saturating_sub(1), end, end.saturating_add(1)]);
    around.chain(extra.iter().copied()).filter(|&number| own.contains(number)).collect()
}

/// Teams that tell `rules` apart, within the conditions of the last.
fn shapes(rules: &[Rule]) -> impl Iterator<Item = Shape> {
    let counts = |field: fn(&Rule) -> &Ranges, extra: &[usize]| -> Vec<usize> {
        let all = landmarks(field(&rules[rules.len() - 1]), rules.iter().map(field), extra);
        all.into_iter().filter(|count| (1..=MOST_RANKS).contains(count)).collect()
    };
    let ranks = counts(|rule| &rule.ranks, &[1, 2, 3, 9, 1 << 10, 1 << 20]);
    let (nodes, most) =
        (counts(|rule| &rule.nodes, &[1, 2, 3]), counts(|rule| &rule.ranks_per_node, &[1, 2, 9]));
    // Each count also limits the others, so the teams at those limits are tried too.
    let pairs = nodes.into_iter().flat_map(move |nodes| {
        let filled =
            ranks.iter().flat_map(|&ranks| [ranks.div_ceil(nodes), (ranks + 1).saturating_sub(nodes)]);
        let (all, ranks): (BTreeSet<usize>, _) =
            (most.iter().copied().chain(filled).collect(), ranks.clone());
        all.into_iter().filter(|&most| most > 0).map(move |most| (nodes, most, ranks.clone()))
    });
    pairs.flat_map(|(nodes, ranks_per_node, ranks)| {
        let possible =
            ranks.into_iter().map(|ranks| ranks.clamp(nodes + ranks_per_node - 1, nodes * ranks_per_node));
        let shape = move |ranks, shared_cache| Shape {
            ranks,
            nodes,
            ranks_per_node,
            blocked: true,
            single_copy: true,
            shared_cache,
        };
        possible
            .collect::<BTreeSet<_>>()
            .into_iter()
            .flat_map(move |ranks| [shape(ranks, true), shape(ranks, false)])
    })
}

/// Calls that tell `rules` apart, within the conditions of the last.
fn queries(rules: &[Rule]) -> Vec<Query> {
    let rule = &rules[rules.len() - 1];
    let sizes = landmarks(&rule.bytes, rules.iter().map(|rule| &rule.bytes), &[]);
    let pairs = Element::ALL.into_iter().flat_map(|element| Op::ALL.map(|op| (element, op)));
    let typed = !rule.elements.is_empty() || !rule.operations.is_empty();
    let kinds: Vec<_> =
        pairs.filter(|&(element, op)| Kernel::find(element, op).is_some()).map(Some).collect();
    let mut queries = Vec::new();
    for collective in Collective::ALL.into_iter().filter(|&collective| rule.is_about(collective)) {
        let sized = collective.has_size() && collective != Collective::Barrier;
        for &bytes in sizes.iter().filter(|&&bytes| sized == (bytes > 0)) {
            let query = |&predefined| Query { collective, bytes, element: 1, commutes: true, predefined };
            queries.extend(if typed { &kinds[..] } else { &[None] }.iter().map(query));
        }
    }
    queries
}

fn overlap(one: &Rule, other: &Rule) -> bool {
    let meet = |a: &Ranges, b: &Ranges| {
        a.0.iter().any(|a| b.0.iter().any(|b| a.start() <= b.end() && b.start() <= a.end()))
    };
    meet(&one.bytes, &other.bytes)
        && meet(&one.ranks, &other.ranks)
        && meet(&one.nodes, &other.nodes)
        && meet(&one.ranks_per_node, &other.ranks_per_node)
        && Collective::ALL
            .into_iter()
            .any(|collective| one.is_about(collective) && other.is_about(collective))
}

/// What is wrong with `rule` after those `before` it, if anything. `effort` is what may still be spent.
fn fault(before: &[Rule], rule: &Rule, effort: &mut usize) -> Outcome<Option<String>> {
    let rules = before.iter().chain([rule]).cloned().collect();
    // A rule for the trees is judged in a job that has some, and any other in a job that has none.
    let with =
        |rules| Settings { rules, sharp: rule.offloads().then_some(Target::Hardware), ..Settings::default() };
    let (all, alone) = (with(rules), with(vec![rule.clone()]));
    let (queries, mut winners) = (queries(&all.rules), Vec::new());
    let mut spend = |work: usize| {
        *effort = effort
            .checked_sub(work)
            .ok_or("the rules are valid, but too intricate to search for shadowed ones")?;
        Ok::<_, &str>(())
    };
    for shape in shapes(&all.rules) {
        spend(20)?;
        if !rule.fits(&shape) {
            continue;
        }
        spend(100 * (all.rules.len() + 2 * BUILT_IN.len()))?;
        let (among_all, by_itself) = (Selector::new(&all, &shape), Selector::new(&alone, &shape));
        let decides = |selector: &Selector, settings: &Settings, query: &Query| {
            let mut deciders = selector
                .deciding(settings, query)
                .into_iter()
                .chain(selector.deciding_within(settings, query));
            deciders.any(|decider| std::ptr::eq(decider, &settings.rules[settings.rules.len() - 1]))
        };
        for query in queries.iter().filter(|query| decides(&by_itself, &alone, query)) {
            spend(all.rules.len() + 10)?;
            // A rule that comes second is still of use where the first cannot keep a reduction's order.
            let in_order =
                Query { commutes: !query.collective.reduces() || query.predefined.is_some(), ..*query };
            if decides(&among_all, &all, query) || decides(&among_all, &all, &in_order) {
                return Ok(None);
            }
            let stage = among_all.deciding_within(&all, query).filter(|_| rule.node_stage().is_some());
            winners
                .extend(stage.or(among_all.deciding(&all, query)).filter(|winner| !winners.contains(winner)));
        }
    }
    Ok(Some(match &winners[..] {
        [] => "never applies: its algorithm can run no call that meets its conditions".into(),
        winners => {
            let named: String =
                winners.iter().map(|winner| format!("\n    {winner}  ({})", winner.origin)).collect();
            format!("is shadowed, since the first rule that matches wins:{named}")
        }
    }))
}

fn check(rules: &[Rule]) -> Outcome {
    let (mut effort, mut faults) = (EFFORT, 0);
    for (index, rule) in rules.iter().enumerate() {
        // Rules for GPU buffers alone are a table of their own, which comes before the others.
        let bare = |rule: &Rule| Rule { memory: Vec::new(), ..rule.clone() };
        let rivals = rules[..index].iter().filter(|other| other.is_for_devices() == rule.is_for_devices());
        let rivals: Vec<Rule> = rivals.filter(|other| overlap(other, rule)).map(bare).collect();
        if let Some(fault) = fault(&rivals, &bare(rule), &mut effort)? {
            faults += 1;
            print(&format!("{}: {rule} {fault}\n", rule.origin))?;
        }
    }
    let verdict = if faults == 0 {
        "each can decide a call".into()
    } else {
        format!("{faults} can never decide a call")
    };
    print(&format!("{}; {verdict}.\n", counted(rules.len(), "valid rule")))?;
    Ok(if faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn main(Arguments { action }: Arguments) -> Outcome {
    let (Action::Check { file } | Action::Show { file }) = &action;
    let mut settings = if file.is_some() { Settings::default() } else { super::settings()? };
    file.iter().try_for_each(|file| read_file(&mut settings, file))?;
    match action {
        Action::Check { .. } => check(&settings.rules),
        Action::Show { file } => {
            let rules = settings.rules.iter().chain(BUILT_IN.iter().filter(|_| file.is_none()));
            print(&table(&["rule", "source"], rules.map(|rule| vec![rule.to_string(), rule.origin.clone()])))
        }
    }
}
