//! Offers a large call to [`mapped`], which takes it if the buffers of all ranks are symmetric.

use tiercoll_algorithms::Collective::*;
use tiercoll_algorithms::node::mapped;
use tiercoll_algorithms::{Call, Order, Plan, Result};

use super::State;
use crate::executor::Executor;
use crate::symmetric::Views;
use crate::{Element, Reduction};

/// The least that one rank's share of the work may be. Below it, staging costs less than meeting twice.
pub(super) const SHARE: usize = 8 << 10;
/// Every rank reads a post of every other, so larger nodes keep their trees and rings.
const MOST_RANKS: usize = 64;

/// Whether every order of the operands gives the same bits.
fn is_exact(reduction: &Reduction) -> bool {
    use Element::*;
    matches!(reduction, Reduction::Kernel(_, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128, _))
}

impl State {
    /// Whether calls like this one are offered. It depends on nothing that differs between ranks.
    #[inline]
    fn suits_mapping(&self, call: &Call) -> bool {
        let shape = &self.roster.shape;
        let sharers = if matches!(call.collective, Bcast | Reduce | Allreduce) { shape.ranks } else { 1 };
        call.bytes >= SHARE * sharers
            && self.context.host.is_none()
            && shape.nodes == 1
            && shape.ranks <= MOST_RANKS
            && mapped::COLLECTIVES.contains(&call.collective)
    }

    /// The name of the algorithm that has run the latest call, if it was not the plan's.
    pub(super) fn mapped_name(&self, call: &Call) -> Option<&'static str> {
        (self.was_mapped.get() && self.suits_mapping(call)).then_some(mapped::NAME)
    }

    /// Starts a call that has been entered. False if it is left to `plan`, whose bits it would have given.
    #[inline]
    pub(super) async fn try_mapped<const BLOCKS: bool>(
        &self,
        executor: &Executor<'_, BLOCKS>,
        plan: &Plan,
        call: &Call<'_>,
    ) -> Result<bool> {
        let is_left_fold = || {
            (plan.algorithm.info().limits)(&self.roster.shape).is_some_and(|it| it.order == Order::LeftFold)
        };
        let is_done = self.suits_mapping(call)
            && (!call.collective.reduces() || is_left_fold() || is_exact(executor.reduction))
            && mapped::run(executor, &Views::new(&self.context.symmetric, executor.board), call).await?;
        self.was_mapped.set(is_done);
        Ok(is_done)
    }
}
