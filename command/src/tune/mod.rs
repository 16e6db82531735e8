//! `tiercoll tune`: times the candidates for each call, and writes the rules that beat the built-in ones.

mod transport;
mod verdict;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tiercoll::rules::Rule;
use tiercoll::settings::{FILE_VERSION, Value};
use tiercoll::text::{counted, parse_size, printable};
use tiercoll::{Collective, Element, Op, Plan};
use tiercoll_algorithms::{Parameters, Shape};
use verdict::{Cell, FEWEST_ROUNDS};

use super::measure::{self, Case, Contender, Job, Launch, Mode, Timing};
use super::{Outcome, check_writable, plans, print, write};

/// How every file that this command writes begins.
const HEADER: &str = "# Written by `tiercoll tune`";
/// The time is dealt out for about this many rounds over all the cells.
const ROUNDS: f64 = 30.0;
/// No buffer is larger.
const LARGEST: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The collectives, joined by commas
    #[arg(value_delimiter = ',', value_parser = measure::collectives, default_value = "all")]
    collectives: Vec<Vec<Collective>>,
    /// The time to spend
    #[arg(long, alias = "budget", default_value = "2min", value_parser = measure::duration)]
    time: Duration,
    /// The largest size to measure; what wins there is used for all larger ones
    #[arg(long, default_value = "4MiB", value_parser = parse_size)]
    max_bytes: usize,
    /// The rule file to write. It replaces only a file that this command wrote
    #[arg(short, long, default_value = "tiercoll-rules.toml")]
    output: PathBuf,
    #[command(flatten)]
    launch: Launch,
}

/// The powers of two and, from 1 KiB, the sizes halfway between: what wins at a power of two may lose beside it.
fn sizes() -> impl Iterator<Item = usize> {
    (3..).flat_map(|power| [1 << power].into_iter().chain((power >= 10).then(|| 3 << (power - 1))))
}

/// The plans worth trying: each algorithm as it is, and `usual` with each parameter changed.
fn candidates(shape: &Shape, case: Case, usual: Plan) -> Vec<Plan> {
    let was = usual.parameters;
    let radices = [2, 4, 8].into_iter().filter(|&radix| shape.nodes > radix.max(4) as usize / 2);
    let leaders = [1, 2, 4, 8].into_iter().filter(|&leaders| shape.ranks_per_node >= leaders.max(2) as usize);
    let segments = [8 << 10, 64 << 10, 512 << 10].into_iter().filter(|&segment| case.bytes > segment);
    let mut changed: Vec<Parameters> = Vec::new();
    if shape.nodes > 1 {
        changed.extend(radices.map(|radix| Parameters { radix, ..was }));
        changed.extend(leaders.map(|leaders| Parameters { leaders, ..was }));
        changed.extend(segments.map(|segment| Parameters { segment, ..was }));
    }
    if was.threshold > 0 {
        changed
            .extend([was.threshold / 4, was.threshold * 4].map(|threshold| Parameters { threshold, ..was }));
    }
    let varied = changed.into_iter().map(|parameters| Plan { parameters, ..usual });
    plans::plain().chain(varied).filter(|&plan| plan != usual).collect()
}

impl Arguments {
    /// The calls that have more than one candidate, by collective and then by size.
    fn cells(&self, job: &Job) -> Outcome<Vec<Cell>> {
        let (shape, mut cells) = (job.team.shape(), Vec::new());
        let named = self.collectives.concat();
        for collective in Collective::ALL.into_iter().filter(|collective| named.contains(collective)) {
            let sizes = match collective {
                Collective::Barrier => vec![0],
                _ => sizes().take_while(|&bytes| bytes <= self.max_bytes.clamp(8, LARGEST)).collect(),
            };
            let cases =
                sizes.into_iter().map(|bytes| Case { collective, bytes, element: Element::F64, op: Op::Sum });
            for case in cases.filter(|case| case.extent(shape.ranks) <= LARGEST) {
                let usual = job.usual(case)?;
                let others = candidates(&shape, case, usual)
                    .into_iter()
                    .map(Contender::Forced)
                    .chain(job.host().map(|_| Contender::Host));
                let others: Vec<Contender> =
                    others.filter(|&other| job.can_run(other, case, Mode::Blocking)).collect();
                if !others.is_empty() {
                    cells.push(Cell::new(case, Contender::Forced(usual), others));
                }
            }
        }
        Ok(cells)
    }

    /// Times every cell's candidates in turn, round after round, until `self.time` has passed since `start`.
    fn race(&self, job: &Job, cells: &mut [Cell], start: Instant, bar: &ProgressBar) -> Outcome<()> {
        let timings: usize = cells.iter().map(|cell| cell.entrants.len()).sum();
        let effort = self.time.div_f64(ROUNDS * timings.max(1) as f64).min(Duration::from_millis(20));
        let timing = Timing { mode: Mode::Blocking, effort, compute: Duration::ZERO };
        for round in (0..4 * ROUNDS as usize).take_while(|_| timings > 0) {
            for cell in cells.iter_mut() {
                let [elapsed] = job.most([start.elapsed().as_secs_f64()])?;
                if elapsed >= self.time.as_secs_f64() {
                    return Ok(());
                }
                bar.set_position(elapsed as u64);
                bar.set_message(format!("round {}, {}", round + 1, cell.case.collective));
                let workload = job.workload(cell.case);
                cell.run_round(|contender| job.time(contender, &workload, timing))?;
            }
        }
        Ok(())
    }

    fn check_output(&self) -> Outcome<()> {
        let existing = std::fs::read(&self.output).ok().filter(|_| self.output.is_file()).unwrap_or_default();
        if !existing.is_empty() && !existing.starts_with(HEADER.as_bytes()) {
            let name = printable(&self.output.to_string_lossy());
            return Err(
                format!("{name} exists, and `tiercoll tune` did not write it; name another with -o").into()
            );
        }
        check_writable(&self.output)
    }

    fn work(&self, job: &Job) -> Outcome<()> {
        let (start, mut bar) = (Instant::now(), ProgressBar::hidden());
        if job.is_first() {
            self.check_output()?;
            print(&format!("Tuning {} for up to {}.\n", job.layout(), self.time.show()))?;
            let style =
                ProgressStyle::with_template("[{bar:30}] {pos}/{len} s  {msg}")?.progress_chars("=> ");
            bar = ProgressBar::new(self.time.as_secs()).with_style(style);
        }
        bar.set_message("transports");
        let faster = transport::faster(job, self.time / 8)?;
        let (usual, job) = (job, faster.as_ref().map_or(job, |(job, _)| job));
        let mut cells = self.cells(job)?;
        self.race(job, &mut cells, start, &bar)?;
        bar.finish_and_clear();
        faster.iter().try_for_each(|(job, _)| job.close())?;
        if !job.is_first() {
            return Ok(());
        }
        let rounds = cells.iter().map(Cell::rounds).min();
        if rounds.is_some_and(|rounds| rounds < FEWEST_ROUNDS) {
            let advice = "give more --time, fewer collectives or a lower --max-bytes";
            return Err(format!(
                "the time ran out before each call was timed {FEWEST_ROUNDS} times; {advice}"
            )
            .into());
        }
        let shape = job.team.shape();
        let (ranks, nodes) = ((shape.ranks..=shape.ranks).into(), (shape.nodes..=shape.nodes).into());
        let here = Rule { ranks, nodes, ..Rule::default() };
        let by_collective = cells.chunk_by(|a, b| a.case.collective == b.case.collective);
        let rules: Vec<(Rule, f64)> = by_collective.flat_map(|cells| verdict::rules(cells, &here)).collect();
        let transports = faster.as_ref().map_or(String::new(), |(job, gain)| {
            let (best, usual) = (job.team.transport(), usual.team.transport());
            format!("transports = \"shm,{best},{usual}\"  # {best} is {gain:.2}x as fast as {usual}\n")
        });
        self.deliver(job, &transports, &rules)
    }

    fn deliver(&self, job: &Job, transports: &str, rules: &[(Rule, f64)]) -> Outcome<()> {
        let quoted: Vec<String> = rules.iter().map(|(rule, _)| format!("\"{rule}\",")).collect();
        let width = quoted.iter().map(String::len).max().unwrap_or(0);
        let line =
            |(text, (_, gain)): (&String, &(Rule, f64))| format!("  {text:width$}  # {gain:.2}x as fast\n");
        let lines: String = quoted.iter().zip(rules).map(line).collect();
        let about = format!("{HEADER} {} for {}.", env!("CARGO_PKG_VERSION"), job.layout());
        let legend =
            "# Each figure compares a rule with the built-in ones, as measured over the rule's sizes.";
        write(
            &self.output,
            &format!("{about}\n{legend}\nversion = {FILE_VERSION}\n{transports}rules = [\n{lines}]\n"),
        )?;

        let path = std::path::absolute(&self.output)?.to_string_lossy().into_owned();
        let found = match rules.len() {
            0 => "Nothing beats the built-in rules by more than noise.\n".into(),
            count => format!("Found {} to put ahead of the built-in ones:\n{lines}", counted(count, "rule")),
        };
        let quoted = shlex::try_quote(&path)?;
        print(&format!("{transports}{found}To use the file:\n  export TIERCOLL_RULES_FILE={quoted}\n"))
            .map(drop)
    }
}

pub fn main(arguments: Arguments) -> Outcome {
    arguments.launch.run(|_| Ok(()), |job| arguments.work(job))
}
