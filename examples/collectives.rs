//! Blocking collectives: equal and unequal blocks, a value with its place, and an operation of the program's own.

use tiercoll::elements::F64Index;
use tiercoll::{Communicator, Layout, Op, UserOp};

fn main() -> tiercoll::Result {
    let mut world = Communicator::init()?;
    let (rank, ranks) = (world.rank(), world.ranks());

    let mut scale = [if rank == 0 { 2.5 } else { 0.0 }];
    world.broadcast(&mut scale, 0)?;

    let mut highest = [F64Index::new(scale[0] * rank as f64, rank as i32)];
    world.allreduce_in_place(&mut highest, Op::MaxLoc)?;

    // Rank r gives r copies of its number, so all must first learn the counts.
    let (mine, mut counts) = (vec![rank; rank], vec![0; ranks]);
    world.allgather(&[mine.len()], &mut counts)?;
    let mut all = vec![0; counts.iter().sum()];
    world.allgatherv(&mine, &mut all, Layout::packed(&counts))?;

    // Joins numbers digit by digit, which does not commute. Each comes with the power of ten above it.
    let join = UserOp::ordered(|[left, above]: [u64; 2], [right, shift]| {
        [left.wrapping_mul(shift).wrapping_add(right), above.wrapping_mul(shift)]
    });
    let mut digits = [[0; 2]];
    world.reduce(&[[rank as u64 % 9 + 1, 10]], &mut digits, &join, 0)?;

    if rank == 0 {
        let F64Index { value, index, .. } = highest[0];
        println!("highest {value} on rank {index}, gathered {all:?}, joined {}", digits[0][0]);
    }
    Ok(())
}
