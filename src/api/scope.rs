//! Non-blocking and persistent calls on borrowed buffers.

use std::marker::PhantomData;
use std::sync::Mutex;

use super::call::Description;
use super::flight::{Flight, Watch};
use super::{Communicator, Persistent, Request};
use crate::Result;

/// Starts calls on buffers that are borrowed for `'env`. See [`scope`].
pub struct Scope<'env> {
    started: Mutex<Vec<Watch>>,
    /// Invariant, or a buffer could be lent for less than the whole scope.
    borrows: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// Lets `body` start calls on borrowed buffers. Any that is under way when `body` returns or panics is ended as if
/// its request had been dropped, even if that has been leaked.
///
/// ```
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let mut values = [1.0; 8];
/// tiercoll::scope(|scope| {
///     let values = scope.start(world, call::allreduce_in_place(&mut values, Op::Sum))?.wait()?;
///     values[0] = 2.0;
///     Ok(())
/// })
/// # }
/// ```
///
/// Leaking a request does not end the borrow:
///
/// ```compile_fail,E0506
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let mut values = [1.0; 8];
/// tiercoll::scope(|scope| {
///     std::mem::forget(scope.start(world, call::allreduce_in_place(&mut values, Op::Sum))?);
///     values[0] = 2.0;
///     Ok(())
/// })
/// # }
/// ```
///
/// A buffer must outlive the scope:
///
/// ```compile_fail,E0597
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// tiercoll::scope(|scope| {
///     let mut values = [1.0; 8];
///     std::mem::forget(scope.start(world, call::allreduce_in_place(&mut values, Op::Sum))?);
///     Ok(())
/// })
/// # }
/// ```
///
/// And a persistent call cannot leave it, to be started later:
///
/// ```compile_fail
/// # use tiercoll::{Communicator, Op, call};
/// # fn sum(world: &mut Communicator) -> tiercoll::Result {
/// let mut values = [1.0; 8];
/// let mut sum = tiercoll::scope(|scope| scope.persist(world, call::allreduce_in_place(&mut values, Op::Sum)))?;
/// sum.start()
/// # }
/// ```
pub fn scope<'env, T>(body: impl FnOnce(&Scope<'env>) -> T) -> T {
    body(&Scope { started: Mutex::default(), borrows: PhantomData })
}

impl<'env> Scope<'env> {
    /// Like [`Communicator::start`].
    pub fn start<B: Send + 'env>(
        &self,
        on: &mut Communicator,
        call: Description<'_, B>,
    ) -> Result<Request<B>> {
        // SAFETY: the buffers are borrowed for longer than the scope lives, and its drop ends the call.
        unsafe { Request::start(on, call) }.inspect(|request| self.watch(&request.flight))
    }

    /// Like [`Communicator::persist`].
    pub fn persist<B: Send + 'env>(
        &self,
        on: &mut Communicator,
        call: Description<'_, B>,
    ) -> Result<Persistent<'_, B>> {
        // SAFETY: as for `start`, and the call cannot be started once the scope is gone.
        unsafe { Persistent::new(on, call) }.inspect(|persistent| self.watch(&persistent.flight))
    }

    fn watch(&self, flight: &Flight) {
        let mut started = self.started.lock().unwrap();
        if started.len() == started.capacity() {
            started.retain(Watch::is_live);
        }
        started.push(flight.watch());
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        self.started.get_mut().unwrap().iter().for_each(Watch::settle);
    }
}
