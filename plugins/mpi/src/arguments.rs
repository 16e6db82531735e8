//! The collectives' C parameters, described once for both plugins, all three modes and both count widths.

use std::ffi::c_int;

use tiercoll::Collective;

use crate::Handle;

/// An array of counts or displacements.
#[derive(Clone, Copy, Debug)]
pub enum Numbers {
    /// Of `int`.
    Narrow(*const i32),
    /// Of `MPI_Count` or `MPI_Aint`.
    Wide(*const i64),
}

impl From<*const i32> for Numbers {
    fn from(array: *const i32) -> Self {
        Self::Narrow(array)
    }
}

impl From<*const i64> for Numbers {
    fn from(array: *const i64) -> Self {
        Self::Wide(array)
    }
}

impl Numbers {
    /// Element `index`, which the array must have, or `None` if there is no array.
    #[inline]
    pub(crate) unsafe fn get(self, index: usize) -> Option<i64> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Narrow(array) => (!array.is_null()).then(|| (*array.add(index)).into()),
                Self::Wide(array) => (!array.is_null()).then(|| *array.add(index)),
            }
        }
    }
}

/// What lies in a call's send or receive buffer.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// One block, or one for each rank, of a count and a type.
    Even(i64, Handle),
    /// A block for each rank, one after another: their counts, and the type.
    Adjacent(Numbers, Handle),
    /// A block for each rank: their counts, their displacements in extents, and the type.
    Varying(Numbers, Numbers, Handle),
    /// A block for each rank: their counts, their displacements in bytes, and the address of their types.
    Typed(Numbers, Numbers, usize),
}

/// A call's parameters as the program gave them, unchecked.
#[derive(Clone, Copy, Debug)]
pub struct Arguments {
    pub(crate) collective: Collective,
    pub(crate) send: (usize, Side),
    pub(crate) recv: (usize, Side),
    pub(crate) root: c_int,
    pub(crate) op: Handle,
}

impl Arguments {
    /// A call with the given buffers. `root` and `op` are 0 where the collective has none.
    #[inline(always)]
    pub fn new(
        collective: Collective,
        send: (usize, Side),
        recv: (usize, Side),
        root: c_int,
        op: Handle,
    ) -> Self {
        Self { collective, send, recv, root, op }
    }

    /// The collective, the addresses of its send and receive buffers, and its root.
    pub fn outline(&self) -> (Collective, [usize; 2], c_int) {
        (self.collective, [self.send.0, self.recv.0], self.root)
    }
}

/// Calls the macro `$with` on a description of every collective, in the order of Open MPI's slots.
///
/// Each is `Variant "Blocking" "Nonblocking" (parameters before the communicator) => (send, recv, root, op);`, whose
/// last part is for [`Arguments::new`]. The caller defines `Count`, and imports `Handle` and `Side`'s variants.
#[macro_export]
#[rustfmt::skip]
macro_rules! collectives {
    ($with:ident) => { $with! {
        Allgather "Allgather" "Iallgather" (from: usize, sent: Count, given: Handle, to: usize, got: Count, taken: Handle)
            => ((from, Even(sent.into(), given)), (to, Even(got.into(), taken)), 0, 0);
        Allgatherv "Allgatherv" "Iallgatherv"
            (from: usize, sent: Count, given: Handle, to: usize, got: *const Count, at: *const Count, taken: Handle)
            => ((from, Even(sent.into(), given)), (to, Varying(got.into(), at.into(), taken)), 0, 0);
        Allreduce "Allreduce" "Iallreduce" (from: usize, to: usize, count: Count, datatype: Handle, op: Handle)
            => ((from, Even(count.into(), datatype)), (to, Even(count.into(), datatype)), 0, op);
        Alltoall "Alltoall" "Ialltoall" (from: usize, sent: Count, given: Handle, to: usize, got: Count, taken: Handle)
            => ((from, Even(sent.into(), given)), (to, Even(got.into(), taken)), 0, 0);
        Alltoallv "Alltoallv" "Ialltoallv"
            (from: usize, sent: *const Count, whence: *const Count, given: Handle,
             to: usize, got: *const Count, at: *const Count, taken: Handle)
            => ((from, Varying(sent.into(), whence.into(), given)), (to, Varying(got.into(), at.into(), taken)), 0, 0);
        Alltoallw "Alltoallw" "Ialltoallw"
            (from: usize, sent: *const Count, whence: *const Count, given: usize,
             to: usize, got: *const Count, at: *const Count, taken: usize)
            => ((from, Typed(sent.into(), whence.into(), given)), (to, Typed(got.into(), at.into(), taken)), 0, 0);
        Barrier "Barrier" "Ibarrier" ()
            => ((0, Even(0, 0)), (0, Even(0, 0)), 0, 0);
        Bcast "Bcast" "Ibcast" (buffer: usize, count: Count, datatype: Handle, root: i32)
            => ((buffer, Even(count.into(), datatype)), (buffer, Even(count.into(), datatype)), root, 0);
        Exscan "Exscan" "Iexscan" (from: usize, to: usize, count: Count, datatype: Handle, op: Handle)
            => ((from, Even(count.into(), datatype)), (to, Even(count.into(), datatype)), 0, op);
        Gather "Gather" "Igather" (from: usize, sent: Count, given: Handle, to: usize, got: Count, taken: Handle, root: i32)
            => ((from, Even(sent.into(), given)), (to, Even(got.into(), taken)), root, 0);
        Gatherv "Gatherv" "Igatherv"
            (from: usize, sent: Count, given: Handle,
             to: usize, got: *const Count, at: *const Count, taken: Handle, root: i32)
            => ((from, Even(sent.into(), given)), (to, Varying(got.into(), at.into(), taken)), root, 0);
        Reduce "Reduce" "Ireduce" (from: usize, to: usize, count: Count, datatype: Handle, op: Handle, root: i32)
            => ((from, Even(count.into(), datatype)), (to, Even(count.into(), datatype)), root, op);
        ReduceScatter "Reduce_scatter" "Ireduce_scatter"
            (from: usize, to: usize, counts: *const Count, datatype: Handle, op: Handle)
            => ((from, Adjacent(counts.into(), datatype)), (to, Adjacent(counts.into(), datatype)), 0, op);
        ReduceScatterBlock "Reduce_scatter_block" "Ireduce_scatter_block"
            (from: usize, to: usize, count: Count, datatype: Handle, op: Handle)
            => ((from, Even(count.into(), datatype)), (to, Even(count.into(), datatype)), 0, op);
        Scan "Scan" "Iscan" (from: usize, to: usize, count: Count, datatype: Handle, op: Handle)
            => ((from, Even(count.into(), datatype)), (to, Even(count.into(), datatype)), 0, op);
        Scatter "Scatter" "Iscatter" (from: usize, sent: Count, given: Handle, to: usize, got: Count, taken: Handle, root: i32)
            => ((from, Even(sent.into(), given)), (to, Even(got.into(), taken)), root, 0);
        Scatterv "Scatterv" "Iscatterv"
            (from: usize, sent: *const Count, whence: *const Count, given: Handle,
             to: usize, got: Count, taken: Handle, root: i32)
            => ((from, Varying(sent.into(), whence.into(), given)), (to, Even(got.into(), taken)), root, 0);
    }};
}
