//! Chooses the way for one call that may have buffers on a device.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Release};

use tiercoll_algorithms::Collective::*;

use super::device::Device;
use super::driver::Driver;
use super::mirror::{buffers, first_on_device};
use super::nccl::Typing;
use super::staging::{copy_alone, is_divisible};
use super::{Gpu, NCCL, STAGED};
use crate::team::State;
use crate::{Call, Error, Op, Plan, Query, Reduction, Result, Signature};

/// The right to have NCCL's kernels under way. Those of two communicators can wait for each other for ever.
struct Launch;

static LAUNCHED: AtomicBool = AtomicBool::new(false);

impl Launch {
    fn take() -> Option<Self> {
        (!LAUNCHED.swap(true, AcqRel)).then(|| Self)
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        LAUNCHED.store(false, Release);
    }
}

/// A team's current call.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub team: &'a State,
    pub gpu: &'a Gpu,
    pub plan: Plan,
    pub call: &'a Call<'a>,
    pub reduction: Reduction<'a>,
}

/// What the ranks' buffers have in common.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    AllOnHosts,
    Mixed,
    FitForNccl,
}

impl<'a> Work<'a> {
    /// What runs and counts the call, unless the algorithms can have it as it is.
    #[inline(never)]
    pub fn divert(self) -> Option<Pin<Box<dyn Future<Output = Result> + 'a>>> {
        let run = async move {
            let (algorithm, transport) = self.choose().await.map_err(|error| self.team.fail(error))?;
            self.count(algorithm, transport);
            Ok(())
        };
        if self.is_needed() { Some(Box::pin(run)) } else { None }
    }

    fn is_needed(&self) -> bool {
        self.gpu.way.set(None);
        let ranks = self.team.roster.shape.ranks;
        self.needs_agreement()
            || self.gpu.driver().is_some_and(|it| first_on_device(it, self.call, ranks).is_some())
    }

    /// Whether where the buffers are could change what any rank does. Staging alone changes nothing for others.
    fn needs_agreement(&self) -> bool {
        let (settings, call) = (&self.team.roster.settings, self.call);
        let large = || {
            call.bytes >= settings.gpu_threshold && self.typing().is_some()
                || is_divisible(call.collective) && call.bytes > settings.gpu_segment
        };
        self.gpu.agreed && (large() || self.rule().is_some())
    }

    /// The plan of a rule that names `cuda`.
    fn rule(&self) -> Option<Plan> {
        self.gpu.rules.as_ref()?.select(&Query::new(self.call, &self.reduction)).ok().copied()
    }

    /// The call in NCCL's terms, if the team may give it to NCCL. All ranks get the same answer.
    pub(super) fn typing(&self) -> Option<Typing> {
        let (roster, collective) = (&self.team.roster, self.call.collective);
        let served = match roster.shape.nodes {
            1 => matches!(collective, Allreduce | Reduce | Bcast | Allgather | ReduceScatterBlock | Alltoall),
            _ => collective == Allreduce,
        };
        let usable = self.gpu.agreed
            && roster.shape.ranks_per_node > 1
            && !matches!(self.gpu.nccl.get(), Some(Err(_)));
        let ordered = roster.settings.reproducible && collective.reduces();
        Typing::of(&self.reduction).filter(|_| served && usable && !ordered && self.rule().is_none())
    }

    /// NCCL has no alltoall in place, and its reduce-scatter in place leaves the result elsewhere.
    pub(super) fn overlaps(&self) -> bool {
        let call = self.call;
        matches!(call.collective, Alltoall | ReduceScatterBlock)
            && call.input().address() == call.output().address()
    }

    /// The one device that has all this rank's buffers, in a way that NCCL takes them.
    pub(super) fn fit_device(&self) -> Result<Option<Arc<Device>>> {
        let (call, Some(driver)) = (self.call, Driver::known()) else { return Ok(None) };
        if self.overlaps() {
            return Ok(None);
        }
        let mut device = self.gpu.nccl.get().and_then(|nccl| Some(nccl.as_ref().ok()?.device.clone()));
        for span in buffers(call, self.team.roster.shape.ranks).into_iter().flatten() {
            if !driver.holds(span) || !span.address().is_multiple_of(call.element) {
                return Ok(None);
            }
            let holder = Device::of(driver, span.address())?;
            if !Arc::ptr_eq(device.get_or_insert_with(|| holder.clone()), &holder) {
                return Ok(None);
            }
        }
        Ok(device)
    }

    /// The strictest of the ranks' verdicts on their own buffers. It also compares their calls, since equal
    /// segments or NCCL would hide a difference.
    pub(super) async fn agree(&self, mine: Verdict) -> Result<Verdict> {
        let ours = Signature::new(self.call, self.reduction.code());
        let (rank, flag) = (self.team.roster.rank as u64, |verdict| u64::from(mine == verdict));
        // The least of a word and of its complement are the two extremes; a rank rides in the low half.
        let halves = [ours.call, ours.bytes as u32, (ours.bytes >> 32) as u32];
        let [[a, b], [c, d], [e, f]] =
            halves.map(|half| [half, !half].map(|half| u64::from(half) << 32 | rank));
        let mut words = [a, b, c, d, e, f, flag(Verdict::AllOnHosts), flag(Verdict::FitForNccl)];
        self.team.combine(&mut words, Op::Min).await?;

        let other = |index: usize| {
            let seen = [(words[2 * index] >> 32) as u32, !(words[2 * index + 1] >> 32) as u32];
            let side = seen.iter().position(|&half| half != halves[index]);
            side.map_or((halves[index], None), |side| {
                (seen[side], Some(words[2 * index + side] as u32 as usize))
            })
        };
        let [call, low, high] = [0, 1, 2].map(other);
        if let Some(peer) = call.1.or(low.1).or(high.1) {
            let theirs = Signature { call: call.0, bytes: u64::from(high.0) << 32 | u64::from(low.0) };
            return Err(Error::Mismatch { peer, ours, theirs });
        }
        Ok(if words[6] == 1 {
            Verdict::AllOnHosts
        } else if words[7] == 1 {
            Verdict::FitForNccl
        } else {
            Verdict::Mixed
        })
    }

    pub(super) fn count(&self, algorithm: &'static str, transport: &'static str) {
        self.gpu.way.set(Some((algorithm, transport)));
        self.team.count(&self.plan, self.call);
    }

    /// Gives the names of the algorithm and of the transport.
    async fn choose(mut self) -> Result<(&'static str, &'static str)> {
        let (roster, call) = (&self.team.roster, self.call);
        let found = Driver::known().and_then(|it| Some((it, first_on_device(it, call, roster.shape.ranks)?)));
        if let Some((driver, span)) = found.filter(|_| roster.shape.ranks == 1) {
            let stream = Device::of(driver, span.address())?.stream()?;
            // SAFETY: the stream is waited for.
            unsafe { copy_alone(&stream, call) }.and_then(|()| stream.wait())?;
            return Ok((self.plan.algorithm.info().name, STAGED));
        }
        let mut size = None;
        if self.needs_agreement() {
            // NCCL blocks while it connects, and its kernels hold the device until every rank has made progress.
            let typing = self
                .typing()
                .filter(|_| self.team.is_blocking() && call.bytes >= roster.settings.gpu_threshold);
            let device = if typing.is_some() { self.fit_device()? } else { None };
            let fit = typing.zip(device).and_then(|(typing, device)| Some((typing, device, Launch::take()?)));
            let mine = match (&fit, found) {
                (Some(_), _) => Verdict::FitForNccl,
                (None, Some(_)) => Verdict::Mixed,
                (None, None) => Verdict::AllOnHosts,
            };
            match (self.agree(mine).await?, fit) {
                (Verdict::AllOnHosts, _) => {
                    self.team.execute_uncounted(&self.plan, call, self.reduction).await?;
                    return Ok((self.plan.algorithm.info().name, self.team.transport.0));
                }
                (Verdict::FitForNccl, Some((typing, device, _launch))) => {
                    if let Some(nccl) = self.communicator(&device).await? {
                        self.through_nccl(nccl, typing).await?;
                        return Ok((NCCL, if roster.shape.nodes > 1 { self.team.transport.0 } else { NCCL }));
                    }
                }
                _ => {}
            }
            self.plan = self.rule().unwrap_or(self.plan);
            size = is_divisible(call.collective).then(|| call.whole(roster.settings.gpu_segment));
        }
        self.stage(size).await?;
        Ok((self.plan.algorithm.info().name, STAGED))
    }

    /// The team's communicator, which the first call that is fit for it sets up.
    pub(super) async fn communicator(
        &self,
        device: &Arc<Device>,
    ) -> Result<Option<&'a Arc<super::nccl::Communicator>>> {
        if self.gpu.nccl.get().is_none() {
            let outcome = self.connect(device).await?;
            if let Err(reason) = self.gpu.nccl.get_or_init(|| outcome) {
                self.team.context.report.fell_back(NCCL, reason);
            }
        }
        Ok(self.gpu.nccl.get().and_then(|nccl| nccl.as_ref().ok()))
    }
}
