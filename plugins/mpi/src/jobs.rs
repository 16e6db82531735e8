//! Whether a communicator has processes of another job, which may not have loaded tiercoll and so cannot be asked.

use std::ffi::c_int;

use crate::{Handle, host};

/// `MPI_UNDEFINED` in every ABI.
const UNDEFINED: c_int = -32766;
/// Which word of Open MPI's `opal_class_t` is the size of an instance.
const INSTANCE_SIZE: usize = 7;

/// Whether the `ranks` members of a live intracommunicator are of several jobs. Each member gets the same answer,
/// in linear time.
pub(crate) fn are_several(communicator: Handle, ranks: usize) -> bool {
    let (host, mut group) = (host(), 0);
    if !host.shell.may_span_jobs() || communicator == host.world {
        return false;
    }
    // SAFETY: the communicator is alive, and its group is freed once, after its last use.
    unsafe {
        (host.mpi.Comm_group)(communicator, &mut group);
        let several = differ_by_name(group, ranks).unwrap_or_else(|| leaves_own_job(group, ranks));
        (host.mpi.Group_free)(&mut group);
        several
    }
}

/// Compares the jobs in the names that Open MPI has for the members of a live group, as its `ompi_dpm_mark_dyncomm`
/// does. Its own ways to compare groups all take quadratic time. `None` under any other MPI.
unsafe fn differ_by_name(group: Handle, ranks: usize) -> Option<bool> {
    let library = host().library;
    library.open_mpi_series().filter(|series| matches!(series, (4, 1) | (5, 0)))?;
    let (member, item) =
        (library.function("ompi_group_get_proc_ptr_raw")?, library.data("opal_list_item_t_class")?);
    // SAFETY: this is the function's type. It gives an odd word that holds a process's name, or else the address of
    // its record, in which a list item is followed by the name, job first.
    unsafe {
        let member: unsafe extern "C" fn(Handle, c_int) -> usize = std::mem::transmute(member);
        let name_offset = *(item as *const usize).add(INSTANCE_SIZE);
        let job_of = |rank: usize| match member(group, rank as c_int) {
            word if word & 1 == 1 => (word & 0xffff_0000 | word >> 1 & 0x7fff) as u32,
            record => *((record + name_offset) as *const u32),
        };
        Some((1..ranks).any(|rank| job_of(rank) != job_of(0)))
    }
}

/// Whether a live group has a member that this process's job lacks. MPICH finds a process in its job in constant time.
unsafe fn leaves_own_job(group: Handle, ranks: usize) -> bool {
    let (host, [mut job, mut session]) = (host(), [0; 2]);
    let (members, mut places): (Vec<c_int>, _) = ((0..ranks as c_int).collect(), vec![UNDEFINED; ranks]);
    // SAFETY: both arrays have `ranks` elements, and what is made here is freed once.
    unsafe {
        let mpi = &host.mpi;
        let code = match (mpi.Session_init, mpi.Group_from_session_pset) {
            (Some(open), Some(group_of)) if !host.has_world() => {
                open(host.null_info, host.errors_return, &mut session);
                group_of(session, c"mpi://WORLD".as_ptr(), &mut job)
            }
            _ => (mpi.Comm_group)(host.world, &mut job),
        };
        if code == 0 {
            (mpi.Group_translate_ranks)(group, ranks as c_int, members.as_ptr(), job, places.as_mut_ptr());
            (mpi.Group_free)(&mut job);
        }
        if let Some(close) = mpi.Session_finalize.filter(|_| session != 0) {
            close(&mut session);
        }
    }
    places.contains(&UNDEFINED)
}
