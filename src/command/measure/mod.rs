//! What `bench` and `tune` share: starting the ranks, and timing checked calls.

mod local;
pub mod pattern;
mod timer;
mod workload;

use std::process::ExitCode;

use tiercoll::rules::Selector;
use tiercoll::settings::{Value, launcher_rank};
use tiercoll::text::{counted, volume};
use tiercoll::{Bootstrap, Call, Collective, Context, Element, Op, Query, Reduction, Settings, Span, Team};
pub use timer::{Contender, Mode, Timing};
pub use workload::{Case, Workload};

use super::Outcome;
use super::info::allowed_cpus;

/// The largest buffer of one rank, which also keeps counts within an `int`.
pub const LARGEST: usize = 1 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "The ranks")]
pub struct Launch {
    /// Start this many ranks on this machine [default: one for each CPU]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    ranks: Option<u16>,
    /// Be one of this many ranks that the command has started
    #[arg(long, hide = true)]
    local_ranks: Option<usize>,
}

impl Launch {
    /// Runs `work` on every rank. `check` is first asked whether the arguments suit that many ranks.
    pub fn run(
        &self,
        check: impl Fn(usize) -> Outcome<()>,
        work: impl FnOnce(&Job) -> Outcome<()>,
    ) -> Outcome {
        let settings = Settings::from_env()?;
        let Some(ranks) = self.local_ranks else {
            if launcher_rank().is_some_and(|rank| rank > 0) {
                return Err("under a launcher, leave out -n: the launcher has started the ranks".into());
            }
            let ranks = self.ranks.map_or(allowed_cpus().len().max(2), usize::from);
            check(ranks)?;
            return local::launch(ranks);
        };
        let bootstrap = local::Local::enter(settings.rank.unwrap_or(0), ranks)?;
        let job = Job::join(&bootstrap, settings)?;
        work(&job)?;
        job.finish()
    }
}

/// This rank's view of the ranks that measure together.
pub struct Job {
    pub team: Team,
    /// The built-in rules, for the calls that keep the ranks in step: a user's rule may leave those to a host.
    built_in: Selector,
}

impl Job {
    fn join(bootstrap: &dyn Bootstrap, settings: Settings) -> Outcome<Self> {
        let team = Team::join(&Context::new(settings, None), bootstrap);
        let team = team.map_err(|reason| format!("the ranks cannot use tiercoll: {reason}"))?;
        Ok(Self { built_in: Selector::new(&Settings::default(), &team.shape()), team })
    }

    fn finish(self) -> Outcome {
        self.barrier()?;
        self.team.context().shut_down();
        if self.is_first() {
            self.team.context().report.deliver();
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Whether this is the rank that speaks.
    pub fn is_first(&self) -> bool {
        self.team.rank() == 0
    }

    /// `4 ranks on 2 nodes`.
    pub fn layout(&self) -> String {
        let shape = self.team.shape();
        format!("{} on {}", counted(shape.ranks, "rank"), counted(shape.nodes, "node"))
    }

    pub fn workload(&self, case: Case) -> std::sync::Arc<Workload> {
        Workload::new(case, self.team.rank(), self.team.shape().ranks).into()
    }

    fn in_place(&self, collective: Collective, values: &mut [f64], reduction: Reduction) -> Outcome<()> {
        let span = Span::new(values.as_mut_ptr() as usize, size_of_val(values));
        let call =
            Call::new(collective, 0, if collective.reduces() { size_of::<f64>() } else { 1 }, span, span);
        let plan = self.built_in.select(&Query::new(&call, &reduction))?;
        // SAFETY: the values outlive the call, the plan is for this call on this shape, and there is one thread.
        Ok(unsafe { self.team.run(plan, &call, reduction) }?)
    }

    fn barrier(&self) -> Outcome<()> {
        self.in_place(Collective::Barrier, &mut [], Reduction::None)
    }

    /// Each value's maximum over the ranks.
    pub fn most<const N: usize>(&self, mut values: [f64; N]) -> Outcome<[f64; N]> {
        let maximum = Reduction::predefined(Element::F64, Op::Max).expect("numbers have a maximum");
        self.in_place(Collective::Allreduce, &mut values, maximum).map(|()| values)
    }
}

/// Refuses a case whose buffers would be too large among `ranks`.
pub fn check_extent(case: Case, ranks: usize) -> Outcome<()> {
    if case.extent(ranks) <= LARGEST {
        return Ok(());
    }
    let [bytes, limit] = [case.bytes, LARGEST].map(|bytes| volume(bytes as u64));
    Err(format!("{} of {bytes} on {ranks} ranks needs a buffer past the limit of {limit}", case.collective)
        .into())
}

/// The middle value of those that there are.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let (low, high) = (values.get(values.len().checked_sub(1)? / 2)?, values[values.len() / 2]);
    Some((low + high) / 2.0)
}

/// Reads a collective's name, or `all`.
pub fn collectives(word: &str) -> Result<Vec<Collective>, String> {
    match word.trim().eq_ignore_ascii_case("all") {
        true => Ok(Collective::ALL.to_vec()),
        false => tiercoll::rules::collective(word).map(|collective| vec![collective]),
    }
}

/// Reads a time of up to a day.
pub fn duration(text: &str) -> Result<std::time::Duration, String> {
    let time = std::time::Duration::parse(text).map_err(|mistake| mistake.why)?;
    if time.as_secs() > 24 * 3600 { Err("the limit is 24h".into()) } else { Ok(time) }
}
