//! The launcher's MPI, opened at run time: it joins the ranks, and its own collectives are timed beside ours.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::time::Duration;

use libloading::os::unix::{Library as Loaded, RTLD_GLOBAL, RTLD_NOW};
use tiercoll::Collective::*;
use tiercoll::text::printable;
use tiercoll::{Element, Operation, Settings, Team};
use tiercoll_mpi::{Handle, Host, Kept, Object, Shell, Status, host};

use super::timer::compute;
use super::{Case, Mode, Workload};
use crate::Outcome;

/// The programs that start ranks, each installed under the same prefix as its MPI.
const LAUNCHERS: [&str; 7] = ["mpirun", "mpiexec", "orte", "prte", "hydra", "pmi_proxy", "mpispawn"];
const OPEN_MPI: [&str; 1] = ["libmpi.so.40"];
/// MPICH and Intel MPI, Debian's MPICH, and MVAPICH.
const MPICH: [&str; 3] = ["libmpi.so.12", "libmpich.so.12", "libmpi.so.0"];

tiercoll_mpi::functions! {
    struct Functions = "PMPI_";
    required {
        Init(usize, usize);
        Finalize();
        Allgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle);
        Start(*mut Handle);
        Wait(*mut Handle, *mut Status);
    }
    optional {}
}

/// Any collective. On 64-bit Linux each of their parameters is passed as a word, and further ones are ignored.
type Collective =
    unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> c_int;
type Word = usize;

/// The front end's needs in a process that makes all its calls itself, and frees nothing meanwhile.
struct Bare;

impl Shell for Bare {
    fn keep(&self, _: Object) -> Result<Kept, c_int> {
        Ok(Kept(drop, 0))
    }

    fn is_complete(&self, _: Handle) -> bool {
        true
    }

    fn drive(&self) {
        // SAFETY: MPI is initialised, and the pointers are valid.
        unsafe { (host().mpi.Iprobe)(0, 0, host().world, &mut 0, &mut Status::default()) };
    }

    fn may_span_jobs(&self) -> bool {
        false
    }
}

/// The prefix under which the launcher among this process's ancestors is installed.
fn launcher_prefix() -> Option<PathBuf> {
    let parent = |id: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), parent);
    let mut programs = ancestors.filter_map(|id| std::fs::read_link(format!("/proc/{id}/exe")).ok());
    let is_launcher = |name: &str| LAUNCHERS.iter().any(|start| name.starts_with(start));
    let launcher = programs
        .find(|program| program.file_name().and_then(|name| name.to_str()).is_some_and(is_launcher))?;
    Some(launcher.parent()?.parent()?.into())
}

/// Loads the library at `path`, or else the launcher's.
fn load(path: Option<&Path>) -> Outcome<()> {
    let names: Vec<&str> =
        match ["OMPI_COMM_WORLD_RANK", "PMI_RANK"].map(|name| std::env::var_os(name).is_some()) {
            [true, _] => OPEN_MPI.into(),
            [_, true] => MPICH.into(),
            _ => OPEN_MPI.into_iter().chain(MPICH).collect(),
        };
    let folders =
        launcher_prefix().map(|prefix| ["lib", "lib64", "lib/release"].map(|folder| prefix.join(folder)));
    let folders = folders.into_iter().flatten().chain([PathBuf::new()]);
    let found = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    let mut why = String::new();
    for candidate in path.map_or_else(|| found.collect(), |path| vec![path.to_owned()]) {
        // SAFETY: an MPI library may be loaded into any process. It is never unloaded.
        match unsafe { Loaded::open(Some(&candidate), RTLD_NOW | RTLD_GLOBAL) } {
            Ok(library) => {
                library.into_raw();
                return Ok(());
            }
            Err(error) => {
                why = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
            }
        }
    }
    Err(format!("cannot open the launcher's MPI library ({}); name it with --mpi", printable(&why)).into())
}

/// An initialised MPI.
pub struct Mpi {
    functions: Functions,
    pub rank: usize,
    pub ranks: usize,
}

impl Mpi {
    /// Opens and initialises the MPI. Call it before any thread is started.
    pub fn start(path: Option<&Path>) -> Outcome<Self> {
        // The MPI's own collectives are wanted, even where our component is installed in it.
        // SAFETY: no other thread reads the environment yet.
        unsafe { std::env::set_var("OMPI_MCA_coll_tiercoll_priority", "-1") };
        load(path)?;
        let host = Host::attach(&Bare, None)?;
        let (functions, [mut rank, mut ranks]) = (Functions::load(host.library)?, [0; 2]);
        // SAFETY: MPI allows null arguments here, and the other pointers are to `int`s.
        unsafe {
            host.check("MPI_Init", (functions.Init)(0, 0))?;
            (host.mpi.Comm_rank)(host.world, &mut rank);
            (host.mpi.Comm_size)(host.world, &mut ranks);
        }
        if ranks == 1 && tiercoll::settings::launcher_rank().is_some_and(|rank| rank > 0) {
            return Err(
                format!("{} is not the launcher's MPI; name its library with --mpi", Self::name()).into()
            );
        }
        Ok(Self { functions, rank: rank as usize, ranks: ranks as usize })
    }

    /// `Open MPI v4.1.4`.
    pub fn name() -> String {
        let first =
            host().library.version.split([',', '\n']).next().unwrap_or_default().replace("Version:", "");
        printable(&first.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// A team of all the ranks, in an engine of its own. Collective.
    pub fn join(&self, settings: Settings) -> Result<Team, tiercoll::Reason> {
        let allgather = |mine: &[u8], all: &mut [u8]| {
            let (len, Host { byte, world, .. }) = (mine.len() as c_int, host());
            // SAFETY: `all` has room for every rank's `mine`.
            unsafe {
                (self.functions.Allgather)(mine.as_ptr(), len, *byte, all.as_mut_ptr(), len, *byte, *world)
            }
        };
        tiercoll_mpi::join_world(settings, self.rank, self.ranks, &allgather)
    }

    pub fn finish(&self) {
        // SAFETY: no call is under way.
        unsafe { (self.functions.Finalize)() };
    }

    fn find(case: Case, mode: Mode) -> Option<(Collective, Handle, Handle)> {
        let (host, name) = (host(), case.collective.name());
        let capital = name[..1].to_uppercase() + &name[1..];
        let address = match mode {
            Mode::Blocking => host.library.function(&format!("PMPI_{capital}")),
            Mode::Nonblocking => host.library.function(&format!("PMPI_I{name}")),
            Mode::Persistent => ["PMPI", "PMPIX"]
                .iter()
                .find_map(|prefix| host.library.function(&format!("{prefix}_{capital}_init"))),
        };
        let datatype =
            host.datatype_of(if case.collective.reduces() { case.element } else { Element::U8 })?;
        // SAFETY: see the type.
        Some((
            unsafe { std::mem::transmute::<usize, Collective>(address?) },
            datatype,
            host.operation_of(case.op)?,
        ))
    }

    /// Whether the MPI has the call, in that mode and on that type.
    pub fn can_run(&self, case: Case, mode: Mode) -> bool {
        Self::find(case, mode).is_some()
    }

    /// Lends `time` a function that makes the MPI's own call on `workload`, and computes for `overlap` meanwhile.
    pub fn with_call<T>(
        &self,
        workload: &Workload,
        mode: Mode,
        overlap: Duration,
        time: impl FnOnce(&mut dyn FnMut() -> Outcome<Duration>) -> Outcome<T>,
    ) -> Outcome<T> {
        let (host, case, call) = (host(), workload.case, workload.call());
        let (function, kind, op) = Self::find(case, mode).ok_or("the MPI does not have this call")?;
        let (send, recv, count) =
            (call.input().address(), call.output().address(), case.bytes / call.element);
        let all_counts = vec![count as c_int; self.ranks];
        let all_starts: Vec<c_int> = (0..self.ranks).map(|rank| (rank * count) as c_int).collect();
        let all_kinds = kind.to_ne_bytes()[..host.family().handle_bytes()].repeat(self.ranks);
        let (counts, starts, kinds) =
            (all_counts.as_ptr() as Word, all_starts.as_ptr() as Word, all_kinds.as_ptr() as Word);
        let mut words = match case.collective {
            Barrier => vec![],
            Bcast => vec![send, count, kind, 0],
            Reduce => vec![send, recv, count, kind, op, 0],
            Allreduce | ReduceScatterBlock | Scan | Exscan => vec![send, recv, count, kind, op],
            ReduceScatter => vec![send, recv, counts, kind, op],
            Gather | Scatter => vec![send, count, kind, recv, count, kind, 0],
            Gatherv => vec![send, count, kind, recv, counts, starts, kind, 0],
            Scatterv => vec![send, counts, starts, kind, recv, count, kind, 0],
            Allgather | Alltoall => vec![send, count, kind, recv, count, kind],
            Allgatherv => vec![send, count, kind, recv, counts, starts, kind],
            Alltoallv => vec![send, counts, starts, kind, recv, counts, starts, kind],
            Alltoallw => vec![send, counts, starts, kinds, recv, counts, starts, kinds],
        };
        let request = std::cell::Cell::new(0);
        words.push(host.world);
        words.extend((mode == Mode::Persistent).then_some(host.null_info));
        words.resize(11, request.as_ptr() as Word);
        let [a, b, c, d, e, f, g, h, i, j, k] = words[..] else { unreachable!("there are eleven words") };
        // SAFETY: the words are the call's arguments, in memory that outlives it, and each request is waited for.
        unsafe {
            let invoke = || host.check(case.collective.name(), function(a, b, c, d, e, f, g, h, i, j, k));
            if mode == Mode::Persistent {
                invoke()?;
            }
            let result = time(&mut || {
                match mode {
                    Mode::Blocking => return Ok(invoke().map(|()| Duration::ZERO)?),
                    Mode::Nonblocking => invoke()?,
                    Mode::Persistent => host.check("MPI_Start", (self.functions.Start)(request.as_ptr()))?,
                }
                let computed = compute(overlap);
                host.check("MPI_Wait", (self.functions.Wait)(request.as_ptr(), &mut Status::default()))?;
                Ok(computed)
            });
            if mode == Mode::Persistent {
                (host.mpi.Request_free)(request.as_ptr());
            }
            result
        }
    }
}
