//! Teams: the rows and columns of a grid at work at once, and a team of each node's first rank.

use tiercoll::{Communicator, Op};

fn sum(team: &mut Communicator, value: usize) -> tiercoll::Result<usize> {
    let mut values = [value];
    team.allreduce_in_place(&mut values, Op::Sum).map(|()| values[0])
}

fn main() -> tiercoll::Result {
    let mut world = Communicator::init()?;
    let rank = world.rank();

    let (mut row, mut column) = world.split_2d(2)?;
    let (across, down) = std::thread::scope(|threads| {
        let across = threads.spawn(|| sum(&mut row, rank));
        let down = sum(&mut column, rank);
        (across.join().unwrap(), down)
    });

    let node = world.split_shared()?;
    let leaders = world.split((node.rank() == 0).then_some(0), 0)?;

    if let (0, Some(leaders)) = (rank, leaders) {
        let last = column.translate(column.ranks() - 1, &world).unwrap();
        println!("row {}, column {} down to rank {last}, nodes {}", across?, down?, leaders.ranks());
    }
    Ok(())
}
