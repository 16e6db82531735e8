//! Symmetric memory, in three types, so that safe code never holds a reference to what another rank may write.
//!
//! | Type | Other ranks touch it | This rank sees it as |
//! |---|---|---|
//! | [`Buffer`] | Only during a collective that has borrowed it, even one that fails | A slice |
//! | [`Window`] | At any time, by `unsafe` puts and gets | Slices of ranges, which are `unsafe` to take |
//! | [`Signals`] | At any time, atomically | Values |
//!
//! The ranks agree on the type as they allocate, so no rank's window is another's buffer.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bytemuck::Pod;

use super::Communicator;
use super::member::{AbortOnPanic, Birth, Job};
use crate::symmetric::{Allocation, Comparison, Kind, Update};
use crate::{Error, Result, Span};

/// An allocation of a communicator, in bytes.
pub struct Symmetric {
    allocation: ManuallyDrop<Allocation>,
    birth: Birth,
    /// One-sided calls need the job's networks.
    _job: Option<Arc<Job>>,
}

impl Symmetric {
    /// This rank's part.
    #[inline]
    pub fn span(&self) -> Span {
        self.allocation.span()
    }

    /// Makes a one-sided call, unless this process is a forked child.
    #[inline]
    pub fn call<T>(&self, call: impl FnOnce(&Allocation) -> Result<T>) -> Result<T> {
        self.birth.check()?;
        AbortOnPanic::around(|| call(&self.allocation))
    }
}

impl Drop for Symmetric {
    fn drop(&mut self) {
        if self.birth.is_here() {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.allocation) }
        }
    }
}

/// The bytes of `count` elements. Too many for a word are also too many for any allocation.
#[inline]
fn bytes<T>(count: usize) -> usize {
    const {
        assert!(
            size_of::<T>() > 0 && align_of::<T>() <= 4096,
            "an element has a size, and fits a page's alignment"
        )
    };
    count.saturating_mul(size_of::<T>())
}

#[inline]
fn span_of<T>(data: *const [T]) -> Span {
    Span::new(data.cast::<T>() as usize, bytes::<T>(data.len()))
}

impl Communicator {
    /// Gives every rank `len` elements on which large collectives work in place. They start as zeroes.
    ///
    /// Like each allocation, it is a blocking collective call that gives all ranks the same error if one lacks
    /// the memory or asks for something else. The communicator can go on after such an error.
    pub fn allocate_buffer<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        self.allocate_raw(bytes::<T>(len), Kind::Buffer).map(|memory| Buffer(memory, PhantomData))
    }

    /// Gives every rank `len` elements that the others can put to and get from. They start as zeroes.
    pub fn allocate_window<T: Pod>(&mut self, len: usize) -> Result<Window<T>> {
        self.allocate_raw(bytes::<T>(len), Kind::Window).map(|memory| Window(memory, PhantomData))
    }

    /// Gives every rank `len` signals, which start at 0.
    pub fn allocate_signals(&mut self, len: usize) -> Result<Signals> {
        self.allocate_raw(bytes::<u64>(len), Kind::Signals).map(Signals)
    }

    /// Like the other allocations, in bytes.
    pub fn allocate_raw(&mut self, bytes: usize, kind: Kind) -> Result<Symmetric> {
        self.birth.check()?;
        // SAFETY: `&mut self` keeps other threads off the team.
        let allocation = AbortOnPanic::around(|| unsafe { self.team().allocate(bytes, kind) })?;
        let job = (kind != Kind::Buffer).then(|| self.member.job.clone());
        Ok(Symmetric { allocation: ManuallyDrop::new(allocation), birth: self.birth, _job: job })
    }
}

/// Symmetric memory for collectives. It is a slice like any other, and any part of it serves any communicator.
///
/// Dropping it waits for no other rank.
///
/// ```
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let mut values = world.allocate_buffer::<f32>(1 << 20)?;
/// values.fill(1.0);
/// world.allreduce_in_place(&mut values[..100_000], Op::Sum)?;
/// let values = world.start(call::broadcast(values, 0))?.wait()?;
/// # Ok(()) }
/// ```
pub struct Buffer<T>(Symmetric, PhantomData<T>);

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let span = self.0.span();
        // SAFETY: the memory is mapped, aligned and initialised. Other ranks write it only as the output of a
        // collective of this rank, which borrows it mutably until they have stopped.
        unsafe { std::slice::from_raw_parts(span.address() as _, span.len() / bytes::<T>(1)) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and they also read it only during a collective that borrows it.
        unsafe { std::slice::from_raw_parts_mut(self.0.span().address() as _, self.len()) }
    }
}

impl<T: Pod> AsRef<[T]> for Buffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Pod> AsMut<[T]> for Buffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

/// Symmetric memory that the ranks of its communicator put to and get from, without their target's taking part.
///
/// Any thread may use it, also beside a collective. It keeps the job, and dropping it waits for no other rank.
///
/// A put has *landed*, as far as a rank knows, once that rank has seen a signal that came with it or after a
/// [`fence`](Self::fence), or has heard in any way from its origin after a [`quiet`](Self::quiet).
///
/// A put to a rank that has dropped its part, or has ended its job, goes nowhere and is no error.
///
/// Nothing keeps puts, gets and slices apart but the program's own signals and barriers, so none is safe:
///
/// ```compile_fail,E0608
/// # fn peek(window: &tiercoll::Window<u64>) -> u64 {
/// window[0]
/// # }
/// ```
pub struct Window<T>(Symmetric, PhantomData<T>);

impl<T: Pod> Window<T> {
    /// The elements that each rank has.
    pub fn len(&self) -> usize {
        self.0.span().len() / bytes::<T>(1)
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn part(&self, Range { start, end }: Range<usize>) -> Result<*mut [T]> {
        if start > end || end > self.len() {
            return Err(Error::Invalid(format!(
                "{start}..{end} is not within a window of {} elements",
                self.len()
            )));
        }
        Ok(std::ptr::slice_from_raw_parts_mut(
            (self.0.span().address() + bytes::<T>(start)) as _,
            end - start,
        ))
    }

    /// Some of this rank's elements.
    ///
    /// # Safety
    /// All puts to them have landed, and no other is made while the result lives.
    pub unsafe fn slice(&self, range: Range<usize>) -> Result<&[T]> {
        // SAFETY: the caller's promise.
        self.part(range).map(|part| unsafe { &*part })
    }

    /// Like [`slice`](Self::slice), for writing or as a collective's buffer.
    ///
    /// # Safety
    /// All puts to them have landed, and no put, get or other slice touches them while the result lives.
    #[expect(clippy::mut_from_ref, reason = "the rest of the window stays in use")]
    pub unsafe fn slice_mut(&self, range: Range<usize>) -> Result<&mut [T]> {
        // SAFETY: the caller's promise.
        self.part(range).map(|part| unsafe { &mut *part })
    }

    /// Copies `from` to the elements of `rank` that start at `index`. It may return before they have landed.
    ///
    /// # Safety
    /// Until then no slice or get touches those elements, and no put does unless a fence lies between the two.
    #[inline]
    pub unsafe fn put(&self, rank: usize, index: usize, from: &[T]) -> Result {
        // SAFETY: the caller's promise.
        self.0.call(|memory| unsafe { memory.put(rank, bytes::<T>(index), span_of(from)) })
    }

    /// Like [`put`](Self::put), and then updates signal number `signal` of the same rank. `signals` were allocated
    /// among the same ranks.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    #[inline]
    pub unsafe fn put_signal(
        &self,
        rank: usize,
        index: usize,
        from: &[T],
        (signals, signal): (&Signals, usize),
        update: Update,
    ) -> Result {
        let signal = (&*signals.0.allocation, bytes::<u64>(signal));
        // SAFETY: the caller's promise, and signals are only ever used atomically.
        self.0.call(|memory| unsafe {
            memory.put_signal(rank, bytes::<T>(index), span_of(from), signal, update)
        })
    }

    /// Fills `to` from the elements of `rank` that start at `index`.
    ///
    /// # Safety
    /// All puts to those elements have landed, and no put or mutable slice touches them until the return.
    #[inline]
    pub unsafe fn get(&self, rank: usize, index: usize, to: &mut [T]) -> Result {
        // SAFETY: the caller's promise.
        self.0.call(|memory| unsafe { memory.get(rank, bytes::<T>(index), span_of(&raw mut *to)) })
    }

    /// Has each rank receive this process's earlier puts and signals before its later ones, in any allocation.
    pub fn fence(&self) -> Result {
        self.0.call(|memory| memory.context().fence())
    }

    /// Waits until this process's earlier puts and signals have landed, on any rank and in any allocation.
    pub fn quiet(&self) -> Result {
        self.0.call(|memory| memory.context().quiet())
    }
}

/// Symmetric 64-bit words that the ranks of its communicator update atomically, and that their owner waits on.
///
/// Any thread may use it, also beside a collective. It keeps the job, and dropping it waits for no other rank.
pub struct Signals(Symmetric);

impl Signals {
    /// Updates signal number `index` of `rank`. It may return before that has landed.
    #[inline]
    pub fn signal(&self, rank: usize, index: usize, update: Update) -> Result {
        // SAFETY: signals are only ever used atomically.
        self.0.call(|memory| unsafe { memory.signal(rank, bytes::<u64>(index), update) })
    }

    /// The value of this rank's signal number `index`. It also applies what other nodes have sent.
    pub fn fetch(&self, index: usize) -> Result<u64> {
        // SAFETY: as for `signal`.
        self.0.call(|memory| unsafe { memory.signal_fetch(bytes::<u64>(index)) })
    }

    /// Waits until this rank's signal number `index` compares so with `value`, and gives the value that did.
    /// It fails once any rank of the communicator has died, or all the others have ended.
    #[inline]
    pub fn wait_until(&self, index: usize, comparison: Comparison, value: u64) -> Result<u64> {
        self.wait(None, index, comparison, value)
    }

    /// Like [`wait_until`](Self::wait_until), for an update by `sender`. It fails once that rank has ended.
    #[inline]
    pub fn wait_for(&self, sender: usize, index: usize, comparison: Comparison, value: u64) -> Result<u64> {
        self.wait(Some(sender), index, comparison, value)
    }

    fn wait(&self, sender: Option<usize>, index: usize, comparison: Comparison, value: u64) -> Result<u64> {
        // SAFETY: as for `signal`.
        self.0.call(|memory| unsafe {
            memory.signal_wait_until(bytes::<u64>(index), comparison, value, sender)
        })
    }

    /// The same as [`Window::fence`].
    pub fn fence(&self) -> Result {
        self.0.call(|memory| memory.context().fence())
    }

    /// The same as [`Window::quiet`].
    pub fn quiet(&self) -> Result {
        self.0.call(|memory| memory.context().quiet())
    }
}
