//! One call, from its plan to its result, whether it blocks or not.

use smallvec::SmallVec;
use tiercoll_algorithms::Collective::*;
use tiercoll_algorithms::node::OneWay;
use tiercoll_algorithms::{
    Algorithm, Blocks, Call, Error, Memory, Plan, Result, Signature, Span, at_once, hierarchy, node,
};

use super::State;
use super::mapped::SHARE;
use crate::executor::Executor;
use crate::gpu::Work;
use crate::report::Kind;
use crate::shm::{self, SharedBoard};
use crate::{Query, Reduction};

impl State {
    /// Runs `call` as [`execute`](Self::execute) would, but without suspending, if nothing about it is special.
    /// False if the call is still to be made.
    #[inline(never)]
    pub(super) fn execute_plain(&self, plan: &Plan, call: &Call, reduction: &Reduction) -> Result<bool> {
        let Some(board) = &self.board else { return Ok(false) };
        let is_plain = self.is_plain.get() && self.queue.is_empty() && plan.is_sequential() && !is_void(call);
        if !is_plain || overlaps(board, plan, call) || self.gpu.as_ref().is_some_and(|gpu| !gpu.is_dormant())
        {
            return Ok(false);
        }
        let signature = Signature::new(call, reduction.code());
        self.stalls.enter(signature);
        board.enter(signature);
        let executor = &Executor::<true> { team: self, board, reduction, signature, spins: 0 };
        let outcome = if call.bytes < SHARE {
            plan.run_blocking(executor, call)
        } else {
            self.run_large(executor, plan, call)
        };
        self.conclude(board, plan, call, outcome)
    }

    #[inline(never)]
    fn run_large(&self, executor: &Executor<true>, plan: &Plan, call: &Call) -> Result {
        if at_once(move || self.try_mapped(executor, plan, call))? {
            return Ok(());
        }
        plan.run_blocking(executor, call)
    }

    /// Whether `call` is known to need no wait, if no other is under way.
    #[inline]
    pub(super) fn is_ready_for(&self, plan: &Plan, call: &Call) -> bool {
        let Some(board) = self.board.as_ref().filter(|_| call.bytes < SHARE) else { return false };
        match plan.only_step(call, board.me) {
            Some(OneWay::Posts) => board.laggard(board.position()).is_none(),
            Some(OneWay::Reads) => board.expect(board.me ^ 1, board.position()).has_arrived(),
            None => false,
        }
    }

    /// Ends one try at `call`. False if it must be tried again, with another algorithm.
    #[inline(always)]
    fn conclude(&self, board: &SharedBoard, plan: &Plan, call: &Call, outcome: Result) -> Result<bool> {
        if let Err(error) = outcome {
            return self.stumble(board, plan, error).map(|()| false);
        }
        board.leave();
        self.arena.borrow_mut().reset(&self.context.spares);
        self.count(plan, call);
        Ok(true)
    }

    /// Runs `call`, whose memory must be valid, as the team's only current call.
    pub async fn execute(
        &self,
        plan: &Plan,
        call: &Call<'_>,
        reduction: Reduction<'_>,
        spins: u32,
    ) -> Result {
        if let Some(failure) = self.failure.get() {
            return Err(Error::Failed(format!("an earlier call on this communicator failed: {failure}")));
        }
        if is_void(call) {
            return Ok(());
        }
        if let Some(gpu) = &self.gpu
            && !(gpu.is_dormant() || self.is_uncounted.get())
            && let Some(work) = (Work { team: self, gpu, plan: *plan, call, reduction }).divert()
        {
            return work.await;
        }
        let Some(board) = &self.board else { return self.execute_alone(plan, call) };
        let signature = Signature::new(call, reduction.code());
        let executor = Executor::<false> { team: self, board, reduction: &reduction, signature, spins };

        let mut plan = plan;
        if self.refused.get() & 1 << plan.algorithm as u8 != 0
            && !(plan.algorithm == Algorithm::Sharp && self.ask_trees(&executor, plan, call).await?)
        {
            plan = self.fallback_plan(call, &reduction);
        }
        self.stalls.enter(signature);
        loop {
            let mut copies = SmallVec::new();
            let apart;
            let working = if overlaps(board, plan, call) {
                apart = self.separate(&executor, call, &mut copies).map_err(|error| self.fail(error))?;
                &apart
            } else {
                call
            };
            board.enter(signature);
            let outcome = match self.try_mapped(&executor, plan, working).await {
                Ok(false) => plan.run(&executor, working).await,
                ended => ended.map(drop),
            };
            if outcome.is_ok() && matches!(call.collective, ReduceScatter | ReduceScatterBlock) {
                executor.copy(call.output(), working.output());
            }
            if self.conclude(board, plan, call, outcome)? {
                return Ok(());
            }
            plan = self.fallback_plan(call, &reduction);
        }
    }

    /// Runs `work` in place of an algorithm for `call`. The caller gives up on the team after an error.
    pub async fn as_one_call(
        &self,
        call: &Call<'_>,
        reduction: Reduction<'_>,
        work: impl AsyncFnOnce(&Executor) -> Result,
    ) -> Result {
        let (board, signature) =
            (self.board.as_ref().expect("a rank alone"), Signature::new(call, reduction.code()));
        board.enter(signature);
        work(&Executor { team: self, board, reduction: &reduction, signature, spins: 0 }).await?;
        board.leave();
        self.arena.borrow_mut().reset(&self.context.spares);
        Ok(())
    }

    fn execute_alone(&self, plan: &Plan, call: &Call) -> Result {
        if let Some((to, from)) = node::alone::movement(call).map_err(|error| self.fail(error))? {
            // SAFETY: the call's memory is valid, and its two sides are the same or apart.
            unsafe { shm::copy(to, from) };
        }
        self.count(plan, call);
        Ok(())
    }

    #[inline]
    pub fn count(&self, plan: &Plan, call: &Call) {
        if self.context.report.is_on() {
            self.add_to_report(plan, call);
        }
    }

    #[cold]
    fn add_to_report(&self, plan: &Plan, call: &Call) {
        if !self.is_uncounted.get() {
            let sent = |blocks: Blocks| match call.collective {
                Gatherv => blocks.get(0).len(),
                _ => (0..self.roster.shape.ranks).map(|rank| blocks.get(rank).len()).sum(),
            };
            let bytes = if call.collective.has_size() { call.bytes } else { sent(call.send) };
            self.context.report.count(self.kind(plan, call), bytes);
        }
    }

    /// The report's row for the latest call.
    pub(super) fn kind(&self, plan: &Plan, call: &Call) -> Kind {
        let kind = Kind::served(call.collective, plan.algorithm, self.transport_of(plan));
        let kind = Kind { algorithm: self.mapped_name(call).unwrap_or(kind.algorithm), ..kind };
        let way = self.gpu.as_ref().and_then(|gpu| gpu.way.get());
        way.map_or(kind, |(algorithm, transport)| Kind { algorithm, transport, ..kind })
    }

    /// The same call with scratch memory for the side that shares the other's.
    #[cold]
    fn separate<'a>(
        &self,
        memory: &impl Memory,
        call: &Call<'a>,
        copies: &'a mut SmallVec<[Span; 16]>,
    ) -> Result<Call<'a>> {
        if call.collective.reduces() {
            return Ok(Call { recv: Blocks::Even(memory.scratch(call.output().len())?), ..*call });
        }
        call.with_input_aside(memory, (self.roster.rank, self.roster.shape.ranks), copies)
    }

    /// Does without the algorithm from now on if it was refused, and gives up on the team after any other error.
    #[cold]
    fn stumble(&self, board: &SharedBoard, plan: &Plan, error: Error) -> Result {
        if error != Error::Refused {
            return Err(self.fail(error));
        }
        board.leave();
        self.is_plain.set(false);
        self.refused.set(self.refused.get() | 1 << plan.algorithm as u8);
        self.context
            .report
            .fell_back(plan.algorithm.info().name, "the system refused it to a rank in mid-call");
        Ok(())
    }

    /// The first plan for `call` that needs no aggregation tree, and nothing that has been refused.
    pub(crate) fn fallback_plan(&self, call: &Call, reduction: &Reduction) -> &Plan {
        self.roster.selector.substitute(&Query::new(call, reduction), self.refused.get())
    }

    /// Whether the aggregation trees take `call`. It may open a group for it.
    async fn ask_trees(&self, executor: &Executor<'_>, plan: &Plan, call: &Call<'_>) -> Result<bool> {
        hierarchy::apart(|| self.offloads(executor, plan, call)).await.map_err(|error| self.fail(error))
    }

    /// The report's name for what carries a plan's messages.
    fn transport_of(&self, plan: &Plan) -> &'static str {
        if plan.algorithm == Algorithm::Sharp { self.roster.site.transport() } else { self.transport.0 }
    }

    /// Gives up on the team, so that its other ranks get an error instead of waiting.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        if self.failure.get().is_some() {
            return error;
        }
        let why = match error {
            Error::Mismatch { peer, ours, theirs } => format!(
                "the ranks' calls differ: rank {} has {}, but rank {peer} has {}",
                self.roster.rank,
                describe(ours),
                describe(theirs)
            ),
            other => other.to_string(),
        };
        self.is_plain.set(false);
        self.groups.abandon(&why);
        if let Some(channel) = &self.channel {
            channel.borrow_mut().abandon(&why);
        }
        if let Some(board) = &self.board {
            board.fail(&why);
        }
        Error::Failed(self.failure.get_or_init(|| why).clone())
    }
}

/// Whether the call has nothing to do. A rank may not even bring such a call here.
#[inline]
pub(super) fn is_void(call: &Call) -> bool {
    call.bytes == 0 && call.collective != Barrier && call.collective.has_size()
}

/// Whether the call is in place in a way that `plan` does not handle itself.
#[inline(always)]
fn overlaps(board: &SharedBoard, plan: &Plan, call: &Call) -> bool {
    match call.collective {
        ReduceScatter | ReduceScatterBlock => call.output().address() == call.input().address(),
        _ => plan.needs_input_aside(call, board.me, board.members()),
    }
}

/// A signature in words.
fn describe(signature: Signature) -> String {
    let Some(collective) = signature.collective() else { return "no known call".into() };
    let mut words = format!("{collective} of {} bytes", signature.bytes);
    if collective.reduces() {
        let op = Reduction::decode(signature.operation());
        words += &format!(" with {}", op.map_or("a user operation", |op| op.name()));
    }
    if collective.is_rooted() {
        words += &format!(" and root {}", signature.detail());
    } else if collective == ReduceScatter {
        words += &format!(" and counts whose digest is {:x}", signature.detail());
    }
    words
}
