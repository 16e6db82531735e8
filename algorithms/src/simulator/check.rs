//! The ways into the simulator.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use smallvec::SmallVec;

use super::case::Script;
use super::world::simulate;
use super::{Case, Failure, Machine, Outcome, Schedule, Simulated, mix};
use crate::{Board, Call, Collective, Error, Order, Plan, Signature};

/// Runs one call in the order of simulated time, and checks every rank's result.
pub fn check(machine: &Machine, plan: &Plan, case: &Case) -> Result<Outcome, Failure> {
    check_calls(machine, Schedule::Timed, &[(*plan, *case)])
}

/// Runs calls back to back on one team, each rank starting the next as soon as it has ended the last.
/// Reductions are held to the order that their algorithm declares.
pub fn check_calls(
    machine: &Machine,
    schedule: Schedule,
    calls: &[(Plan, Case)],
) -> Result<Outcome, Failure> {
    let shape = machine.shape();
    let declared = |(plan, case): &(Plan, Case)| {
        let info = plan.algorithm.info();
        let limits = (info.limits)(&shape).filter(|limits| {
            info.collectives.contains(&case.collective) && limits.allow(Order::Any, case.unit())
        });
        let unsuitable = || format!("{} cannot run this {} on {shape:?}", info.name, case.collective);
        limits.map(|limits| (*case, limits.order)).ok_or_else(|| Failure::Unsuitable(unsuitable()))
    };
    let cases = calls.iter().map(declared).collect::<Result<Vec<_>, _>>()?;
    check_with(machine, schedule, &cases, async |rank, number, call| {
        let (plan, mut list) = (&calls[number].0, SmallVec::new());
        let call = match plan.needs_input_aside(call, rank.member(), rank.members()) {
            true => call.with_input_aside(rank, (rank.rank, shape.ranks), &mut list)?,
            false => *call,
        };
        plan.run(rank, &call).await
    })
}

/// Like [`check_calls`], for an `algorithm` that is not in the registry. It is told the number of each call.
pub fn check_with(
    machine: &Machine,
    schedule: Schedule,
    cases: &[(Case, Order)],
    algorithm: impl AsyncFn(&Simulated<'_>, usize, &Call<'_>) -> crate::Result,
) -> Result<Outcome, Failure> {
    check_with_servers(machine, 0, schedule, cases, algorithm)
}

/// Like [`check_with`], where the machine's last `servers` ranks are not of the team. They take part in each call,
/// but it has no buffers for them.
pub fn check_with_servers(
    machine: &Machine,
    servers: usize,
    schedule: Schedule,
    cases: &[(Case, Order)],
    algorithm: impl AsyncFn(&Simulated<'_>, usize, &Call<'_>) -> crate::Result,
) -> Result<Outcome, Failure> {
    let ranks = machine.placement().ranks() - servers;
    if let Some((case, _)) = cases.iter().find(|(case, _)| case.root >= ranks || case.element == 0) {
        return Err(Failure::Unsuitable(format!("{ranks} ranks cannot make the call {case:?}")));
    }
    if !cases.iter().all(|(case, _)| case.fits(ranks)) {
        return Err(Failure::TooLarge);
    }
    let scripts: Vec<Script> =
        cases.iter().enumerate().map(|(number, (case, _))| Script::new(*case, number, ranks)).collect();
    let (agreements, arrivals) = (Agreements::default(), vec![Cell::new(0); cases.len()]);

    simulate(machine, schedule, async |simulated| {
        let (rank, world) = (simulated.rank, simulated.world);
        for (number, (script, &(_, order))) in scripts.iter().zip(cases).enumerate() {
            let arguments = script.arguments(&mut world.borrow_mut(), rank);
            let call = script.call(&arguments);
            {
                let process = &mut world.borrow_mut().ranks[rank];
                (process.signature, process.element) = (Signature::new(&call, 0), call.element);
            }
            arrivals[number].set(arrivals[number].get() + usize::from(rank < ranks));
            let result = if script.runs() { algorithm(simulated, number, &call).await } else { Ok(()) };
            let refused = result == Err(Error::Refused);
            if let (Err(error), false) = (result, refused) {
                return Err(Failure::Error { rank, error });
            }

            if rank >= ranks {
                agreements.end_call(simulated, number)?;
                continue;
            }

            let verdict = match &mut *world.borrow_mut() {
                world if refused => script.verify_input(world, rank, &call).map(|()| 0),
                _ if call.collective == Collective::Barrier && arrivals[number].get() < ranks => {
                    Err("it left a barrier before all ranks had entered it".into())
                }
                world => script.verify(world, rank, &call, order),
            };
            agreements.end_call(simulated, number)?;
            let digest = verdict.map_err(|what| Failure::Wrong { rank, what })?;
            agreements.agree(rank, (number, "whether the call was refused", 0), refused.into())?;
            if call.collective == Collective::Allreduce {
                agreements.agree(rank, (number, "the order of the operands", 0), digest)?;
            }
            let outcome = &mut world.borrow_mut().outcome;
            outcome.digest = outcome.digest.wrapping_add(mix(digest ^ mix((number * ranks + rank) as u64)));
            outcome.refused += usize::from(refused && rank == 0);
        }
        Ok(())
    })
}

/// Runs `program` on every rank as one call with no buffers but its scratch memory.
pub fn run(
    machine: &Machine,
    schedule: Schedule,
    program: impl AsyncFn(&Simulated<'_>) -> crate::Result,
) -> Result<Outcome, Failure> {
    let agreements = Agreements::default();
    simulate(machine, schedule, async |simulated| {
        program(simulated).await.map_err(|error| Failure::Error { rank: simulated.rank, error })?;
        agreements.end_call(simulated, 0)
    })
}

/// A call's number, something on which ranks must agree in it, and the group of ranks that must.
type Topic = (usize, &'static str, usize);

/// For each topic, the first rank to speak and what it said.
#[derive(Default)]
struct Agreements(RefCell<HashMap<Topic, (usize, u64)>>);

impl Agreements {
    fn agree(&self, rank: usize, topic: Topic, value: u64) -> Result<(), Failure> {
        match *self.0.borrow_mut().entry(topic).or_insert((rank, value)) {
            (_, agreed) if agreed == value => Ok(()),
            (first, _) => {
                let (call, subject, _) = topic;
                Err(Failure::Misuse {
                    rank,
                    what: format!("differs from rank {first} in call {call} on {subject}"),
                })
            }
        }
    }

    fn end_call(&self, simulated: &Simulated, number: usize) -> Result<(), Failure> {
        let node = simulated.machine.placement().node_of(simulated.rank);
        self.agree(simulated.rank, (number, "the steps that it reserved", node), simulated.end_call())
    }
}
