//! Sums a number over processes that meet by a unique id, on one host or several.
//!
//! ```text
//! allreduce 0 3           prints the id, and waits for the others
//! allreduce 1 3           reads the id from standard input, and so does rank 2
//! ```

use std::error::Error;

use tiercoll::{Communicator, Op, UniqueId};

fn main() -> Result<(), Box<dyn Error>> {
    let numbers = std::env::args().skip(1).map(|word| word.parse()).collect::<Result<Vec<usize>, _>>()?;
    let [rank, ranks] = numbers[..] else { return Err("usage: allreduce RANK RANKS".into()) };
    let id = match rank {
        0 => UniqueId::new().inspect(|id| println!("{id}"))?,
        _ => std::io::stdin().lines().next().ok_or("no id on standard input")??.parse()?,
    };

    let mut job = Communicator::join(&id, rank, ranks)?;
    let mut values = [rank as u64 + 1];
    job.allreduce(&mut values, Op::Sum)?;
    println!("rank {rank}: the sum is {}", values[0]);
    Ok(())
}
