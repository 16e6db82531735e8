//! Descriptions of calls, for [`Communicator::start`], [`Communicator::persist`] and a [`Scope`](crate::Scope).
//!
//! Each function here has a method of [`Communicator`] by the same name, which makes the call at once. A buffer is
//! anything that lends a slice: a `Vec`, a `Box`, an array, a reference. A buffer or a layout that a rank does
//! not use, such as the receive buffer of a `gather` away from the root, may be empty.

use std::ptr;

use bytemuck::Pod;

use super::arguments::{Arguments, View};
use super::{Communicator, IntoOperator, Layout};
use crate::Collective::{self, *};
use crate::Result;

/// A call that is yet to be made, with its buffers `B`.
#[must_use = "a description does nothing until a communicator runs it"]
pub struct Description<'a, B> {
    pub(super) buffers: B,
    /// Finds the buffers' slices. It is asked once they have come to rest, since an array moves with its owner.
    pub(super) view: fn(&mut B) -> View,
    pub(super) arguments: Arguments<'a>,
}

/// The arguments of `collective` on elements of type `T`, without their buffers.
#[inline(always)]
fn of<'a, T>(collective: Collective) -> Arguments<'a> {
    Arguments::new::<T>(collective, ptr::null(), ptr::null_mut(), 0)
}

#[inline(always)]
fn view_two<T, S: AsRef<[T]>, R: AsMut<[T]>>((send, receive): &mut (S, R)) -> View {
    let (send, receive) = ((*send).as_ref(), receive.as_mut());
    [(send.as_ptr() as usize, send.len()), (receive.as_mut_ptr() as usize, receive.len())]
}

#[inline(always)]
fn view_one<T, B: AsMut<[T]>>(data: &mut B) -> View {
    let data = data.as_mut();
    [(data.as_mut_ptr() as usize, data.len()); 2]
}

/// Declares calls that have a send and a receive buffer.
macro_rules! apart {
    ($($(#[$doc:meta])* $name:ident<$a:lifetime, $T:ident>($($parameter:ident: $kind:ty),*) = $arguments:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<$a, $T: Pod, S: AsRef<[$T]>, R: AsMut<[$T]>>(
            send: S,
            receive: R,
            $($parameter: $kind),*
        ) -> Description<$a, (S, R)> {
            Description { buffers: (send, receive), view: view_two::<$T, S, R>, arguments: $arguments }
        }

        impl Communicator {
            $(#[$doc])*
            #[inline]
            pub fn $name<$a, $T: Pod>(&mut self, send: &[$T], receive: &mut [$T], $($parameter: $kind),*) -> Result {
                self.run($name(send, receive, $($parameter),*)).map(drop)
            }
        }
    )*};
}

/// Declares calls that have one buffer.
macro_rules! in_place {
    ($($(#[$doc:meta])* $name:ident<$a:lifetime, $T:ident>($($parameter:ident: $kind:ty),*) = $arguments:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<$a, $T: Pod, B: AsMut<[$T]>>(data: B, $($parameter: $kind),*) -> Description<$a, B> {
            let arguments = Arguments { in_place: true, ..$arguments };
            Description { buffers: data, view: view_one::<$T, B>, arguments }
        }

        impl Communicator {
            $(#[$doc])*
            #[inline]
            pub fn $name<$a, $T: Pod>(&mut self, data: &mut [$T], $($parameter: $kind),*) -> Result {
                self.run($name(data, $($parameter),*)).map(drop)
            }
        }
    )*};
}

/// Ends once every rank has begun it.
#[inline(always)]
pub fn barrier() -> Description<'static, ()> {
    Description { buffers: (), view: |()| [(0, 0); 2], arguments: of::<u8>(Barrier) }
}

impl Communicator {
    /// Returns once every rank has called it.
    #[inline]
    pub fn barrier(&mut self) -> Result {
        self.run(barrier())
    }
}

apart! {
    /// Combines the ranks' `send`, element by element, into the `receive` of `root`.
    reduce<'a, T>(op: impl IntoOperator<T> + 'a, root: usize) = of::<T>(Reduce).reducing(op).rooted(root);

    /// Combines the ranks' `send`, element by element, into every rank's `receive`.
    allreduce<'a, T>(op: impl IntoOperator<T> + 'a) = of::<T>(Allreduce).reducing(op);

    /// Combines the `send` of this rank and all lower ones into `receive`.
    scan<'a, T>(op: impl IntoOperator<T> + 'a) = of::<T>(Scan).reducing(op);

    /// Combines the `send` of all lower ranks into `receive`, which rank 0 leaves as it is.
    exscan<'a, T>(op: impl IntoOperator<T> + 'a) = of::<T>(Exscan).reducing(op);

    /// Combines the ranks' `send`, an equal block for each rank, and gives each its block of the result.
    reduce_scatter_block<'a, T>(op: impl IntoOperator<T> + 'a) = of::<T>(ReduceScatterBlock).reducing(op);

    /// Combines the ranks' `send`, and gives rank `r` the next `counts[r]` elements of the result.
    reduce_scatter<'a, T>(counts: &'a [usize], op: impl IntoOperator<T> + 'a) =
        of::<T>(ReduceScatter).laid_out(Layout::packed(counts), Layout::NONE).reducing(op);

    /// Fills the `receive` of `root` with every rank's `send`, in rank order.
    gather<'a, T>(root: usize) = of::<T>(Gather).rooted(root);

    /// Puts every rank's `send` where the `layout` of `root` has it in that rank's `receive`.
    gatherv<'a, T>(layout: Layout<'a>, root: usize) = of::<T>(Gatherv).laid_out(Layout::NONE, layout).rooted(root);

    /// Gives each rank its block of the `send` of `root`, which has an equal block for each.
    scatter<'a, T>(root: usize) = of::<T>(Scatter).rooted(root);

    /// Gives each rank its block of the `send` of `root`, by that rank's `layout`.
    scatterv<'a, T>(layout: Layout<'a>, root: usize) = of::<T>(Scatterv).laid_out(layout, Layout::NONE).rooted(root);

    /// Fills `receive` with every rank's `send`, in rank order.
    allgather<'a, T>() = of::<T>(Allgather);

    /// Puts every rank's `send` where `layout` has it in `receive`. All ranks give the same counts.
    allgatherv<'a, T>(layout: Layout<'a>) = of::<T>(Allgatherv).laid_out(Layout::NONE, layout);

    /// Sends block `r` of `send` to rank `r`, and receives that rank's into block `r` of `receive`.
    alltoall<'a, T>() = of::<T>(Alltoall);

    /// Like `alltoall`, with the blocks of `send` at `sent` and those of `receive` at `received`.
    alltoallv<'a, T>(sent: Layout<'a>, received: Layout<'a>) = of::<T>(Alltoallv).laid_out(sent, received);
}

in_place! {
    /// Gives every rank the `data` of `root`.
    broadcast<'a, T>(root: usize) = of::<T>(Bcast).rooted(root);

    /// Combines the ranks' `data` into that of `root`.
    reduce_in_place<'a, T>(op: impl IntoOperator<T> + 'a, root: usize) = of::<T>(Reduce).reducing(op).rooted(root);

    /// Combines the ranks' `data`, element by element, and leaves the result in it.
    allreduce_in_place<'a, T>(op: impl IntoOperator<T> + 'a) = of::<T>(Allreduce).reducing(op);

    /// Replaces `data` by the combination of this rank's and all lower ones'.
    scan_in_place<'a, T>(op: impl IntoOperator<T> + 'a) = of::<T>(Scan).reducing(op);

    /// Replaces `data` by the combination of all lower ranks'. Rank 0's stays.
    exscan_in_place<'a, T>(op: impl IntoOperator<T> + 'a) = of::<T>(Exscan).reducing(op);

    /// Like `reduce_scatter_block`, with this rank's block of the result at the start of `data`.
    reduce_scatter_block_in_place<'a, T>(op: impl IntoOperator<T> + 'a) = of::<T>(ReduceScatterBlock).reducing(op);

    /// Like `reduce_scatter`, with this rank's block of the result at the start of `data`.
    reduce_scatter_in_place<'a, T>(counts: &'a [usize], op: impl IntoOperator<T> + 'a) =
        of::<T>(ReduceScatter).laid_out(Layout::packed(counts), Layout::NONE).reducing(op);

    /// Like `gather`. The root's `data` has all blocks, with its own filled in; another rank's is its block.
    gather_in_place<'a, T>(root: usize) = of::<T>(Gather).rooted(root);

    /// Like `gatherv`. The root's `data` has all blocks, with its own filled in; another rank's is its block.
    gatherv_in_place<'a, T>(layout: Layout<'a>, root: usize) =
        of::<T>(Gatherv).laid_out(Layout::NONE, layout).rooted(root);

    /// Like `scatter`. The root's `data` has all blocks, and stays; another rank's takes its block.
    scatter_in_place<'a, T>(root: usize) = of::<T>(Scatter).rooted(root);

    /// Like `scatterv`. The root's `data` has all blocks, and stays; another rank's takes its block.
    scatterv_in_place<'a, T>(layout: Layout<'a>, root: usize) =
        of::<T>(Scatterv).laid_out(layout, Layout::NONE).rooted(root);

    /// Fills in the other ranks' blocks of `data`, which has an equal block for each rank.
    allgather_in_place<'a, T>() = of::<T>(Allgather);

    /// Fills in the other ranks' blocks of `data`, by `layout`.
    allgatherv_in_place<'a, T>(layout: Layout<'a>) = of::<T>(Allgatherv).laid_out(Layout::NONE, layout);

    /// Swaps block `r` of `data` with rank `r`.
    alltoall_in_place<'a, T>() = of::<T>(Alltoall);

    /// Swaps block `r` of `data`, by `layout`, with rank `r`.
    alltoallv_in_place<'a, T>(layout: Layout<'a>) = of::<T>(Alltoallv).laid_out(layout, layout);
}

/// Like `alltoallv`, on bytes, so that each block may hold another type.
pub fn alltoallw<'a, S: AsRef<[u8]>, R: AsMut<[u8]>>(
    send: S,
    receive: R,
    sent: Layout<'a>,
    received: Layout<'a>,
) -> Description<'a, (S, R)> {
    let arguments = of::<u8>(Alltoallw).laid_out(sent, received);
    Description { arguments, ..alltoallv(send, receive, sent, received) }
}

/// Like `alltoallv_in_place`, on bytes, so that each block may hold another type.
pub fn alltoallw_in_place<B: AsMut<[u8]>>(data: B, layout: Layout<'_>) -> Description<'_, B> {
    let call = alltoallv_in_place(data, layout);
    Description { arguments: Arguments { collective: Alltoallw, ..call.arguments }, ..call }
}

impl Communicator {
    /// Like `alltoallv`, on bytes, so that each block may hold another type.
    pub fn alltoallw(&mut self, send: &[u8], receive: &mut [u8], sent: Layout, received: Layout) -> Result {
        self.run(alltoallw(send, receive, sent, received)).map(drop)
    }

    /// Like `alltoallv_in_place`, on bytes, so that each block may hold another type.
    pub fn alltoallw_in_place(&mut self, data: &mut [u8], layout: Layout) -> Result {
        self.run(alltoallw_in_place(data, layout)).map(drop)
    }
}
