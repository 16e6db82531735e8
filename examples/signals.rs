//! Each rank hands its neighbour a block of numbers with a signal, and then all sum theirs in symmetric memory.
//!
//! ```text
//! tiercoll run -n 3 signals
//! ```

use tiercoll::{Communicator, Comparison, Op, Update};

const LEN: usize = 10_000;

fn main() -> tiercoll::Result {
    let mut world = Communicator::init()?;
    let (rank, next) = (world.rank(), (world.rank() + 1) % world.ranks());
    let (inbox, arrived) = (world.allocate_window::<u64>(LEN)?, world.allocate_signals(1)?);
    let mut sums = world.allocate_buffer::<u64>(LEN)?;

    // SAFETY: no other rank puts to that inbox, and its owner waits for the signal.
    unsafe { inbox.put_signal(next, 0, &vec![rank as u64 + 1; LEN], (&arrived, 0), Update::Set(1)) }?;
    arrived.wait_until(0, Comparison::Equal, 1)?;
    // SAFETY: the one put to this inbox has landed.
    let received = unsafe { inbox.slice(0..LEN) }?;

    sums.copy_from_slice(received);
    world.allreduce_in_place(&mut sums, Op::Sum)?;
    println!("rank {rank} received {}, and the sum is {}", received[LEN - 1], sums[LEN - 1]);
    Ok(())
}
