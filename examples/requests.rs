//! Calls that do not block: on buffers that they own, on borrowed ones, and again and again.

use tiercoll::{Communicator, Op, call};

fn main() -> tiercoll::Result {
    let mut world = Communicator::init()?;
    let rank = world.rank() as u32;

    // The request owns the vector, and `wait` gives it back.
    let mut request = world.start(call::allreduce_in_place(vec![rank; 1000], Op::Sum))?;
    while !request.test()? {
        // Other work goes here.
    }
    let sums = request.wait()?;

    // Within a scope, requests may borrow.
    let (mut least, mut most) = ([rank], [rank]);
    tiercoll::scope(|scope| {
        let first = scope.start(&mut world, call::allreduce_in_place(&mut least, Op::Min))?;
        let second = scope.start(&mut world, call::allreduce_in_place(&mut most, Op::Max))?;
        first.wait().and(second.wait()).map(drop)
    })?;

    // A persistent call is checked and planned once.
    let mut repeated = world.persist(call::allreduce_in_place([1u64], Op::Sum))?;
    for _ in 0..4 {
        repeated.start()?;
        repeated.wait()?;
    }
    let [power] = repeated.into_buffers()?;

    if rank == 0 {
        println!("sum {}, least {}, most {}, power {power}", sums[0], least[0], most[0]);
    }
    Ok(())
}
