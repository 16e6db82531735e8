//! The 17 collectives, each declared once for its three forms.

use std::ffi::{c_int, c_void};

use tiercoll::Collective::*;

use crate::front::{Given, Table};
use crate::requests::tiercoll_request;
use crate::status::tiercoll_status;
use crate::teams::tiercoll_team;
use crate::types::{TIERCOLL_UINT8, tiercoll_op, tiercoll_type};

/// Declares the entry points, and keeps their text for cbindgen, which expands no macro.
macro_rules! exported {
    ($($item:tt)*) => {
        $($item)*

        #[cfg(test)]
        pub(crate) const SOURCE: &str = stringify!($($item)*);
    };
}

macro_rules! collectives {
    ($(
        $(#[$doc:meta])*
        $blocking:ident $starting:ident $persistent:ident ($($parameter:ident: $kind:ty),*) = $given:expr;
    )*) => {exported! {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $blocking(team: *mut tiercoll_team, $($parameter: $kind),*) -> tiercoll_status {
            // SAFETY: the program keeps to what the header asks.
            unsafe { $given.run(team) }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $starting(
            team: *mut tiercoll_team,
            $($parameter: $kind,)*
            request: *mut *mut tiercoll_request,
        ) -> tiercoll_status {
            // SAFETY: as above.
            unsafe { $given.request(team, request, false) }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $persistent(
            team: *mut tiercoll_team,
            $($parameter: $kind,)*
            request: *mut *mut tiercoll_request,
        ) -> tiercoll_status {
            // SAFETY: as above.
            unsafe { $given.request(team, request, true) }
        }
    )*}};
}

collectives! {
    /// Ends once every rank has begun it.
    tiercoll_barrier tiercoll_ibarrier tiercoll_barrier_init () = Given::barrier();

    /// Gives every rank the `data` of `root`.
    tiercoll_broadcast tiercoll_ibroadcast tiercoll_broadcast_init
    (data: *mut c_void, count: usize, datatype: tiercoll_type, root: c_int) =
        Given::new(Bcast, data, data, count, datatype).rooted(root);

    /// Combines the ranks' `send`, element by element, into the `receive` of `root`.
    tiercoll_reduce tiercoll_ireduce tiercoll_reduce_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type, op: tiercoll_op, root: c_int) =
        Given::new(Reduce, send, receive, count, datatype).reducing(op).rooted(root);

    /// Combines the ranks' `send`, element by element, into every rank's `receive`.
    tiercoll_allreduce tiercoll_iallreduce tiercoll_allreduce_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type, op: tiercoll_op) =
        Given::new(Allreduce, send, receive, count, datatype).reducing(op);

    /// Combines the `send` of this rank and all lower ones into `receive`.
    tiercoll_scan tiercoll_iscan tiercoll_scan_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type, op: tiercoll_op) =
        Given::new(Scan, send, receive, count, datatype).reducing(op);

    /// Combines the `send` of all lower ranks into `receive`, which rank 0 leaves as it is.
    tiercoll_exscan tiercoll_iexscan tiercoll_exscan_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type, op: tiercoll_op) =
        Given::new(Exscan, send, receive, count, datatype).reducing(op);

    /// Combines the ranks' `send`, which has `count` elements for each rank, and gives each its part of the result.
    /// In place, that part goes to the buffer's start.
    tiercoll_reduce_scatter_block tiercoll_ireduce_scatter_block tiercoll_reduce_scatter_block_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type, op: tiercoll_op) =
        Given::new(ReduceScatterBlock, send, receive, count, datatype).reducing(op);

    /// Combines the ranks' `send`, and gives rank `r` the next `counts[r]` elements of the result. In place, they go
    /// to the buffer's start.
    tiercoll_reduce_scatter tiercoll_ireduce_scatter tiercoll_reduce_scatter_init
    (send: *const c_void, receive: *mut c_void, counts: *const usize, datatype: tiercoll_type, op: tiercoll_op) =
        Given::new(ReduceScatter, send, receive, 0, datatype).laid_out(Table { counts, ..Table::NONE }, Table::NONE).reducing(op);

    /// Fills the `receive` of `root` with every rank's `count` elements, in rank order.
    tiercoll_gather tiercoll_igather tiercoll_gather_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type, root: c_int) =
        Given::new(Gather, send, receive, count, datatype).rooted(root);

    /// Puts each rank's `count` elements where the `counts` and `offsets` of `root` have them in its `receive`.
    /// Here and below, NULL for offsets means that the blocks follow each other.
    tiercoll_gatherv tiercoll_igatherv tiercoll_gatherv_init
    (
        send: *const c_void, count: usize,
        receive: *mut c_void, counts: *const usize, offsets: *const usize,
        datatype: tiercoll_type, root: c_int
    ) = Given::new(Gatherv, send, receive, count, datatype).laid_out(Table::NONE, Table::new(counts, offsets)).rooted(root);

    /// Gives each rank its `count` elements of the `send` of `root`.
    tiercoll_scatter tiercoll_iscatter tiercoll_scatter_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type, root: c_int) =
        Given::new(Scatter, send, receive, count, datatype).rooted(root);

    /// Gives each rank its `count` elements, from where the `counts` and `offsets` of `root` have them in its `send`.
    tiercoll_scatterv tiercoll_iscatterv tiercoll_scatterv_init
    (
        send: *const c_void, counts: *const usize, offsets: *const usize,
        receive: *mut c_void, count: usize,
        datatype: tiercoll_type, root: c_int
    ) = Given::new(Scatterv, send, receive, count, datatype).laid_out(Table::new(counts, offsets), Table::NONE).rooted(root);

    /// Fills `receive` with every rank's `count` elements, in rank order.
    tiercoll_allgather tiercoll_iallgather tiercoll_allgather_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type) =
        Given::new(Allgather, send, receive, count, datatype);

    /// Puts each rank's `count` elements where `counts` and `offsets` have them in `receive`.
    tiercoll_allgatherv tiercoll_iallgatherv tiercoll_allgatherv_init
    (
        send: *const c_void, count: usize,
        receive: *mut c_void, counts: *const usize, offsets: *const usize,
        datatype: tiercoll_type
    ) = Given::new(Allgatherv, send, receive, count, datatype).laid_out(Table::NONE, Table::new(counts, offsets));

    /// Sends block `r` of `send` to rank `r`, and receives that rank's into block `r` of `receive`. Each has `count`
    /// elements.
    tiercoll_alltoall tiercoll_ialltoall tiercoll_alltoall_init
    (send: *const c_void, receive: *mut c_void, count: usize, datatype: tiercoll_type) =
        Given::new(Alltoall, send, receive, count, datatype);

    /// Like `tiercoll_alltoall`, with each block's own count and offset. In place, the send arrays are ignored.
    tiercoll_alltoallv tiercoll_ialltoallv tiercoll_alltoallv_init
    (
        send: *const c_void, send_counts: *const usize, send_offsets: *const usize,
        receive: *mut c_void, receive_counts: *const usize, receive_offsets: *const usize,
        datatype: tiercoll_type
    ) = Given::new(Alltoallv, send, receive, 0, datatype)
        .laid_out(Table::new(send_counts, send_offsets), Table::new(receive_counts, receive_offsets));

    /// Like `tiercoll_alltoallv`, with each block's own type, and offsets in bytes.
    tiercoll_alltoallw tiercoll_ialltoallw tiercoll_alltoallw_init
    (
        send: *const c_void, send_counts: *const usize, send_offsets: *const usize, send_types: *const tiercoll_type,
        receive: *mut c_void, receive_counts: *const usize, receive_offsets: *const usize,
        receive_types: *const tiercoll_type
    ) = Given::new(Alltoallw, send, receive, 0, TIERCOLL_UINT8).laid_out(
        Table { counts: send_counts, offsets: send_offsets, types: send_types },
        Table { counts: receive_counts, offsets: receive_offsets, types: receive_types },
    );
}
