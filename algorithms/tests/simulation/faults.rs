//! The simulator catches each kind of fault that an algorithm can have, and says what it is.

use tiercoll_algorithms::Collective::*;
use tiercoll_algorithms::node::flat;
use tiercoll_algorithms::simulator::{Case, Machine, Schedule, Simulated, check_with};
use tiercoll_algorithms::{
    Board, Call, Collective, Error, Link, Memory, Order, Rank, Result, SLOT, Span, WINDOW,
};

type Faulty = for<'a> fn(&'a Simulated, &'a Call) -> std::pin::Pin<Box<dyn Future<Output = Result> + 'a>>;

/// Asserts that three ranks, each with eight elements of 8 bytes, fail with `words` under some of a few seeds.
#[track_caller]
fn caught(collective: Collective, order: Order, words: &str, faulty: Faulty) {
    let case = Case { element: 8, skew: Some(1), ..Case::new(collective, 8) };
    let failure = |seed| {
        let faulty = async |rank: &Simulated<'_>, _, call: &Call<'_>| faulty(rank, call).await;
        check_with(&Machine::blocked(&[3]), Schedule::Shuffled(seed), &[(case, order)], faulty).err()
    };
    let failures: Vec<String> = (0..8).filter_map(failure).map(|failure| failure.to_string()).collect();
    assert!(failures.iter().any(|failure| failure.contains(words)), "{words:?} is not in {failures:#?}");
}

macro_rules! caught {
    ($words:literal, |$rank:ident, $call:pat_param| $body:expr) => {
        caught!(Allreduce, Any, $words, |$rank, $call| $body)
    };
    ($collective:ident, $order:ident, $words:literal, |$rank:ident, $call:pat_param| $body:expr) => {
        caught($collective, Order::$order, $words, |$rank, $call| {
            Box::pin(async move {
                $body;
                Ok(())
            })
        })
    };
}

fn next(rank: &Simulated) -> usize {
    (rank.rank() + 1) % 3
}

fn previous(rank: &Simulated) -> usize {
    (rank.rank() + 2) % 3
}

/// Every rank's input, by rank.
async fn operands(rank: &Simulated<'_>, call: &Call<'_>) -> Result<[Span; 3]> {
    let (step, mut operands) = (rank.reserve(1), [call.input(); 3]);
    rank.post(step, call.input(), 0, 0..3).await?;
    for member in [next(rank), previous(rank)] {
        operands[member] = rank.read(member, step, call.bytes, 0).await?;
    }
    Ok(operands)
}

async fn fold(rank: &Simulated<'_>, call: &Call<'_>, order: [usize; 3]) -> Result {
    let operands = operands(rank, call).await?;
    rank.reduce(call.output(), operands[order[0]], operands[order[1]]);
    rank.reduce(call.output(), call.output(), operands[order[2]]);
    Ok(())
}

#[test]
fn wrong_results() {
    caught!("hold unwritten memory", |rank, _| rank.reserve(0));
    caught!("hold 1 operand(s)", |rank, call| rank.copy(call.output(), call.input()));
    caught!("hold 3 operand(s)", |rank, call| fold(rank, call, [0, 1, 1]).await?);
    caught!(Allreduce, Ranks, "in order Ranks", |rank, call| fold(rank, call, [1, 0, 2]).await?);
    caught!("the order of the operands", |rank, call| fold(
        rank,
        call,
        [rank.rank(), next(rank), previous(rank)]
    )
    .await?);
    caught!(Allreduce, LeftFold, "in order LeftFold", |rank, call| {
        let [first, second, third] = operands(rank, call).await?;
        rank.reduce(call.output(), second, third);
        rank.reduce(call.output(), first, call.output());
    });
    caught!("bytes 8..16 hold 3 operand(s) from offset 0", |rank, call| {
        fold(rank, call, [0, 1, 2]).await?;
        rank.copy(call.output().chunk(1, 8), call.output().chunk(0, 8));
    });
    caught!(Allgather, Any, "by rights", |rank, call| {
        for (member, block) in operands(rank, call).await?.into_iter().enumerate() {
            rank.copy(call.recv.get(2 - member), block);
        }
    });
    caught!(Barrier, Any, "before all ranks had entered", |rank, _| rank.reserve(0));
    caught!("whether the call was refused", |rank, call| {
        fold(rank, call, [0, 1, 2]).await?;
        if rank.rank() == 1 {
            return Err(Error::Refused);
        }
    });
}

#[test]
fn misused_memory() {
    caught!("may only read", |rank, call| rank.copy(call.input(), call.output()));
    caught!("spans of 8 and 64", |rank, call| rank.copy(call.output().part(0, 8), call.input()));
    caught!("partly overlap", |rank, call| rank.copy(call.output().part(0, 16), call.output().part(8, 16)));
    caught!("of a buffer of 64", |rank, call| rank.copy(call.recv.get(1), call.input()));
    caught!("in no buffer", |rank, call| rank.copy(call.output(), Span::new(4096, 64)));
    caught!("never stored", |rank, call| rank.load(call.input(), &mut [0]));
    caught!("9 words", |rank, call| rank.store(call.output(), &[0; 9]));
    caught!("unwritten memory", |rank, call| rank.reduce(call.output(), call.input(), rank.scratch(64)?));
    caught!("whole elements", |rank, call| {
        let (to, from) = (call.output().part(0, 12), call.input().part(0, 12));
        rank.reduce(to, from, from);
    });
    caught!("whole elements", |rank, call| {
        rank.reduce(call.output().chunk(0, 8), call.input().chunk(0, 8), call.input().chunk(1, 8));
    });
    caught!(Allgatherv, Any, "a gap", |rank, call| {
        let last = (0..3).map(|peer| call.recv.get(peer).address()).max().unwrap();
        let first = (0..3).map(|peer| call.recv.get(peer).address()).min().unwrap();
        rank.copy(rank.scratch(last - first)?, Span::new(first, last - first));
        flat::run(rank, call, &Default::default()).await?;
    });
}

#[test]
fn misused_board() {
    caught!("more than a slot", |rank, _| rank.claim(rank.reserve(1), SLOT + 1).await?);
    caught!("has not reserved", |rank, _| rank.claim(rank.reserve(1) + 1, 0).await?);
    caught!("without a claim", |rank, _| rank.publish(rank.reserve(1), 0, 0..3));
    caught!("releases up to step 2", |rank, _| rank.release(rank.reserve(1) + 2));
    caught!("the steps that it reserved", |rank, call| {
        fold(rank, call, [0, 1, 2]).await?;
        rank.reserve(rank.rank());
    });
    caught!("not after its last post", |rank, call| {
        let first = rank.reserve(2);
        rank.post(first + 1, call.input(), 0, 0..3).await?;
        rank.post(first, call.input(), 0, 0..3).await?;
    });
    caught!("not addressed to it", |rank, call| {
        let step = rank.reserve(1);
        rank.post(step, call.input(), 0, [next(rank)].into_iter()).await?;
        rank.read(next(rank), step, 0, 0).await?;
    });
    caught!("after releasing it", |rank, call| {
        let operands = operands(rank, call).await?;
        rank.release(rank.reserve(0));
        rank.copy(call.output(), operands[next(rank)]);
    });
    caught!("post that is published", |rank, call| {
        rank.copy(operands(rank, call).await?[next(rank)], call.input());
    });
    caught!("after claiming its cell again", |rank, call| {
        let first = rank.reserve(WINDOW + 1);
        let cell = rank.claim(first, 64).await?;
        rank.claim(first + WINDOW, 64).await?;
        rank.copy(call.output(), cell);
    });
    caught!(Allgatherv, Any, "made a different call", |rank, _| {
        let step = rank.reserve(1);
        rank.post(step, Span::EMPTY, 1, 0..3).await?;
        rank.read(next(rank), step, 0, 2).await?;
    });
    caught!("outside the call that it belongs to", |rank, call| {
        fold(rank, call, [0, 1, 2]).await?;
        rank.fetch(rank.scratch(64)?, next(rank), call.input().address());
    });
}

#[test]
fn misused_link() {
    caught!("1 unfinished transfer", |rank, call| rank.send(next(rank), call.input())?);
    caught!("with rank 0 of 3", |rank, call| rank.send(rank.rank(), call.input())?);
    caught!("span in flight", |rank, call| {
        rank.send(next(rank), call.output())?;
        rank.copy(call.output().part(56, 8), call.input().part(0, 8));
    });
    caught!("still being received", |rank, call| {
        rank.receive(next(rank), call.output())?;
        rank.send(next(rank), call.output().part(8, 8))?;
    });
    caught!("made a different call", |rank, call| {
        rank.send(next(rank), call.input().part(0, 8))?;
        rank.finish(rank.receive(previous(rank), call.output())?).await?;
    });
    caught!("never receives", |rank, call| {
        fold(rank, call, [0, 1, 2]).await?;
        rank.finish(rank.send(next(rank), call.input())?).await?;
    });
}

#[test]
fn deadlocks_name_who_waits_for_whom() {
    caught!("rank 2 waits in call 0 for rank 0 to post step 0", |rank, _| {
        rank.read(next(rank), rank.reserve(1), 0, 0).await?;
    });
    caught!("rank 0 waits in call 0 for rank 1 to release step 0, to claim step 16", |rank, call| {
        for _ in 0..=WINDOW {
            rank.post(rank.reserve(1), call.input(), 0, 0..3).await?;
        }
    });
    caught!("rank 1 waits in call 0 for rank 2 to receive", |rank, call| {
        rank.finish(rank.send(next(rank), call.input())?).await?;
        rank.finish(rank.receive(previous(rank), call.output())?).await?;
    });
}
