//! Non-blocking and persistent calls, which own their buffers.
//!
//! The buffers lie on the heap, and only the request leads to them. So leaking it leaks them too, and safe code
//! has no way left to touch or free them.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::Communicator;
use super::arguments::View;
use super::call::Description;
use super::flight::Flight;
use crate::{Error, Result};

/// A box that may be moved while its content is in use, which would break a `Box`'s claim to be the only way to it.
struct Parked<B>(NonNull<B>, PhantomData<B>);

// SAFETY: it owns the content as a box does.
unsafe impl<B: Send> Send for Parked<B> {}

impl<B> Parked<B> {
    fn new(buffers: B) -> Self {
        Self(NonNull::from(Box::leak(Box::new(buffers))), PhantomData)
    }

    /// # Safety
    /// No call on the buffers is under way.
    unsafe fn get(&mut self) -> &mut B {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_mut() }
    }

    fn into_inner(self) -> B {
        // SAFETY: it came from a box, and is not dropped again.
        *unsafe { Box::from_raw(ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl<B> Drop for Parked<B> {
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A non-blocking call, which has its buffers `B` until it has ended. It outlives its communicator if need be.
///
/// It advances during any of the job's calls in this process, and on the progress thread if there is one.
/// Dropping it waits for the call, for at most `TIERCOLL_PEER_TIMEOUT`, and then fails the communicator.
///
/// ```
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let values = vec![1.0; 8];
/// let request = world.start(call::allreduce_in_place(values, Op::Sum))?;
/// let mut values = request.wait()?;
/// values[0] = 2.0;
/// # Ok(()) }
/// ```
///
/// A buffer is out of reach while it is in flight:
///
/// ```compile_fail,E0382
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let mut values = vec![1.0; 8];
/// std::mem::forget(world.start(call::allreduce_in_place(values, Op::Sum))?);
/// values[0] = 2.0;
/// # Ok(()) }
/// ```
///
/// Only a [`Scope`](crate::Scope) takes one that is borrowed, since a leaked request would outlive it:
///
/// ```compile_fail,E0597
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let mut values = vec![1.0; 8];
/// std::mem::forget(world.start(call::allreduce_in_place(&mut values, Op::Sum))?);
/// # Ok(()) }
/// ```
#[must_use = "only `wait` gives the buffers back, and tells whether the call failed"]
pub struct Request<B> {
    /// Before the buffers, so that the call has ended when they are dropped.
    pub(super) flight: Flight,
    buffers: Parked<B>,
}

impl<B> Request<B> {
    /// # Safety
    /// What `B` borrows stays borrowed until the call has ended, even if the request is leaked.
    pub(super) unsafe fn start(communicator: &mut Communicator, call: Description<'_, B>) -> Result<Self> {
        let mut buffers = Parked::new(call.buffers);
        // SAFETY: nothing has been started, and after that the buffers are not reached until the call has ended.
        let flight = unsafe { communicator.start_raw(&call.arguments.on((call.view)(buffers.get()))) }?;
        Ok(Self { flight, buffers })
    }

    /// Advances the process's calls, and says whether this one has ended, so that `wait` would not block.
    pub fn test(&mut self) -> Result<bool> {
        self.flight.test()
    }

    /// Waits for the call to end, and gives its buffers back.
    pub fn wait(mut self) -> Result<B> {
        self.flight.wait()?;
        Ok(self.buffers.into_inner())
    }
}

/// A call that can be started again and again on its buffers `B`.
///
/// It has a team of its own, so ranks may start their persistent calls in different orders. Dropping it while it
/// is under way is like dropping a [`Request`].
///
/// ```
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let mut sum = world.persist(call::allreduce_in_place([0.0], Op::Sum))?;
/// for step in 0..10 {
///     sum.buffers()?[0] = f64::from(step);
///     sum.start()?;
///     println!("{}", sum.wait()?[0]);
/// }
/// # Ok(()) }
/// ```
///
/// No reference to its buffers survives a start:
///
/// ```compile_fail,E0499
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let mut sum = world.persist(call::allreduce_in_place([0.0], Op::Sum))?;
/// let values = sum.buffers()?;
/// sum.start()?;
/// values[0] = 1.0;
/// # Ok(()) }
/// ```
pub struct Persistent<'scope, B> {
    /// Before the buffers, so that the call has ended when they are dropped.
    pub(super) flight: Flight,
    buffers: Parked<B>,
    view: fn(&mut B) -> View,
    /// Where the flight believes the buffers to be.
    seen: View,
    scope: PhantomData<&'scope ()>,
}

impl<B> Persistent<'_, B> {
    /// # Safety
    /// As for [`Request::start`], for each start.
    pub(super) unsafe fn new(communicator: &mut Communicator, call: Description<'_, B>) -> Result<Self> {
        let mut buffers = Parked::new(call.buffers);
        // SAFETY: nothing has been started.
        let seen = (call.view)(unsafe { buffers.get() });
        let flight = communicator.persist_raw(&call.arguments.on(seen))?;
        Ok(Self { flight, buffers, view: call.view, seen, scope: PhantomData })
    }

    /// The buffers, unless the call is under way. They may be replaced by others of the same lengths.
    pub fn buffers(&mut self) -> Result<&mut B> {
        self.flight.check_idle()?;
        // SAFETY: the call is not under way, and cannot be started while the result lives.
        Ok(unsafe { self.buffers.get() })
    }

    /// Starts the call, unless it is under way.
    pub fn start(&mut self) -> Result {
        let now = (self.view)(self.buffers()?);
        for (side, (old, new)) in
            self.seen.iter_mut().zip(now).enumerate().filter(|(_, (old, new))| *old != new)
        {
            if old.1 != new.1 {
                let why =
                    format!("a persistent call's buffer had a length of {}, but now has {}", old.1, new.1);
                return Err(Error::Invalid(why));
            }
            self.flight.relocate(side, std::mem::replace(&mut old.0, new.0), new.0);
        }
        // SAFETY: the flight has the buffers' slices, which `buffers` withholds until the call has ended.
        unsafe { self.flight.start() }
    }

    /// Advances the process's calls, and says whether this one has ended, so that `wait` would not block.
    pub fn test(&mut self) -> Result<bool> {
        self.flight.test()
    }

    /// Waits for the call to end, if it is under way, and lends its buffers.
    pub fn wait(&mut self) -> Result<&mut B> {
        self.flight.wait()?;
        self.buffers()
    }

    /// Waits for the call to end, if it is under way, and gives its buffers back for good.
    pub fn into_buffers(mut self) -> Result<B> {
        self.flight.wait()?;
        Ok(self.buffers.into_inner())
    }
}

impl Communicator {
    /// Starts a non-blocking call on buffers that it owns. It is ordered among this communicator's other calls.
    pub fn start<B: Send + 'static>(&mut self, call: Description<'_, B>) -> Result<Request<B>> {
        // SAFETY: the buffers borrow nothing.
        unsafe { Request::start(self, call) }
    }

    /// Prepares a persistent call on buffers that it owns. This is itself a blocking collective call.
    pub fn persist<B: Send + 'static>(&mut self, call: Description<'_, B>) -> Result<Persistent<'static, B>> {
        // SAFETY: the buffers borrow nothing.
        unsafe { Persistent::new(self, call) }
    }
}
