//! Makes `colltime.c`'s timed calls through tiercoll's safe Rust API. `through_rust.h` declares these functions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{ptr, slice};

use tiercoll::call::{self, Description};
use tiercoll::{Communicator, Layout, Op, Result};

/// One of the program's buffers, which it leaves alone during a call.
#[derive(Clone, Copy)]
struct Lent<T>(*mut T, usize);

// SAFETY: the memory belongs to no thread.
unsafe impl<T> Send for Lent<T> {}

impl<T> AsRef<[T]> for Lent<T> {
    fn as_ref(&self) -> &[T] {
        // SAFETY: the promise of `caller_prepare`'s caller.
        unsafe { slice::from_raw_parts(self.0, self.1) }
    }
}

impl<T> AsMut<[T]> for Lent<T> {
    fn as_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and only one call is under way at a time.
        unsafe { slice::from_raw_parts_mut(self.0, self.1) }
    }
}

type Timed = Box<dyn FnMut(&mut Communicator) -> Result>;

/// The job, and the present cell's call for each root.
pub struct Caller {
    world: Communicator,
    calls: Vec<Timed>,
}

fn in_mode<B: Send + 'static>(
    world: &mut Communicator,
    mode: &str,
    describe: impl Fn() -> Description<'static, B> + 'static,
) -> Timed {
    match mode {
        "blocking" => Box::new(move |world| world.run(describe()).map(drop)),
        "nonblocking" => Box::new(move |world| world.start(describe())?.wait().map(drop)),
        _ => {
            let mut request = world.persist(describe()).expect("the call is valid");
            Box::new(move |_| request.start().and_then(|()| request.wait().map(drop)))
        }
    }
}

/// A buffer, and the count of each rank's block in it.
#[derive(Clone, Copy)]
struct Side(*mut f64, &'static [usize]);

impl Side {
    fn block(self, rank: usize) -> Lent<f64> {
        Lent(self.0, self.1[rank])
    }

    fn all(self) -> Lent<f64> {
        Lent(self.0, self.1.iter().sum())
    }

    fn bytes(self) -> (Lent<u8>, Layout<'static>) {
        let counts = self.1.iter().map(|count| count * size_of::<f64>()).collect::<Vec<_>>().leak();
        (Lent(self.0.cast(), counts.iter().sum()), Layout::packed(counts))
    }
}

fn timed(
    world: &mut Communicator,
    collective: &str,
    mode: &str,
    [from, to]: [Side; 2],
    root: usize,
) -> Timed {
    let (mine, blocks, sent) = (from.block(root), from.all(), Layout::packed(from.1));
    let (result, results, received) = (to.block(root), to.all(), Layout::packed(to.1));
    let share = Lent(to.0, from.1[world.rank()]);
    macro_rules! timed {
        ($description:expr) => {
            in_mode(world, mode, move || $description)
        };
    }
    match collective {
        "barrier" => timed!(call::barrier()),
        "bcast" => timed!(call::broadcast(mine, root)),
        "gather" => timed!(call::gather(mine, results, root)),
        "gatherv" => timed!(call::gatherv(mine, results, received, root)),
        "scatter" => timed!(call::scatter(blocks, result, root)),
        "scatterv" => timed!(call::scatterv(blocks, result, sent, root)),
        "allgather" => timed!(call::allgather(mine, results)),
        "allgatherv" => timed!(call::allgatherv(mine, results, received)),
        "alltoall" => timed!(call::alltoall(blocks, results)),
        "alltoallv" => timed!(call::alltoallv(blocks, results, sent, received)),
        "alltoallw" => {
            let ((blocks, sent), (results, received)) = (from.bytes(), to.bytes());
            timed!(call::alltoallw(blocks, results, sent, received))
        }
        "reduce" => timed!(call::reduce(mine, result, Op::Sum, root)),
        "allreduce" => timed!(call::allreduce(mine, result, Op::Sum)),
        "reduce_scatter" => timed!(call::reduce_scatter(blocks, share, sent.counts, Op::Sum)),
        "reduce_scatter_block" => timed!(call::reduce_scatter_block(blocks, share, Op::Sum)),
        "scan" => timed!(call::scan(mine, result, Op::Sum)),
        "exscan" => timed!(call::exscan(mine, result, Op::Sum)),
        _ => panic!("the Rust API is not timed in {collective}"),
    }
}

/// Joins the job that `allgather` reaches.
#[unsafe(no_mangle)]
pub extern "C" fn caller_open(
    rank: c_int,
    ranks: c_int,
    allgather: extern "C" fn(*const u8, *mut u8, usize, *mut c_void) -> c_int,
) -> Box<Caller> {
    let allgather = |mine: &[u8], all: &mut [u8]| match allgather(
        mine.as_ptr(),
        all.as_mut_ptr(),
        mine.len(),
        ptr::null_mut(),
    ) {
        0 => Ok(()),
        code => Err(code),
    };
    let world = Communicator::join_by_allgather(rank as usize, ranks as usize, allgather);
    Box::new(Caller { world: world.expect("the job starts"), calls: Vec::new() })
}

/// Sets up a cell's calls.
///
/// # Safety
/// The names are C strings, and `sent` and `received` have a count for each rank. The two buffers hold those blocks
/// of doubles, stay until `caller_finish`, and are not touched during a call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn caller_prepare(
    Caller { world, calls }: &mut Caller,
    collective: *const c_char,
    mode: *const c_char,
    send: *mut f64,
    receive: *mut f64,
    sent: *const c_int,
    received: *const c_int,
) {
    // SAFETY: the caller's promise.
    let [collective, mode] = [collective, mode].map(|name| unsafe { CStr::from_ptr(name) }.to_string_lossy());
    let sides = [(send, sent), (receive, received)].map(|(buffer, counts)| {
        // SAFETY: the caller's promise.
        let counts = unsafe { slice::from_raw_parts(counts, world.ranks()) };
        Side(buffer, counts.iter().map(|&count| count as usize).collect::<Vec<_>>().leak())
    });
    *calls = (0..world.ranks()).map(|root| timed(world, &collective, &mode, sides, root)).collect();
}

/// Makes the cell's call.
#[unsafe(no_mangle)]
pub extern "C" fn caller_call(caller: &mut Caller, root: c_int) {
    caller.calls[root as usize](&mut caller.world).expect("the call succeeds");
}

/// Returns once every rank has called it.
#[unsafe(no_mangle)]
pub extern "C" fn caller_barrier(caller: &mut Caller) {
    caller.world.barrier().expect("the barrier succeeds");
}

/// Drops the cell's calls.
#[unsafe(no_mangle)]
pub extern "C" fn caller_finish(caller: &mut Caller) {
    caller.calls.clear();
}

/// Leaves the job.
#[unsafe(no_mangle)]
pub extern "C" fn caller_close(_: Box<Caller>) {}
