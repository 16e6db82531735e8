//! A collnet comm: a team with one rank for each node, whose rules choose the aggregation trees where there are any.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Instant;

use tiercoll::Collective::{self, *};
use tiercoll::bootstrap::Job;
use tiercoll::settings::Destination;
use tiercoll::{
    Blocks, Call, Context, Element, Kernel, Op, Operation, Query, Reduction, Settings, Span, Team, UniqueId,
};

use crate::abi::{Code, LONGEST, Opaque, REQUESTS};
use crate::connection::{Handle, Listener, connect, patiently};
use crate::environment::{flag, number, variable};
use crate::log::{self, Result};
use crate::requests::Requests;
use crate::transfer::{self, Buffer};

/// A reduction that NCCL names.
#[derive(Clone, Copy)]
pub struct Reducer(Kernel, Element, Op);

impl Reducer {
    pub fn of(kind: c_int, op: c_int) -> Result<Self> {
        use Element::*;
        let element = [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16].get(kind as usize).copied();
        let found = element.zip([Op::Sum, Op::Product, Op::Max, Op::Min].get(op as usize).copied());
        let found = found.and_then(|(element, op)| Some(Self(Kernel::find(element, op)?, element, op)));
        found.ok_or_else(|| Code::ARGUMENT.because(format!("collnet has no operation {op} on type {kind}")))
    }

    /// Whether its type is one of those that came with the third generation of SHARP.
    pub fn is_recent(self) -> bool {
        matches!(self.1, Element::I8 | Element::U8 | Element::Bf16)
    }

    pub fn size(self) -> usize {
        self.1.size()
    }

    fn reduction(self) -> Reduction<'static> {
        Reduction::Kernel(self.0, self.1, self.2)
    }
}

/// The `len` bytes from `offset` of a vector that has a `block` for each rank, which lie in `parts`.
pub struct Window {
    pub parts: Vec<Span>,
    pub block: usize,
    pub offset: usize,
    pub len: usize,
}

impl Window {
    /// The window as one span, which is `spare` unless it has one part, and each rank's share of it.
    fn shares(&self, ranks: usize, element: usize, spare: &mut Vec<u8>) -> Result<(Span, Vec<Span>)> {
        let Self { block, offset, len, .. } = *self;
        let fits = block.checked_mul(ranks).zip(offset.checked_add(len)).is_some_and(|(all, end)| end <= all);
        let whole = (block | offset | len).is_multiple_of(element);
        if !fits || !whole || len > LONGEST || self.parts.iter().map(|part| part.len()).sum::<usize>() != len
        {
            let why = format!(
                "a window of {len} bytes at {offset} does not fit its parts or {ranks} blocks of {block}"
            );
            return Err(Code::ARGUMENT.because(why));
        }
        let window = if let [part] = self.parts[..] { part } else { room(spare, len) };
        let cut = |rank: usize| (rank * block).clamp(offset, offset + len) - offset;
        Ok((window, (0..ranks).map(|rank| window.part(cut(rank), cut(rank + 1) - cut(rank))).collect()))
    }

    /// Each part, with its place in `window`.
    fn places(&self, window: Span) -> impl Iterator<Item = (Span, Span)> {
        self.parts.iter().scan(0, move |at, &part| {
            Some((part, window.part(std::mem::replace(at, *at + part.len()), part.len())))
        })
    }
}

fn room(spare: &mut Vec<u8>, len: usize) -> Span {
    *spare = vec![0; len];
    Span::new(spare.as_mut_ptr() as usize, len)
}

/// # Safety
/// Both are valid, and equally long.
unsafe fn copy(to: Span, from: Span) {
    if !to.is_empty() && to != from {
        // SAFETY: the caller's promise.
        unsafe { (to.address() as *mut u8).copy_from(from.address() as *const u8, to.len()) }
    }
}

/// One collective under way.
struct Work {
    /// A listed side is empty, and stands for `shares`.
    call: Call<'static>,
    shares: Vec<Span>,
    reducer: Option<Reducer>,
    /// The copies that follow it, as targets and sources, and the memory that it has for itself.
    copies: Vec<(Span, Span)>,
    _spares: [Vec<u8>; 2],
    len: usize,
    outcome: OnceLock<tiercoll::Result>,
}

impl Work {
    fn new(call: Call<'static>, reducer: Option<Reducer>, len: usize) -> Self {
        let (shares, copies, _spares, outcome) = Default::default();
        Self { call, shares, reducer, copies, _spares, len, outcome }
    }
}

impl Operation for Work {
    fn call(&self) -> Call<'_> {
        let [send, recv] = [self.call.send, self.call.recv].map(|side| match side {
            Blocks::Listed(_) => Blocks::Listed(&self.shares),
            even => even,
        });
        Call { send, recv, ..self.call }
    }

    fn reduction(&self) -> Reduction<'_> {
        self.reducer.map_or(Reduction::None, Reducer::reduction)
    }

    fn complete(&self, result: tiercoll::Result) {
        // SAFETY: NCCL has its buffers back only once it has seen the outcome.
        self.copies.iter().filter(|_| result.is_ok()).for_each(|&(to, from)| unsafe { copy(to, from) });
        self.outcome.get_or_init(|| result);
    }
}

type Request = (Arc<Context>, Arc<Work>);

pub struct Comm {
    team: Team,
    requests: Mutex<Requests<Request>>,
}

/// Moves one message on a comm that is used for nothing else, and gives its length.
fn pass(comm: transfer::Comm, bytes: &mut [u8]) -> Result<usize> {
    let mut len = 0;
    // SAFETY: the comm stays in place, and is dropped before the bytes are.
    unsafe {
        let buffer = Buffer { span: Span::new(bytes.as_mut_ptr() as usize, bytes.len()), ..Buffer::EMPTY };
        let request = patiently(|| comm.start(&[buffer]))?;
        patiently(|| Ok(transfer::test(request, |_, size| len = size)?.is_ready().then_some(())))?;
    }
    Ok(len)
}

/// Rank 0's unique id, which goes down a binary tree. If it cannot be had, an empty message goes instead.
fn spread_id(
    mut listener: Listener,
    handles: &[Handle],
    rank: usize,
    settings: &Settings,
) -> Result<UniqueId> {
    let (start, mut text) = (Instant::now(), vec![0; 256]);
    let mut hear = || {
        let comm = patiently(|| match listener.accept()? {
            None if !settings.join_timeout.is_zero() && start.elapsed() > settings.join_timeout => {
                Err(Code::REMOTE.because("another rank did not join within TIERCOLL_JOIN_TIMEOUT"))
            }
            comm => Ok(comm),
        })?;
        let len = pass(comm, &mut text)?;
        String::from_utf8_lossy(&text[..len])
            .parse()
            .map_err(|_| Code::REMOTE.because("another rank could not join"))
    };
    let id: Result<UniqueId> = if rank == 0 { UniqueId::with(settings).map_err(Into::into) } else { hear() };
    let mut text = id.as_ref().map(ToString::to_string).unwrap_or_default().into_bytes();
    for child in handles.iter().skip(2 * rank + 1).take(2) {
        pass(patiently(|| connect(listener.device, listener.class, child))?, &mut text)?;
    }
    id
}

impl Comm {
    /// Blocks until all ranks have called it.
    pub fn join(listener: Listener, handles: &[Handle], rank: usize) -> Result<Self> {
        let (ranks, fewest) = (handles.len(), number("NCCL_SHARP_GROUP_SIZE_THRESH")?.unwrap_or(2));
        if flag("NCCL_SHARP_DISABLE")? || (ranks as i64) < fewest {
            log::info("collnet is not used: NCCL_SHARP_DISABLE or NCCL_SHARP_GROUP_SIZE_THRESH says so");
            return Err(Code::USAGE.because(""));
        }
        let mut settings = listener.device.settings(listener.class);
        (settings.rank, settings.host_buffers_only) = (Some(rank), true);
        settings.host_id = settings.host_id.or_else(|| variable("NCCL_HOSTID"));
        // The counts go to NCCL's log.
        settings.report.get_or_insert(Destination::Terminal);
        let id = spread_id(listener, handles, rank, &settings)?;
        let context = Context::new(settings, None);
        let team = Job::join(&context, &id, rank, ranks).and_then(|job| {
            Team::join(&context, &job)
                .map_err(|reason| tiercoll::Error::Failed(job.failure().unwrap_or(reason.into())))
        });
        Ok(Self {
            team: team.inspect_err(|_| context.shut_down())?,
            requests: Requests::new(REQUESTS).into(),
        })
    }

    /// Fails the collectives that are under way, if there are any, and lets go of their buffers.
    pub fn recall(&self) {
        let (requests, mut is_busy) = (self.requests.lock().unwrap(), false);
        requests.each(|(_, work)| is_busy |= work.outcome.get().is_none());
        if is_busy {
            self.team.abandon();
        }
    }

    fn ranks(&self) -> usize {
        self.team.shape().ranks
    }

    /// Starts what `prepare` makes, which is not called if there are too many requests.
    unsafe fn start(&self, prepare: impl FnOnce() -> Result<Work>) -> Result<Option<Opaque>> {
        self.requests.lock().unwrap().start(|| {
            let work = Arc::new(prepare()?);
            let plan = self
                .team
                .plan(&Query::new(&work.call(), &work.reduction()))
                .map_err(|it| Code::USAGE.because(it))?;
            // SAFETY: the caller's promise, and the lock keeps other threads off the team.
            unsafe { self.team.start(plan, &work) };
            Ok((self.team.context().clone(), work))
        })
    }

    /// # Safety
    /// The buffers stay valid until the request is done or the comm is dropped.
    pub unsafe fn allreduce(&self, from: Span, to: Span, reducer: Reducer) -> Result<Option<Opaque>> {
        // SAFETY: the caller's promise.
        unsafe {
            self.start(|| {
                Ok(Work::new(Call::new(Allreduce, 0, reducer.size(), from, to), Some(reducer), to.len()))
            })
        }
    }

    /// The call for `shares` of a window, as even blocks if it is the whole vector.
    fn by_shares(
        [even, listed]: [Collective; 2],
        shares: &[Span],
        element: usize,
    ) -> (Call<'static>, Blocks<'static>) {
        let bytes = shares.iter().map(|share| share.len()).max().unwrap_or(0);
        let is_even = shares.iter().all(|share| share.len() == bytes);
        let (collective, blocks) =
            if is_even { (even, Blocks::Even(shares[0])) } else { (listed, Blocks::Listed(&[])) };
        (Call { collective, root: 0, bytes, element, send: Blocks::NONE, recv: Blocks::NONE }, blocks)
    }

    /// Fills every rank's window from the ranks' shares, of which this one's is at `own`.
    ///
    /// # Safety
    /// As for [`allreduce`](Self::allreduce).
    pub unsafe fn allgather(&self, own: usize, window: Window) -> Result<Option<Opaque>> {
        let prepare = || {
            let mut spares = [Vec::new(), Vec::new()];
            let (all, shares) = window.shares(self.ranks(), 1, &mut spares[0])?;
            let (mine, (call, recv)) =
                (shares[self.team.rank()], Self::by_shares([Allgather, Allgatherv], &shares, 1));
            // SAFETY: the caller's promise.
            unsafe { copy(mine, Span::new(own, mine.len())) };

            let merge = Reducer(
                Kernel::find(Element::U8, Op::BitOr).expect("bytes have bits"),
                Element::U8,
                Op::BitOr,
            );
            let merged = Call::new(Allreduce, 0, 1, all, all);
            let on_trees = || {
                self.team
                    .plan(&Query::new(&merged, &merge.reduction()))
                    .is_ok_and(|plan| plan.algorithm == tiercoll::Algorithm::Sharp)
            };
            let (call, reducer) = match shares.iter().position(|share| share.len() == all.len()) {
                Some(root) => (Call::new(Bcast, root, 1, all, all), None),
                // The trees gather only even blocks, but shares between zeroes merge just as well.
                None if call.collective == Allgatherv && on_trees() => {
                    for other in shares.iter().filter(|share| **share != mine && !share.is_empty()) {
                        // SAFETY: the caller's promise.
                        unsafe { (other.address() as *mut u8).write_bytes(0, other.len()) };
                    }
                    (merged, Some(merge))
                }
                None => (Call { send: Blocks::Even(mine), recv, ..call }, None),
            };
            Ok(Work {
                shares,
                copies: window.places(all).collect(),
                _spares: spares,
                ..Work::new(call, reducer, all.len())
            })
        };
        // SAFETY: the caller's promise.
        unsafe { self.start(prepare) }
    }

    /// Reduces the ranks' windows, and puts this rank's share at `own`.
    ///
    /// # Safety
    /// As for [`allreduce`](Self::allreduce).
    pub unsafe fn reduce_scatter(
        &self,
        window: Window,
        own: usize,
        reducer: Reducer,
    ) -> Result<Option<Opaque>> {
        let prepare = || {
            let mut spares = [Vec::new(), Vec::new()];
            let (all, shares) = window.shares(self.ranks(), reducer.size(), &mut spares[0])?;
            // SAFETY: the caller's promise.
            window.places(all).for_each(|(part, place)| unsafe { copy(place, part) });
            let own = Span::new(own, shares[self.team.rank()].len());
            // In place, NCCL's result lies in the middle of its input.
            let overlaps =
                own.address() < all.address() + all.len() && all.address() < own.address() + own.len();
            let result = if overlaps { room(&mut spares[1], own.len()) } else { own };
            let (call, send) = Self::by_shares([ReduceScatterBlock, ReduceScatter], &shares, reducer.size());
            let call = Call { send, recv: Blocks::Even(result), ..call };
            Ok(Work {
                shares,
                copies: vec![(own, result)],
                _spares: spares,
                ..Work::new(call, Some(reducer), all.len())
            })
        };
        // SAFETY: the caller's promise.
        unsafe { self.start(prepare) }
    }
}

/// Advances all of the comm's requests, and gives this one's bytes once it is done.
///
/// # Safety
/// A comm that is alive gave the request, which has not been found done.
pub unsafe fn test(request: Opaque) -> Poll<Result<usize>> {
    let poll = |(context, work): &mut Request| {
        context.progress();
        work.outcome.get().map_or(Poll::Pending, |outcome| {
            Poll::Ready(outcome.clone().map(|()| work.len).map_err(Into::into))
        })
    };
    // SAFETY: the caller's promise.
    unsafe { Requests::test(request, poll) }
}

impl Drop for Comm {
    fn drop(&mut self) {
        let context = self.team.context();
        self.team.abandon();
        let summary = context.report.summary();
        for row in summary.rows {
            let (kind, calls, bytes) = (row.kind, row.calls, row.bytes);
            log::info(format_args!(
                "collnet ran {calls} {} of {bytes} bytes by {} over {}",
                kind.collective, kind.algorithm, kind.transport
            ));
        }
        summary
            .fallbacks
            .iter()
            .for_each(|it| log::info(format_args!("collnet did without {}: {}", it.facility, it.reason)));
        if self.team.rank() == 0 && context.settings.origins.contains_key("report") {
            context.report.deliver();
        }
        context.shut_down();
    }
}
