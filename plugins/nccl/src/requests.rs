//! A comm's requests. NCCL holds each by its address, and those that it never tests end with the comm.

use std::sync::Mutex;
use std::task::Poll;

use crate::abi::Opaque;
use crate::log::Result;

type Slot<T> = Mutex<Option<T>>;

pub struct Requests<T> {
    #[allow(clippy::vec_box, reason = "a slot must not move")]
    slots: Vec<Box<Slot<T>>>,
    /// Where the search for a free slot starts. Requests end roughly in order, so it is short.
    next: usize,
    most: usize,
}

impl<T> Requests<T> {
    pub fn new(most: usize) -> Self {
        Self { slots: Vec::new(), next: 0, most }
    }

    /// Starts a request, unless there are too many, which tells NCCL to call again.
    #[inline]
    pub fn start(&mut self, start: impl FnOnce() -> Result<T>) -> Result<Option<Opaque>> {
        loop {
            let vacant = |index: usize| {
                Some((index, self.slots[index].try_lock().ok().filter(|slot| slot.is_none())?))
            };
            if let Some((index, mut slot)) =
                (self.next..self.slots.len()).chain(0..self.next).find_map(vacant)
            {
                *slot = Some(start()?);
                self.next = index + 1;
                return Ok(Some(std::ptr::from_ref(&*self.slots[index]) as Opaque));
            }
            if self.slots.len() == self.most {
                return Ok(None);
            }
            self.slots.push(Box::default());
        }
    }

    /// Shows each request that has not been found done.
    pub fn each(&self, mut look: impl FnMut(&T)) {
        self.slots.iter().for_each(|slot| slot.lock().unwrap().iter().for_each(&mut look));
    }

    /// Polls a request, and frees it if it has succeeded. One that has failed fails again if it is tested again.
    ///
    /// # Safety
    /// [`start`](Self::start) gave it, and its pool is alive.
    #[inline]
    pub unsafe fn test<U>(request: Opaque, poll: impl FnOnce(&mut T) -> Poll<Result<U>>) -> Poll<Result<U>> {
        // SAFETY: the caller's promise.
        let mut slot = unsafe { &*request.cast::<Slot<T>>() }.lock().unwrap();
        let outcome = poll(slot.as_mut().expect("a request was tested after it was done"));
        if let Poll::Ready(Ok(_)) = outcome {
            *slot = None;
        }
        outcome
    }
}
