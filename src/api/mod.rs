//! Collectives for Rust programs that do not use MPI.

use std::sync::Arc;

use bytemuck::Pod;

use crate::bootstrap::{Job, UniqueId};
use crate::{Call, Collective, Context, Element, Error, Op, Query, Reduction, Result, Settings, Span, Team};

/// A type that reductions can combine.
pub trait Number: Pod + sealed::Sealed {
    /// Its name among the kernels.
    const ELEMENT: Element;
}

mod sealed {
    /// The kernels trust that a number has its element's size.
    pub trait Sealed {}
}

macro_rules! numbers {
    ($($number:ty: $element:ident),*) => {$(
        impl sealed::Sealed for $number {}
        impl Number for $number {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}

numbers!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, f32: F32, f64: F64);

fn readable<T: Pod>(data: &[T]) -> Span {
    Span::new(data.as_ptr() as usize, size_of_val(data))
}

fn writable<T: Pod>(data: &mut [T]) -> Span {
    Span::new(data.as_mut_ptr() as usize, size_of_val(data))
}

/// One rank of a job. All ranks make the same calls in the same order, and each call blocks.
///
/// ```
/// use tiercoll::{Communicator, Op, Settings, UniqueId};
///
/// let settings = Settings { tcp_interfaces: vec!["lo".parse()?], ..Settings::default() };
/// let id = UniqueId::with(&settings)?;
/// let ranks = [0, 1].map(|rank| {
///     let settings = settings.clone();
///     std::thread::spawn(move || {
///         let mut values = [1.5 + rank as f64];
///         Communicator::join_with(settings, &id, rank, 2)?.allreduce(&mut values, Op::Sum).map(|()| values)
///     })
/// });
/// for rank in ranks {
///     assert_eq!(rank.join().unwrap()?, [4.0]);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Communicator {
    team: Team,
}

impl Communicator {
    /// Joins the job of `id` as `rank` of `ranks`, under the settings of the environment, and waits for the rest.
    pub fn join(id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Self::join_with(Settings::from_env().map_err(Error::Failed)?, id, rank, ranks)
    }

    /// Like [`join`](Self::join), under `settings`.
    pub fn join_with(settings: Settings, id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        let context = Context::new(Settings { rank: Some(rank), ..settings }, None);
        let team = Job::join(&context, id, rank, ranks).and_then(|job| {
            Team::join(&context, &job).map_err(|reason| Error::Failed(job.failure().unwrap_or(reason.into())))
        });
        team.map(|team| Self { team }).inspect_err(|_| context.shut_down())
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.team.rank()
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.team.shape().ranks
    }

    /// Its settings, report and networks.
    pub fn context(&self) -> &Arc<Context> {
        self.team.context()
    }

    /// Returns once every rank has called it.
    pub fn barrier(&mut self) -> Result {
        self.run(Call::new(Collective::Barrier, 0, 1, Span::EMPTY, Span::EMPTY), Reduction::None)
    }

    /// Gives every rank the `data` of `root`.
    pub fn broadcast<T: Pod>(&mut self, data: &mut [T], root: usize) -> Result {
        if root >= self.ranks() {
            return Err(Error::Failed(format!("the root is {root}, but there are {} ranks", self.ranks())));
        }
        let data = writable(data);
        self.run(Call::new(Collective::Bcast, root, 1, data, data), Reduction::None)
    }

    /// Combines the ranks' `data`, element by element, and leaves the result in it.
    pub fn allreduce<T: Number>(&mut self, data: &mut [T], op: Op) -> Result {
        let reduction = Reduction::predefined(T::ELEMENT, op)
            .ok_or_else(|| Error::Failed(format!("{op} is not defined on {}", T::ELEMENT)))?;
        let data = writable(data);
        self.run(Call::new(Collective::Allreduce, 0, size_of::<T>(), data, data), reduction)
    }

    /// Fills `all` with every rank's `mine`, in rank order.
    pub fn allgather<T: Pod>(&mut self, mine: &[T], all: &mut [T]) -> Result {
        let (ranks, each, room) = (self.ranks(), mine.len(), all.len());
        if each.checked_mul(ranks) != Some(room) {
            return Err(Error::Failed(format!(
                "{ranks} ranks give {each} elements each, but there is room for {room}"
            )));
        }
        let first = writable(all).part(0, size_of_val(mine));
        self.run(Call::new(Collective::Allgather, 0, 1, readable(mine), first), Reduction::None)
    }

    /// Sends block `r` of `send` to rank `r`, and receives that rank's into block `r` of `receive`.
    pub fn alltoall<T: Pod>(&mut self, send: &[T], receive: &mut [T]) -> Result {
        let (ranks, sent, room) = (self.ranks(), send.len(), receive.len());
        if sent != room || !sent.is_multiple_of(ranks) {
            return Err(Error::Failed(format!(
                "{sent} and {room} elements are not {ranks} equal blocks each"
            )));
        }
        let first = |all: Span| all.part(0, all.len() / ranks);
        self.run(
            Call::new(Collective::Alltoall, 0, 1, first(readable(send)), first(writable(receive))),
            Reduction::None,
        )
    }

    /// Makes `call`, which the caller has built from slices that it has borrowed and checked.
    #[inline]
    fn run(&mut self, call: Call, reduction: Reduction) -> Result {
        let refuse = |reason| Error::Failed(format!("{} cannot run without MPI: {reason}", call.collective));
        let plan = self.team.plan(&Query::new(&call, &reduction)).map_err(refuse)?;
        // SAFETY: the slices outlive the call, and `&mut self` keeps other threads off the team.
        unsafe { self.team.run(plan, &call, reduction) }
    }
}

impl Drop for Communicator {
    /// Waits until the other ranks' hosts have what was sent to them, but not for those ranks.
    fn drop(&mut self) {
        if self.rank() == 0 {
            self.context().report.deliver();
        }
        self.context().shut_down();
    }
}
