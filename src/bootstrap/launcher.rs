//! Which launcher started this process, as its variables tell.

/// How a launcher lets its ranks pass a few bytes to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Pmix,
    Pmi2,
    Pmi1,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pmix => "PMIx",
            Self::Pmi2 => "PMI-2",
            Self::Pmi1 => "PMI-1",
        }
    }
}

#[derive(Debug)]
pub struct Launcher {
    /// A variable that shows it, and those of a process's rank and the job's size.
    sign: &'static str,
    rank: &'static str,
    ranks: &'static str,
    /// What it speaks, or else what the user can do.
    protocol: Result<Protocol, &'static str>,
}

const WITH_ID: &str =
    "put `tiercoll with-id` before the launcher, or have the program pass a unique id around";

const fn launcher(
    [sign, rank, ranks]: [&'static str; 3],
    protocol: Result<Protocol, &'static str>,
) -> Launcher {
    Launcher { sign, rank, ranks, protocol }
}

/// A launcher inside another's job leaves the outer one's variables in place, so the inner ones come first:
/// torchrun, Intel's and MPICH's Hydra, Open MPI's `mpirun`, then `srun` with PMIx, with PMI-2 and with neither.
static LAUNCHERS: [Launcher; 9] = [
    launcher(["TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"], Err(WITH_ID)),
    launcher(["I_MPI_HYDRA_UUID", "PMI_RANK", "PMI_SIZE"], Ok(Protocol::Pmi1)),
    launcher(["MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE"], Ok(Protocol::Pmi2)),
    launcher(["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"], Ok(Protocol::Pmix)),
    // Only the library knows the job's size.
    launcher(["PMIX_RANK", "PMIX_RANK", ""], Ok(Protocol::Pmix)),
    launcher(["PMI_RANK", "PMI_RANK", "PMI_SIZE"], Ok(Protocol::Pmi2)),
    launcher(
        ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
        Err("give srun `--mpi=pmix` or `--mpi=pmi2`"),
    ),
    launcher(["MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"], Err(WITH_ID)),
    launcher(["WORLD_SIZE", "RANK", "WORLD_SIZE"], Err(WITH_ID)),
];

/// A variable of this process, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The job's name, if Slurm itself serves this process PMI. A Hydra that `srun` has started passes the variable on.
pub fn slurm_job(environment: impl Fn(&str) -> Option<String>) -> Option<String> {
    environment("PMI_JOBID").filter(|_| Launcher::find(&environment).is_some_and(|it| it.sign == "PMI_RANK"))
}

impl Launcher {
    pub fn find(environment: impl Fn(&str) -> Option<String>) -> Option<&'static Self> {
        LAUNCHERS.iter().find(|launcher| environment(launcher.sign).is_some())
    }

    /// The rank and the job's size, as far as its variables give them.
    pub fn seat(&self, environment: impl Fn(&str) -> Option<String>) -> (Option<usize>, Option<usize>) {
        let number = |name| environment(name)?.trim().parse().ok();
        (number(self.rank), number(self.ranks))
    }

    pub fn protocol(&self) -> Result<Protocol, String> {
        self.protocol.map_err(|advice| {
            format!(
                "{} shows a job of several ranks, but its launcher offers neither PMIx nor PMI-2: {advice}; \
                 or set TIERCOLL_RANKS=1 to make each process a job of its own",
                self.ranks
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(variables: &str) -> impl Fn(&str) -> Option<String> {
        |name| variables.split(' ').find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    #[test]
    fn a_hydra_within_slurm_is_not_slurm() {
        assert_eq!(slurm_job(environment("PMI_JOBID=7.0 PMI_RANK=1")).as_deref(), Some("7.0"));
        assert_eq!(slurm_job(environment("PMI_JOBID=7.0 PMI_RANK=1 MPI_LOCALNRANKS=2")), None);
    }

    #[test]
    fn the_innermost_launcher_counts() {
        let found = |variables: &str| {
            Launcher::find(environment(variables))
                .map(|launcher| (launcher.protocol().ok(), launcher.seat(environment(variables)).1))
        };
        let (pmix, pmi2) = (Some(Protocol::Pmix), Some(Protocol::Pmi2));
        assert_eq!(found("SLURM_PROCID=0 SLURM_NTASKS=8"), None, "a batch script is no rank");
        assert_eq!(found("SLURM_STEP_NUM_TASKS=2"), Some((None, Some(2))));
        assert_eq!(found("SLURM_STEP_NUM_TASKS=2 PMIX_RANK=1"), Some((pmix, None)));
        assert_eq!(found("PMIX_RANK=1 MPI_LOCALNRANKS=4 PMI_RANK=5 PMI_SIZE=8"), Some((pmi2, Some(8))));
        assert_eq!(found("PMI_RANK=0 PMI_SIZE=1 PMIX_RANK=3 OMPI_COMM_WORLD_SIZE=4"), Some((pmix, Some(4))));
        assert_eq!(found("PMIX_RANK=1 TORCHELASTIC_RUN_ID=a WORLD_SIZE=16"), Some((None, Some(16))));
    }
}
