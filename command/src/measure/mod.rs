//! What `bench` and `tune` share: starting the ranks, and timing checked calls.

mod local;
mod mpi;
pub mod pattern;
mod timer;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use local::Local;
use mpi::Mpi;

use tiercoll::rules::Selector;
use tiercoll::settings::{Value, launcher_rank};
use tiercoll::text::{counted, volume};
use tiercoll::topology::allowed_cpus;
use tiercoll::transport::{Transport, Transports};
use tiercoll::{Call, Collective, Context, Element, Op, Query, Reduction, Settings, Span, Team};
pub use timer::{Contender, Mode, Timing};
pub use workload::{Case, Workload};

use super::Outcome;

/// The largest buffer of one rank, which also keeps counts within an `int`.
pub const LARGEST: usize = 1 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "The ranks")]
pub struct Launch {
    /// Start this many ranks on this machine [default: the launcher's ranks, or else one for each CPU]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    ranks: Option<u16>,
    /// Under a launcher, its MPI library [default: the one installed with the launcher]
    #[arg(long, value_name = "LIBRARY", conflicts_with = "ranks")]
    mpi: Option<PathBuf>,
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
        let mut settings = Settings::from_env()?;
        let peers = match (self.local_ranks, self.ranks, launcher_rank()) {
            (Some(ranks), ..) => Peers::Local(Local::enter(settings.rank.unwrap_or(0), ranks)?),
            (_, Some(_), Some(1..)) => {
                return Err("under a launcher, leave out -n: it has started the ranks".into());
            }
            (_, None, launched) if launched.is_some() || self.mpi.is_some() => {
                let mpi = Mpi::start(self.mpi.as_deref())?;
                settings.rank = Some(mpi.rank);
                check(mpi.ranks)?;
                Peers::Mpi(mpi)
            }
            (_, ranks, _) => {
                let ranks = ranks.map_or(allowed_cpus().len().max(2), usize::from);
                check(ranks)?;
                return local::launch(ranks);
            }
        };
        let job = Job::join(peers.into(), settings)
            .map_err(|reason| format!("the ranks cannot use tiercoll: {reason}"))?;
        work(&job)?;
        job.close()?;
        if job.is_first() {
            job.team.context().report.deliver();
        }
        job.mpi().inspect(|mpi| mpi.finish());
        Ok(ExitCode::SUCCESS)
    }
}

/// How the ranks reach each other without tiercoll.
enum Peers {
    Local(Local),
    Mpi(Mpi),
}

/// This rank's view of the ranks that measure together.
pub struct Job {
    pub team: Team,
    peers: Rc<Peers>,
    /// The built-in rules alone, which also serve the calls that keep the ranks in step.
    built_in: Selector,
}

impl Job {
    fn join(peers: Rc<Peers>, settings: Settings) -> Result<Self, tiercoll::Reason> {
        let team = match &*peers {
            Peers::Local(local) => Team::join(&Context::new(settings, None), local)?,
            Peers::Mpi(mpi) => mpi.join(settings)?,
        };
        let built_in =
            Selector::new(&Settings { rules: Vec::new(), ..team.settings().clone() }, &team.shape());
        Ok(Self { team, peers, built_in })
    }

    /// The same ranks over `transport`, if they can all use it. Collective.
    pub fn over(&self, transport: Transport) -> Option<Self> {
        let settings = Settings { transports: Transports(vec![transport]), ..self.team.settings().clone() };
        Self::join(self.peers.clone(), settings).ok().filter(|job| job.team.transport() == transport.name())
    }

    /// Ends the use of the team, once all ranks are done with it. Collective.
    pub fn close(&self) -> Outcome<()> {
        self.barrier().map(|()| self.team.context().shut_down())
    }

    fn mpi(&self) -> Option<&Mpi> {
        if let Peers::Mpi(mpi) = &*self.peers { Some(mpi) } else { None }
    }

    /// The name of the MPI that started the ranks, if one did.
    pub fn host(&self) -> Option<String> {
        self.mpi().map(|_| Mpi::name())
    }

    /// Whether this is the rank that speaks.
    pub fn is_first(&self) -> bool {
        self.team.rank() == 0
    }

    /// `4 ranks on 2 nodes over the tcp transport, under MPICH 4.0.2`.
    pub fn layout(&self) -> String {
        let shape = self.team.shape();
        let over = if shape.nodes > 1 {
            format!(" over the {} transport", self.team.transport())
        } else {
            String::new()
        };
        let under = self.host().map(|host| format!(", under {host}")).unwrap_or_default();
        format!("{} on {}{over}{under}", counted(shape.ranks, "rank"), counted(shape.nodes, "node"))
    }

    /// The built-in rules' choice for `case`.
    pub fn usual(&self, case: Case) -> Outcome<tiercoll::Plan> {
        Ok(*self.built_in.select(&case.query())?)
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
