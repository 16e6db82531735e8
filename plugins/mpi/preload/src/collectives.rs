//! The collectives: blocking, non-blocking and persistent, with `int` counts and with large ones.

use std::ffi::c_int;

use tiercoll_mpi::Side::{Adjacent, Even, Typed, Varying};
use tiercoll_mpi::{Arguments, Collective, Communicator, Handle, Outcome, host};

use crate::intercept::Symbol;
use crate::narrow::{Narrow, Narrowing};
use crate::shell::functions;
use crate::{communicators, persistent, requests};

/// Offers a call on the communicator in `word` to `attempt`, and else makes the `real` one.
#[inline(always)]
unsafe fn offer(
    word: Handle,
    attempt: impl FnOnce(&Communicator, Handle) -> Outcome,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the program keeps its communicator alive during the call.
    unsafe {
        if let Some((communicator, handle)) = communicators::find(word) {
            match attempt(communicator, handle) {
                Outcome::Served(()) => return 0,
                Outcome::Failed(code) => return communicators::raise(handle, code),
                Outcome::Host => {}
            }
        }
    }
    real()
}

/// The host's allgather on a live communicator.
pub unsafe fn allgather(communicator: Handle, mine: &[u8], all: &mut [u8]) -> c_int {
    let (len, byte) = (mine.len() as c_int, host().byte);
    // SAFETY: the caller's promise, and `all` has room for every rank's bytes.
    unsafe {
        (functions().MPI_Allgather)(mine.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, communicator)
    }
}

/// Within `intercept!`: `$real`, or where the host lacks that function, its `$plain` form on narrowed parameters.
macro_rules! or_narrowed {
    ($real:ident, $plain:expr, $arguments:expr, $comm:ident, $out:expr, $($name:ident),*) => {
        move || {
            static PLAIN: Symbol = Symbol::new($plain);
            if size_of::<Count>() == size_of::<c_int>() || SYMBOL.find().is_some() {
                return $real();
            }
            let mut call = Narrowing::new($plain, $comm, &$arguments);
            $(let Some($name) = $name.narrow(stringify!($name), &mut call) else { return call.refuse() };)*
            let plain = std::mem::transmute::<usize, unsafe extern "C" fn($(word!($name)),*) -> c_int>(PLAIN.host());
            call.end(plain($($name),*), $out)
        }
    };
}

macro_rules! word {
    ($name:ident) => {
        usize
    };
}

macro_rules! with_counts {
    ($count:ty, $suffix:literal, $variant:ident $blocking:literal $nonblocking:literal
        ($($name:ident: $type:ty),*) => ($($part:expr),*)) => {
        const _: () = {
            type Count = $count;
            intercept!(concat!($blocking, $suffix), ($($name: $type,)* comm: Handle), |real| {
                let real =
                    or_narrowed!(real, $blocking, Arguments::new(Collective::$variant, $($part),*), comm, 0, $($name,)* comm);
                let arguments = Arguments::new(Collective::$variant, $($part),*);
                offer(comm, #[inline(always)] |it, handle| it.run(&arguments, &|mine, all| allgather(handle, mine, all)), real)
            });
            intercept!(concat!($nonblocking, $suffix), ($($name: $type,)* comm: Handle, out: *mut u32), |real| {
                let real = or_narrowed!(
                    real, $nonblocking, Arguments::new(Collective::$variant, $($part),*), comm, out, $($name,)* comm, out
                );
                let arguments = Arguments::new(Collective::$variant, $($part),*);
                offer(comm, |it, handle| requests::start(it, handle, &arguments, out), real)
            });
            intercept!(
                concat!($blocking, "_init", $suffix),
                ($($name: $type,)* comm: Handle, info: Handle, out: *mut u32),
                |real| {
                    let real = or_narrowed!(
                        real, concat!($blocking, "_init"), Arguments::new(Collective::$variant, $($part),*), comm, out,
                        $($name,)* comm, info, out
                    );
                    let arguments = Arguments::new(Collective::$variant, $($part),*);
                    offer(comm, |it, handle| persistent::make(it, handle, &arguments, out), real)
                }
            );
        };
    };
}

/// One rank may call a large-count form while another calls the plain one, so both are ours.
macro_rules! with_large_counts {
    (Barrier $($rest:tt)*) => {};
    ($($description:tt)*) => { with_counts!(i64, "_c", $($description)*); };
}

macro_rules! entry_points {
    ($($variant:ident $blocking:literal $nonblocking:literal $parameters:tt => $parts:tt;)*) => {$(
        with_counts!(c_int, "", $variant $blocking $nonblocking $parameters => $parts);
        with_large_counts!($variant $blocking $nonblocking $parameters => $parts);
    )*};
}

tiercoll_mpi::collectives!(entry_points);

/// Passes on calls whose parameters are all words or narrower.
macro_rules! passed_on {
    ($($name:literal ($($word:ident)*))*) => {$(intercept!($name, ($($word: usize),*), |real| real());)*};
}

// A program that finds some persistent collectives expects them all, and Open MPI 4.1 has these only as `MPIX_`.
passed_on! {
    "Neighbor_allgather_init"(from sent given to got taken comm info out)
    "Neighbor_allgatherv_init"(from sent given to got at taken comm info out)
    "Neighbor_alltoall_init"(from sent given to got taken comm info out)
    "Neighbor_alltoallv_init"(from sent whence given to got at taken comm info out)
    "Neighbor_alltoallw_init"(from sent whence given to got at taken comm info out)
}
