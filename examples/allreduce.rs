//! Sums a number over the ranks of a job, under any launcher: `mpirun`, `mpiexec`, `srun` or `tiercoll with-id`.

use tiercoll::{Communicator, Op};

fn main() -> tiercoll::Result {
    let mut world = Communicator::init()?;
    let mut values = [world.rank() as u64 + 1];
    world.allreduce_in_place(&mut values, Op::Sum)?;
    println!("rank {} of {}: the sum is {}", world.rank(), world.ranks(), values[0]);
    Ok(())
}
