//! `tiercoll simulate`: the real algorithms on a described machine.

use serde::Serialize;
use tiercoll::rules::{self, Rule, Selector};
use tiercoll::text::{self, choose, parse_size, printable};
use tiercoll::{Algorithm, Collective, Plan, Query, Reduction};
use tiercoll_algorithms::simulator::{Case, Costs, Failure, Level, Machine, check};
use tiercoll_algorithms::{Location, Parameters};

use super::{Outcome, cliffs};

const MOST_RANKS: usize = 1 << 20;
const MOST_PER_NODE: i64 = 4096;

/// What `tiercoll simulate` takes.
#[derive(clap::Args)]
pub struct Arguments {
    /// The collectives, joined by commas.
    #[arg(required = true, value_delimiter = ',', value_parser = rules::collective)]
    collectives: Vec<Collective>,
    /// The sizes of the vector, or of one block.
    #[arg(long, value_delimiter = ',', default_value = "8,1k,32k,1m", value_parser = parse_size)]
    bytes: Vec<usize>,
    /// The bytes of one element of a reduction.
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    element: u32,
    /// What to run in place of the rules' choice, such as `flat:segment=8k`. May be repeated.
    #[arg(long, short, value_parser = super::plan)]
    algorithm: Vec<Plan>,
    /// Run every algorithm that can serve the call, beside the rules' choice.
    #[arg(long)]
    compare: bool,
    /// Add the sizes around each rule's boundary, and name any size that is much slower than a larger one.
    #[arg(long, conflicts_with = "algorithm")]
    cliffs: bool,
    /// Print JSON.
    #[arg(long)]
    json: bool,
    /// Give up on a call after this many operations, of which a core does a few million a second.
    #[arg(long, default_value_t = 100_000_000)]
    budget: u64,
    #[command(flatten)]
    machine: Description,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The machine")]
struct Description {
    /// The number of nodes.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// The ranks on each node.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MOST_PER_NODE))]
    ranks_per_node: u32,
    /// The ranks that share a last-level cache.
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_cache: u32,
    /// The ranks that share a NUMA node.
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_numa: u32,
    /// The nodes that share a switch [default: all]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    nodes_per_switch: Option<u32>,
    /// Deal the ranks to the nodes in turn, not in blocks.
    #[arg(long)]
    round_robin: bool,
    /// Change figures of the model, in seconds and bytes a second: `switch.latency=20e-6,reduce=5e9`.
    #[arg(long, value_delimiter = ',', value_name = "NAME=VALUE")]
    costs: Vec<String>,
}

impl Description {
    fn build(&self) -> Result<Machine, String> {
        let (nodes, each) = (self.nodes, self.ranks_per_node);
        if nodes as usize * each as usize > MOST_RANKS {
            return Err(format!("{nodes} nodes of {each} ranks are more than {MOST_RANKS} ranks"));
        }
        let location = |rank: u32| {
            let (node, member) =
                if self.round_robin { (rank % nodes, rank / nodes) } else { (rank / each, rank % each) };
            Location {
                switch: (node / self.nodes_per_switch.unwrap_or(nodes)).into(),
                host: node.into(),
                numa: member / self.ranks_per_numa,
                cache: member / self.ranks_per_cache,
            }
        };
        let mut machine = Machine::new((0..nodes * each).map(location).collect());
        for text in &self.costs {
            set(&mut machine.costs, text).map_err(|why| format!("--costs `{}`: {why}", printable(text)))?;
        }
        Ok(machine)
    }
}

/// Applies one `NAME=VALUE`.
fn set(costs: &mut Costs, text: &str) -> Result<(), String> {
    let (name, value) = text.split_once('=').ok_or("it is not NAME=VALUE")?;
    let (name, value) = (name.trim(), value.trim());
    if name.eq_ignore_ascii_case("eager") {
        return parse_size(value).map(|bytes| costs.eager = bytes);
    }
    if name.eq_ignore_ascii_case("stall") {
        let share = value.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        return share
            .map(|share| costs.stall = share)
            .ok_or("it is a share from 0 to 1, such as 0.25".into());
    }
    let Costs { cache, numa, host, switch, cluster, copy, reduce, attach, pin, .. } = costs;
    let (figure, is_speed) = if let Some((level, figure)) = name.split_once('.') {
        let levels =
            [("cache", cache), ("numa", numa), ("host", host), ("switch", switch), ("cluster", cluster)];
        let Level { latency, overhead, bandwidth, shared } = choose("level", level, levels)?;
        let times = [("latency", (latency, false)), ("overhead", (overhead, false))];
        choose(
            "figure",
            figure,
            times.into_iter().chain([("bandwidth", (bandwidth, true)), ("shared", (shared, true))]),
        )?
    } else {
        let figures = [
            ("copy", (copy, true)),
            ("reduce", (reduce, true)),
            ("pin", (pin, true)),
            ("attach", (attach, false)),
        ];
        choose("figure", name, figures)
            .map_err(|why| why + " (a level's figures go by LEVEL.FIGURE, as in switch.latency)")?
    };
    *figure = match value.parse::<f64>() {
        Ok(speed) if is_speed && speed >= 1.0 => speed,
        Ok(time) if !is_speed && (0.0..=1e3).contains(&time) => time.abs(),
        _ if is_speed => return Err("a speed is a plain number of bytes a second, such as 12.5e9".into()),
        _ => return Err("a time is a plain number of seconds up to 1000, such as 2e-6".into()),
    };
    Ok(())
}

/// The inverse of [`plan`](super::plan).
fn describe(plan: &Plan) -> String {
    Rule { plan: Some(*plan), ..Rule::default() }.action().split_off(1)
}

#[derive(Serialize)]
struct Row {
    collective: &'static str,
    bytes: usize,
    algorithm: String,
    /// Whether the rules pick it.
    chosen: bool,
    /// Nothing, if it went past the budget.
    #[serde(flatten)]
    figures: Option<Figures>,
}

#[derive(Serialize)]
struct Figures {
    simulated_microseconds: f64,
    rounds: usize,
    network_messages: u64,
    network_bytes: u64,
    switch_bytes: u64,
    cache_lines: u64,
    scratch_bytes: usize,
}

/// Runs the command.
pub fn main(arguments: Arguments) -> Outcome {
    let mut machine = arguments.machine.build()?;
    machine.budget = arguments.budget;
    let (selector, mut rows) = (Selector::new(&super::settings()?, &machine.shape()), Vec::new());
    let mut verdicts = String::new();
    for &collective in &arguments.collectives {
        let element = if collective.reduces() { arguments.element as usize } else { 1 };
        let sizes = match collective {
            Collective::Barrier => vec![0],
            _ if arguments.cliffs => {
                cliffs::with_boundaries(&arguments.bytes, &selector, collective, element)
            }
            _ => arguments.bytes.clone(),
        };
        let first = rows.len();
        for bytes in sizes {
            rows.extend(arguments.rows(&machine, &selector, collective, bytes)?);
        }
        if arguments.cliffs {
            let time = |row: &Row| Some((row.bytes, row.figures.as_ref()?.simulated_microseconds));
            let times: Vec<_> = rows[first..].iter().filter(|row| row.chosen).filter_map(time).collect();
            verdicts += &cliffs::verdict(collective.name(), &times);
        }
    }
    super::print(&if arguments.json {
        format!("{:#}\n", serde_json::json!({ "rows": rows }))
    } else {
        table(&rows) + &verdicts
    })
}

impl Arguments {
    /// Simulates one call with each plan that is asked for, and gives the fastest first.
    fn rows(
        &self,
        machine: &Machine,
        selector: &Selector,
        collective: Collective,
        bytes: usize,
    ) -> Result<Vec<Row>, String> {
        let element = if collective.reduces() { self.element as usize } else { 1 };
        if !bytes.is_multiple_of(element) {
            return Err(format!("{bytes} bytes are not whole elements of {element}: see --element"));
        }
        let size = if collective.has_size() { bytes } else { 0 };
        let chosen = selector.select(&Query::sized(collective, size, element, &Reduction::None)).copied();
        let mut plans = self.algorithm.clone();
        if self.compare {
            plans.extend(chosen);
            plans.extend(
                // The simulator only stands in for aggregation trees, so their time would mean nothing.
                Algorithm::ALL
                    .iter()
                    .filter(|&&algorithm| algorithm != Algorithm::Sharp)
                    .map(|&algorithm| Plan { algorithm, parameters: Parameters::default() }),
            );
        } else if plans.is_empty() {
            plans.push(
                chosen.map_err(|why| format!("{collective} of {bytes} bytes goes to the host: {why}"))?,
            );
        }

        let (case, mut rows) = (Case { element, ..Case::new(collective, bytes / element) }, Vec::new());
        for (index, plan) in plans.iter().enumerate().filter(|&(index, plan)| !plans[..index].contains(plan))
        {
            let figures = match check(machine, plan, &case) {
                Ok(outcome) => Some(Figures {
                    simulated_microseconds: outcome.time * 1e6,
                    rounds: outcome.rounds,
                    network_messages: outcome.messages,
                    network_bytes: outcome.network_bytes,
                    switch_bytes: outcome.switch_bytes,
                    cache_lines: outcome.lines,
                    scratch_bytes: outcome.scratch,
                }),
                Err(Failure::TooLong(_)) => None,
                Err(Failure::Unsuitable(_)) if index >= self.algorithm.len() => continue,
                Err(failure) => return Err(format!("{}, {bytes} bytes: {failure}", describe(plan))),
            };
            let (algorithm, chosen) = (describe(plan), chosen == Ok(*plan));
            rows.push(Row { collective: collective.name(), bytes, algorithm, chosen, figures });
        }
        let time = |row: &Row| row.figures.as_ref().map_or(f64::INFINITY, |it| it.simulated_microseconds);
        rows.sort_by(|one, other| time(one).total_cmp(&time(other)));
        Ok(rows)
    }
}

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let algorithm = format!("{}{}", row.algorithm, if row.chosen { " *" } else { "" });
        let mut cells = vec![row.collective.into(), text::size(row.bytes), algorithm];
        match &row.figures {
            Some(figures) => cells.extend([
                format!("{:.2}", figures.simulated_microseconds),
                figures.rounds.to_string(),
                figures.network_messages.to_string(),
                text::volume(figures.network_bytes),
                figures.cache_lines.to_string(),
            ]),
            None => cells.extend(["past --budget", "", "", "", ""].map(String::from)),
        }
        cells
    };
    let headings = [
        "collective",
        ">size",
        "algorithm",
        ">simulated µs",
        ">rounds",
        ">messages",
        ">between nodes",
        ">cache lines",
    ];
    text::table(&headings, rows.iter().map(cells))
        + "\n* The rules' choice. Times are modelled, not measured.\n"
}
