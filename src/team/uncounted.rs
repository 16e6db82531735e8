//! Calls that the engine makes for itself, before or within a team's current call. The report does not count them.

use std::pin::Pin;

use bytemuck::Pod;
use tiercoll_algorithms::{Call, Collective, Plan, Result, Span};
use tiercoll_kernels::{Element, Op};

use super::{State, Team};
use crate::Reduction;

impl Team {
    /// A blocking allgather, after the calls under way. The caller has the team to itself.
    pub(crate) fn allgather_uncounted(&self, mine: &[u8], all: &mut [u8]) -> Result {
        assert_eq!(all.len(), mine.len() * self.shape().ranks, "a block for each rank");
        let [send, first] =
            [mine.as_ptr() as usize, all.as_mut_ptr() as usize].map(|at| Span::new(at, mine.len()));
        let (team, call) = (self.state(), Call::new(Collective::Allgather, 0, 1, send, first));
        self.drain();
        team.wait(team.execute_uncounted(team.fallback_plan(&call, &Reduction::None), &call, Reduction::None))
    }

    /// Every rank's `mine`, by [`allgather_uncounted`](Self::allgather_uncounted).
    pub(crate) fn tell_all<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); self.shape().ranks];
        self.allgather_uncounted(bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut all)).map(|()| all)
    }
}

impl State {
    /// Runs `call`, which must be on valid main memory. It takes back all scratch memory.
    pub(crate) fn execute_uncounted<'a>(
        &'a self,
        plan: &'a Plan,
        call: &'a Call<'a>,
        reduction: Reduction<'a>,
    ) -> Pin<Box<dyn Future<Output = Result> + 'a>> {
        Box::pin(async move {
            let spins = if self.is_blocking() { self.context.crowding.spins() } else { 0 };
            let was_uncounted = self.is_uncounted.replace(true);
            let outcome = self.execute(plan, call, reduction, spins).await;
            self.is_uncounted.set(was_uncounted);
            outcome
        })
    }

    /// Replaces each word by `op` of its values on all ranks.
    pub(crate) async fn combine(&self, words: &mut [u64], op: Op) -> Result {
        let span = Span::new(words.as_mut_ptr() as usize, size_of_val(words));
        let call = Call::new(Collective::Allreduce, 0, size_of::<u64>(), span, span);
        let reduction =
            Reduction::predefined(Element::U64, op).expect("the operation is defined on integers");
        self.execute_uncounted(self.fallback_plan(&call, &reduction), &call, reduction).await
    }
}
