//! `tiercoll bench`: latency and bandwidth by size, with every result checked.

mod chart;
mod series;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use series::{Row, Series};
use tiercoll::rules::{self, Selector};
use tiercoll::text::{choose, parse_size};
use tiercoll::{Collective, Element, Op, Plan};

use super::measure::{self, Case, Contender, Job, LARGEST, Launch, Mode, Timing, median, pattern};
use super::{Outcome, check_writable, cliffs, print, write};

/// Each size is timed this often, in turn with the others, so that a passing disturbance spoils none.
const ROUNDS: u32 = 7;
/// Unless sizes are given, no buffer is larger.
const COMFORTABLE: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The collectives, joined by commas, or `all`
    #[arg(value_delimiter = ',', value_parser = measure::collectives)]
    #[arg(default_value = "barrier,bcast,reduce,allreduce,allgather,alltoall")]
    collectives: Vec<Vec<Collective>>,
    /// The sizes of the vector or of one block, and ranges in which they double: `8,100,4k-1m` [default: 8 B to 2 MiB]
    #[arg(short, long, alias = "sizes", value_delimiter = ',', value_parser = sizes)]
    bytes: Vec<Vec<usize>>,
    /// Add the sizes around each rule's boundary, and name any size that is much slower than a larger one
    #[arg(long)]
    cliffs: bool,
    /// How calls are made
    #[arg(short, long, value_delimiter = ',', default_value = "blocking", ignore_case = true)]
    mode: Vec<Mode>,
    /// Also measure how much of a call hides behind computation; blocking calls are made non-blocking
    #[arg(long)]
    overlap: bool,
    /// The element types of reductions: i8 to i64, u8 to u64, f16, bf16, f32, f64
    #[arg(short = 't', long = "type", value_delimiter = ',', default_value = "f64", value_parser = element)]
    types: Vec<Element>,
    /// The operation of reductions: sum, min or max
    #[arg(long, default_value = "sum", value_parser = operation)]
    op: Op,
    /// Also time these algorithms, such as `tree,flat:segment=8k`
    #[arg(short, long, value_delimiter = ',', value_parser = super::plans::parse)]
    algorithm: Vec<Plan>,
    /// The time to spend on each figure
    #[arg(long, default_value = "50ms", value_parser = measure::duration)]
    time: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also draw the latencies into this file
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    launch: Launch,
}

fn sizes(text: &str) -> Result<Vec<usize>, String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (parse_size(low)?, parse_size(high)?) {
        (0, _) => Err("the smallest size is 1".into()),
        (low, high) if low > high => Err("this range ends before it starts".into()),
        (_, high) if high > LARGEST => Err("the largest size is 1 GiB".into()),
        (low, high) => Ok((0..).map(|doublings| low << doublings).take_while(|&size| size <= high).collect()),
    }
}

fn element(word: &str) -> Result<Element, String> {
    let word = rules::element(word).map_or(word, |element| element.name());
    choose("type that bench can check", word, pattern::ELEMENTS.map(|element| (element.name(), element)))
}

fn operation(word: &str) -> Result<Op, String> {
    let word = rules::operation(word).map_or(word, |op| op.name());
    choose("operation that bench can check", word, pattern::OPERATIONS.map(|op| (op.name(), op)))
}

impl Arguments {
    /// The cases of one series, smallest first. A reduction's sizes are rounded up to whole elements.
    fn cases(&self, job: &Job, collective: Collective, element: Element) -> Vec<Case> {
        let case = |bytes| Case { collective, bytes, element, op: self.op };
        if collective == Collective::Barrier {
            return vec![case(0)];
        }
        let (mut sizes, shape) = (self.bytes.concat(), job.team.shape());
        if sizes.is_empty() {
            sizes = (3..=21).step_by(2).map(|power| 1 << power).collect();
            sizes.retain(|&bytes| case(bytes).extent(shape.ranks) <= COMFORTABLE);
        }
        let unit = case(0).query().element;
        if self.cliffs {
            sizes = cliffs::with_boundaries(
                &sizes,
                &Selector::new(job.team.settings(), &shape),
                collective,
                unit,
            );
        }
        let whole: BTreeSet<usize> = sizes.iter().map(|bytes| bytes.next_multiple_of(unit)).collect();
        whole.into_iter().map(case).collect()
    }

    fn measure(&self, job: &Job, cases: &[Case], mode: Mode) -> Outcome<Series> {
        let forced = self.algorithm.iter().map(|&plan| Contender::Forced(plan));
        let contenders: Vec<Contender> =
            [Contender::Rules].into_iter().chain(job.host().map(|_| Contender::Host)).chain(forced).collect();
        let timing = Timing { mode, effort: self.time / ROUNDS, compute: Duration::ZERO };
        // For each case and contender, each round's time and the part of it that was not hidden.
        let mut samples = vec![vec![Vec::new(); contenders.len()]; cases.len()];
        for round in 0..ROUNDS as usize {
            for (&case, samples) in cases.iter().zip(&mut samples) {
                let workload = job.workload(case);
                // Each round starts with another contender, since what ran before leaves its trace in the caches.
                let turns = (round..round + contenders.len()).map(|turn| turn % contenders.len());
                for turn in turns.filter(|&turn| job.can_run(contenders[turn], case, mode)) {
                    let (contender, samples) = (contenders[turn], &mut samples[turn]);
                    let seconds = job.time(contender, &workload, timing)?;
                    let computing = Timing { compute: Duration::from_secs_f64(seconds), ..timing };
                    let exposed =
                        self.overlap.then(|| job.time(contender, &workload, computing)).transpose()?;
                    samples.push((seconds, exposed));
                }
            }
        }
        let mut rows = Vec::new();
        for (&case, samples) in cases.iter().zip(&samples) {
            for (&contender, samples) in contenders.iter().zip(samples) {
                let seconds = median(samples.iter().map(|sample| sample.0));
                let exposed = median(samples.iter().filter_map(|sample| sample.1));
                rows.extend(seconds.map(|seconds| Row::new(job, case, mode, contender, seconds, exposed)));
            }
        }
        Ok(Series::new(cases, mode, &contenders, rows))
    }

    fn work(&self, job: &Job) -> Outcome<()> {
        let speaks = job.is_first() && !self.json;
        if job.is_first() {
            self.chart.as_deref().map(check_writable).transpose()?;
        }
        if speaks {
            print(&format!("{}. Times are the slowest rank's; every result is checked.\n", job.layout()))?;
        }
        let waits_later =
            |&mode: &Mode| if self.overlap && mode == Mode::Blocking { Mode::Nonblocking } else { mode };
        let mut modes: Vec<Mode> = self.mode.iter().map(waits_later).collect();
        modes.dedup();
        let mut all = Vec::new();
        for collective in self.collectives.concat() {
            for &element in if collective.reduces() { &self.types[..] } else { &[Element::U8] } {
                for &mode in &modes {
                    let series = self.measure(job, &self.cases(job, collective, element), mode)?;
                    if speaks {
                        let cliffs = if self.cliffs { series.cliffs() } else { String::new() };
                        print(&format!("\n{}\n{}{cliffs}", series.title, series.table()))?;
                    }
                    all.push(series);
                }
            }
        }
        if !job.is_first() {
            return Ok(());
        }
        if self.json {
            let (rows, shape): (Vec<&Row>, _) =
                (all.iter().flat_map(|series| &series.rows).collect(), job.team.shape());
            print(&format!(
                "{:#}\n",
                serde_json::json!({ "ranks": shape.ranks, "nodes": shape.nodes, "transport": job.team.transport(), "mpi": job.host(), "rows": rows })
            ))?;
        }
        self.chart.iter().try_for_each(|path| write(path, &chart::draw(&job.layout(), &all)?))
    }
}

pub fn main(arguments: Arguments) -> Outcome {
    let bytes = arguments.bytes.concat().into_iter().max().unwrap_or(0);
    let case = |collective| Case { collective, bytes, element: Element::U8, op: arguments.op };
    let fits = |ranks| {
        arguments
            .collectives
            .iter()
            .flatten()
            .try_for_each(|&collective| measure::check_extent(case(collective), ranks))
    };
    arguments.launch.run(fits, |job| arguments.work(job))
}
