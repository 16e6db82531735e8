//! The state of all simulated ranks, and the loop that polls them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use super::agenda::{Agenda, Event, Schedule};
use super::board::Member;
use super::costs::Distance;
use super::link::{Messages, Transfer};
use super::memory::Private;
use super::{Failure, Machine, Outcome};
use crate::{Placement, Rank, Signature, Step};

/// What a rank did wrong, in words that follow "rank 3".
pub(super) type Checked<T = ()> = Result<T, String>;

/// What a rank can wait for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wait {
    /// The release of the post in its cell for this step.
    Cell(Step),
    /// The post of this member at this step.
    Post(usize, Step),
    /// The message of this number: its send if true, or else its receive.
    Message(usize, bool),
}

/// One rank's state.
#[derive(Default)]
pub(super) struct Process {
    pub clock: f64,
    /// The longest chain of posts and messages that has reached it.
    pub depth: usize,
    /// The number of calls that it has ended.
    pub call: usize,
    pub signature: Signature,
    pub element: usize,
    pub memory: Private,
    pub member: Member,
    pub transfers: usize,
    /// Whether it may use other members' buffers.
    pub is_accessing: bool,
    /// What it found missing when it was last polled.
    pub waits: Vec<Wait>,
    /// Whether the agenda holds a poll of it.
    due: bool,
}

pub(super) struct World<'a> {
    pub machine: &'a Machine,
    pub ranks: Vec<Process>,
    pub messages: Messages,
    pub agenda: Agenda,
    pub outcome: Outcome,
    pub operations: u64,
    /// When each port is free again.
    pub ports: Vec<f64>,
    failure: Option<Failure>,
}

impl World<'_> {
    /// Has `rank` polled again.
    pub fn wake(&mut self, rank: usize) {
        let process = &mut self.ranks[rank];
        if !std::mem::replace(&mut process.due, true) {
            self.agenda.add(process.clock, Event::Poll(rank as u32));
        }
    }

    /// Lets the clock of `rank` reach `time`.
    pub fn advance(&mut self, rank: usize, time: f64) {
        self.ranks[rank].clock = self.ranks[rank].clock.max(time);
    }

    /// Queues `len` bytes at `time` for the port by which data that goes `distance` passes the group of
    /// `rank`. Gives the times at which the first and the last of them pass.
    pub fn pass(
        &mut self,
        rank: usize,
        distance: Distance,
        outward: bool,
        time: f64,
        len: usize,
    ) -> (f64, f64) {
        let free = &mut self.ports[self.machine.port(rank, distance, outward)];
        let start = time.max(*free);
        *free = start + len as f64 / self.machine.costs.at(distance).shared;
        (start, *free)
    }

    /// Whether `rank` can go on. If it cannot, it is woken when that may have changed.
    fn ready(&mut self, rank: usize, wait: Wait) -> Checked<bool> {
        match wait {
            Wait::Cell(step) => self.cell_is_free(rank, step),
            Wait::Post(member, step) => self.is_posted(rank, member, step),
            Wait::Message(number, sending) => Ok(self.has_ended(rank, Transfer { number, sending })),
        }
    }

    fn deadlock(&self) -> Failure {
        const SHOWN: usize = 40;
        let describe = |rank: usize, wait: Wait| {
            let what = match wait {
                Wait::Cell(step) => self.describe_claim(rank, step),
                Wait::Post(member, step) => {
                    let writer = self.machine.neighbours(rank)[member];
                    format!("for rank {writer} to post step {}", self.ranks[rank].member.number(step))
                }
                Wait::Message(number, sending) => self.messages.describe(Transfer { number, sending }),
            };
            format!("rank {rank} waits in call {} {what}", self.ranks[rank].call)
        };
        let waits = self.ranks.iter().enumerate();
        let waits =
            waits.flat_map(|(rank, process)| process.waits.iter().map(move |&wait| describe(rank, wait)));
        Failure::Deadlock(waits.take(SHOWN).collect::<Vec<_>>().join("; "))
    }
}

/// One rank of a simulation.
pub struct Simulated<'a> {
    pub(super) world: &'a RefCell<World<'a>>,
    pub(super) machine: &'a Machine,
    pub(super) rank: usize,
}

impl<'a> Simulated<'a> {
    /// Does one operation. A misuse ends the simulation at this rank's next wait.
    pub(super) fn act<T: Default>(&self, action: impl FnOnce(&mut World<'a>, usize) -> Checked<T>) -> T {
        let mut world = self.world.borrow_mut();
        if world.failure.is_some() {
            return T::default();
        }
        world.operations += 1;
        let result = action(&mut world, self.rank);
        if world.operations > self.machine.budget {
            world.failure = Some(Failure::TooLong(self.machine.budget));
        }
        result.unwrap_or_else(|what| {
            world.failure = Some(Failure::Misuse { rank: self.rank, what });
            T::default()
        })
    }

    /// Waits for `wait`, and then for this rank's turn.
    pub(super) async fn wait(&self, wait: Wait) {
        let mut interrupted = false;
        poll_fn(|_| {
            let goes_on = self.act(|world, rank| {
                if !world.ready(rank, wait)? {
                    world.ranks[rank].waits.push(wait);
                    return Ok(false);
                }
                interrupted = !interrupted && world.agenda.interrupts(world.ranks[rank].clock);
                if interrupted {
                    world.wake(rank);
                }
                Ok(!interrupted)
            });
            if goes_on { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    /// Ends a call as the engine does, and gives a digest of the steps that it reserved.
    pub(super) fn end_call(&self) -> u64 {
        self.act(|world, rank| {
            let process = &mut world.ranks[rank];
            if process.transfers > 0 {
                return Err(format!("ends its call with {} unfinished transfer(s)", process.transfers));
            }
            process.call += 1;
            process.memory = Private::default();
            world.end_steps(rank)
        })
    }
}

impl Rank for Simulated<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn placement(&self) -> &Placement {
        self.machine.placement()
    }
}

/// Runs `program` on every rank until all have returned.
pub(super) fn simulate(
    machine: &Machine,
    schedule: Schedule,
    program: impl AsyncFn(&Simulated<'_>) -> Result<(), Failure>,
) -> Result<Outcome, Failure> {
    let count = machine.placement().ranks();
    let world = RefCell::new(World {
        machine,
        ranks: (0..count).map(|_| Process { element: 1, ..Process::default() }).collect(),
        messages: Messages::default(),
        agenda: Agenda::new(schedule),
        outcome: Outcome::default(),
        operations: 0,
        ports: vec![0.0; machine.ports()],
        failure: None,
    });
    let ranks: Vec<Simulated> = (0..count).map(|rank| Simulated { world: &world, machine, rank }).collect();
    let mut futures: Vec<_> = ranks.iter().map(|rank| Some(Box::pin(program(rank)))).collect();
    (0..count).for_each(|rank| world.borrow_mut().wake(rank));

    let next_rank = || {
        let mut world = world.borrow_mut();
        loop {
            match world.agenda.next()? {
                Event::Hop(message) => world.hop(message as usize),
                Event::Poll(rank) => {
                    let process = &mut world.ranks[rank as usize];
                    process.due = false;
                    process.waits.clear();
                    return Some(rank as usize);
                }
            }
        }
    };
    while let Some(rank) = next_rank() {
        let Some(future) = &mut futures[rank] else { continue };
        let poll = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        if let Some(failure) = world.borrow_mut().failure.take() {
            return Err(failure);
        }
        if let Poll::Ready(result) = poll {
            result?;
            futures[rank] = None;
        }
    }

    let world = world.borrow();
    if futures.iter().any(Option::is_some) {
        return Err(world.deadlock());
    }
    world.messages.all_matched()?;
    let time = world.ranks.iter().map(|process| process.clock).fold(0.0, f64::max);
    let rounds = world.ranks.iter().map(|process| process.depth).max().unwrap_or(0);
    Ok(Outcome { time, rounds, ..world.outcome })
}
