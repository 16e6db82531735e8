//! Under Open MPI, a private communicator with the members of one of the program's.
//!
//! MPI's own constructors will not do. Those that agree on an identifier through the parent's `iallreduce` get mixed
//! up with an `MPI_Comm_idup` that is still under way, and hang. `MPI_Comm_create_group` does not, but it runs the
//! program's attribute callbacks, and its messages can match the program's `MPI_ANY_TAG`. So these are its three steps,
//! without attributes and with a reserved tag.

use std::ffi::c_int;

use crate::{Handle, host};

/// `OMPI_COMM_CID_GROUP`: agree by point-to-point messages on the parent.
const BY_MESSAGES: c_int = 0x200;
/// `MCA_COLL_BASE_TAG_ALLGATHER`. Set-up takes its turn among the blocking collectives, which share such tags.
/// Being negative, it also puts this agreement before all others, whatever order the ranks started them in.
static TAG: c_int = -10;

/// Makes the twin of `parent`, whose errors return, or `None` under an MPI whose steps we do not know. Collective.
///
/// # Safety
/// The caller is making a blocking collective call on `parent`, an intracommunicator.
pub unsafe fn create(parent: Handle) -> Option<Result<Handle, c_int>> {
    let (host, [mut group, mut twin]) = (host(), [0; 2]);
    let series = host.library.open_mpi_series().filter(|series| matches!(series, (4, 1) | (5, 0)))?;
    let steps = &host.open_mpi;
    let (set, agree, activate) = (steps.ompi_comm_set?, steps.ompi_comm_nextcid?, steps.ompi_comm_activate?);
    let checked = |code: c_int| if code == 0 { Ok(()) } else { Err(code) };
    // SAFETY: the caller's promise; the arguments are those that `ompi_comm_create_group` passes.
    let mut make = || unsafe {
        checked((host.mpi.Comm_group)(parent, &mut group))?;
        // The two series order the group, the remote group and a flag differently.
        let last = if series == (4, 1) { [0, group, 0] } else { [group, 0, 0] };
        let code = set(&mut twin, parent, 0, 0, 0, 0, 0, host.errors_return, last[0], last[1], last[2]);
        (host.mpi.Group_free)(&mut group);
        checked(code)?;
        checked(agree(twin, parent, 0, &TAG, 0, false, BY_MESSAGES))?;
        checked(activate(&mut twin, parent, 0, &TAG, 0, false, BY_MESSAGES)).map(|()| twin)
    };
    Some(make())
}
