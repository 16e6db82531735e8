//! `tiercoll simulate`: the real algorithms on a described machine.

mod machine;

use machine::Description;
use serde::Serialize;
use tiercoll::rules::{self, Selector};
use tiercoll::text::{self, parse_size};
use tiercoll::{Collective, Plan, Query, Reduction};
use tiercoll_algorithms::simulator::{Case, Failure, Machine, check};

use super::{Outcome, cliffs, plans};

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
    #[arg(long, short, value_parser = plans::parse)]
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
            plans.extend(plans::plain());
        } else if plans.is_empty() {
            plans.push(
                chosen.map_err(|why| format!("{collective} of {bytes} bytes goes to the host: {why}"))?,
            );
        }

        let (case, mut rows) = (Case { element, ..Case::new(collective, bytes / element) }, Vec::new());
        for (index, plan) in plans.iter().enumerate().filter(|&(index, plan)| !plans[..index].contains(plan))
        {
            let algorithm = plans::action(*plan).split_off(1);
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
                Err(failure) => return Err(format!("{algorithm}, {bytes} bytes: {failure}")),
            };
            let chosen = chosen == Ok(*plan);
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
