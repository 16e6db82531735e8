//! A private communicator with the members of one of the program's.
//!
//! MPI's own constructors will not do. Those that agree on an identifier through the parent's `iallreduce` get mixed
//! up with an `MPI_Comm_idup` that is still under way, and hang. `MPI_Comm_create_group` does not, but it runs the
//! program's attribute callbacks, and its messages can match the program's `MPI_ANY_TAG`. So these are its three steps,
//! without attributes and with a reserved tag.

use std::ffi::c_int;
use std::ptr::null;

use tiercoll_mpi::{Handle, host};

use crate::internals::internals;

/// `OMPI_COMM_CID_GROUP`: agree by point-to-point messages on the parent.
const BY_MESSAGES: c_int = 0x200;
/// `MCA_COLL_BASE_TAG_ALLGATHER`. Set-up takes its turn among the blocking collectives, which share such tags.
static TAG: c_int = -10;

/// Makes the twin of `parent`, with the error handler `handler`. Collective.
///
/// # Safety
/// The caller is making a blocking collective call on `parent`, an intracommunicator.
pub unsafe fn create(parent: Handle, handler: Handle) -> Result<Handle, c_int> {
    let (host, functions, [mut group, mut twin]) = (host(), &internals().functions, [0; 2]);
    let checked = |code: c_int| if code == 0 { Ok(()) } else { Err(code) };
    // SAFETY: the caller's promise; the arguments are those that `ompi_comm_create_group` passes.
    unsafe {
        checked((host.mpi.Comm_group)(parent, &mut group))?;
        // The two series order the group, the remote group and a flag differently.
        let last = if host.library.open_mpi_series() == Some((4, 1)) { [0, group, 0] } else { [group, 0, 0] };
        let code = (functions.ompi_comm_set)(
            &mut twin,
            parent,
            0,
            null(),
            0,
            null(),
            0,
            handler,
            last[0],
            last[1],
            last[2],
        );
        (host.mpi.Group_free)(&mut group);
        checked(code)?;
        checked((functions.ompi_comm_nextcid)(twin, parent, 0, &TAG, null(), false, BY_MESSAGES))?;
        checked((functions.ompi_comm_activate)(&mut twin, parent, 0, &TAG, null(), false, BY_MESSAGES))?;
    }
    Ok(twin)
}
