//! What the process has once: the engine's context, and the start and end of its life in MPI.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use tiercoll::{Context, Settings};

use crate::{datatype, host, hotline, link};

struct Process {
    context: Arc<Context>,
    /// Whether it is rank 0 of the job that the launcher started.
    reports: bool,
}

static PROCESS: OnceLock<Process> = OnceLock::new();

thread_local! {
    static IN_HOOK: Cell<bool> = const { Cell::new(false) };
    /// Whether this thread has polled the host in vain since the engine last asked.
    static HAS_POLLED: Cell<bool> = const { Cell::new(false) };
}

struct Driver {
    thread_safe: bool,
}

impl tiercoll::Host for Driver {
    fn progress(&self) {
        note_poll();
        match host().open_mpi.opal_progress {
            // SAFETY: it takes no arguments, and may be called wherever MPI may.
            Some(progress) => drop(unsafe { progress() }),
            None => host().shell.drive(),
        }
    }

    fn yields(&self) -> bool {
        let flag = host().library.data("opal_progress_yield_when_idle");
        // SAFETY: it is the address of Open MPI's `bool`, which is settled once MPI has started.
        flag.is_some_and(|flag| unsafe { *(flag as *const bool) })
    }

    fn was_polled(&self) -> bool {
        HAS_POLLED.take()
    }

    fn is_thread_safe(&self) -> bool {
        self.thread_safe
    }
}

impl Process {
    /// Starts the engine. `in_mpi` is false where MPI may no longer be called.
    fn new(in_mpi: bool) -> Self {
        let host = host();
        let mut settings =
            Settings::with_parameters(|name| host.shell.parameter(name)).unwrap_or_else(|why| {
                // Carrying on without tiercoll would hang any rank whose settings are good.
                tiercoll::text::say_before_ending(why);
                // SAFETY: it ends the process, which makes the launcher end the job.
                unsafe { libc::_exit(2) }
            });
        let (mut level, mut rank, mut parent) = (0, 0, 0);
        // SAFETY: MPI is initialised, the world is used only if there is one, and the pointers are valid.
        let spawned = unsafe {
            if in_mpi {
                (host.mpi.Query_thread)(&mut level);
            }
            if in_mpi && host.has_world() {
                (host.mpi.Comm_rank)(host.world, &mut rank);
                (host.mpi.Comm_get_parent)(&mut parent);
                settings.rank = Some(rank as usize);
                parent != host.null_communicator
            } else {
                std::env::var_os("OMPI_PARENT_PORT").is_some()
            }
        };
        let reports = !spawned && settings.rank.unwrap_or(0) == 0;
        let driver = Driver { thread_safe: level == host.family().thread_multiple() };
        Self { context: Context::new(settings, Some(Box::new(driver))), reports }
    }
}

/// An engine apart from the process's own, for a program that calls it directly, from one thread.
pub(crate) fn separate_context(settings: Settings) -> Arc<Context> {
    Context::new(settings, Some(Box::new(Driver { thread_safe: false })))
}

/// The engine's context. Call it only from within an MPI call.
#[inline]
pub(crate) fn context() -> &'static Arc<Context> {
    &PROCESS.get_or_init(|| Process::new(true)).context
}

/// Advances the non-blocking calls. The host's progress engine calls it.
pub fn progress() {
    if let Some(process) = PROCESS.get()
        && !IN_HOOK.replace(true)
    {
        process.context.progress();
        IN_HOOK.set(false);
    }
}

/// Notes that this thread drives the host's progress engine, which may give its core away.
pub(crate) fn note_poll() {
    HAS_POLLED.set(true);
}

/// Whether this thread is inside the host's progress engine, which must not be entered again.
pub(crate) fn in_hook() -> bool {
    IN_HOOK.get()
}

/// Does what must come before the end of MPI, for a plugin that can tell. The networks stay open, since the program's
/// attribute callbacks may still make collective calls.
pub fn prepare_to_finish() {
    context().stop_progress_thread();
    context().clear_shelf();
    link::free_retired();
    hotline::close();
}

/// Delivers the report and forgets the host's handles, at the end of MPI. It does not call the host.
pub fn finish() {
    let process = PROCESS.get_or_init(|| Process::new(false));
    process.context.shut_down();
    if process.reports {
        process.context.report.deliver();
    }
    datatype::forget_all();
    link::forget_retired();
}
