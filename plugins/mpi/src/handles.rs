//! What is known about a host's objects, by handle.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::RwLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::Handle;

/// One cache line of entries. A key of 0 marks a free one.
#[repr(align(64))]
struct Bucket([(AtomicUsize, AtomicUsize); 4]);

/// A map whose lookups take no lock and read one cache line, unless that line overflowed.
///
/// An entry never moves, and is removed only when its object is freed. So a thread that finds the handle that it
/// is using can rely on the value.
pub struct HandleMap<T, const BUCKETS: usize> {
    buckets: [Bucket; BUCKETS],
    /// The entries that found their bucket full. Every writer holds its lock.
    overflow: RwLock<BTreeMap<Handle, usize>>,
    overflowed: AtomicUsize,
    values: PhantomData<RwLock<T>>,
}

impl<T, const BUCKETS: usize> Default for HandleMap<T, BUCKETS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const BUCKETS: usize> HandleMap<T, BUCKETS> {
    /// An empty map.
    pub const fn new() -> Self {
        const fn free() -> Bucket {
            Bucket([const { (AtomicUsize::new(0), AtomicUsize::new(0)) }; 4])
        }
        Self {
            buckets: [const { free() }; BUCKETS],
            overflow: RwLock::new(BTreeMap::new()),
            overflowed: AtomicUsize::new(0),
            values: PhantomData,
        }
    }

    #[inline]
    fn bucket(&self, handle: Handle) -> &[(AtomicUsize, AtomicUsize); 4] {
        &self.buckets[(handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % BUCKETS].0
    }

    #[inline(always)]
    fn in_bucket(&self, handle: Handle) -> Option<usize> {
        let entry = self.bucket(handle).iter().find(|(key, _)| key.load(Acquire) == handle && handle != 0)?;
        Some(entry.1.load(Relaxed))
    }

    #[cold]
    fn in_overflow(&self, handle: Handle) -> Option<usize> {
        (self.overflowed.load(Acquire) != 0).then(|| self.overflow.read().unwrap().get(&handle).copied())?
    }

    /// The value of `handle`.
    ///
    /// # Safety
    /// The entry is not removed while the reference is in use.
    #[inline(always)]
    pub unsafe fn get(&self, handle: Handle) -> Option<&T> {
        let address = self.in_bucket(handle).or_else(|| self.in_overflow(handle))?;
        // SAFETY: it is the address of a box that lives as long as its entry.
        Some(unsafe { &*(address as *const T) })
    }

    /// Adds an entry unless `handle` has one, and says whether it did.
    pub fn insert(&self, handle: Handle, value: T) -> bool {
        let mut overflow = self.overflow.write().unwrap();
        if handle == 0 || self.in_bucket(handle).is_some() || overflow.contains_key(&handle) {
            return false;
        }
        let address = Box::into_raw(Box::new(value)) as usize;
        if let Some((key, slot)) = self.bucket(handle).iter().find(|(key, _)| key.load(Relaxed) == 0) {
            slot.store(address, Relaxed);
            key.store(handle, Release);
        } else {
            overflow.insert(handle, address);
            self.overflowed.store(overflow.len(), Release);
        }
        true
    }

    /// Takes an entry out.
    pub fn remove(&self, handle: Handle) -> Option<Box<T>> {
        let mut overflow = self.overflow.write().unwrap();
        let address = match self.bucket(handle).iter().find(|(key, _)| key.load(Relaxed) == handle) {
            Some((key, slot)) if handle != 0 => {
                key.store(0, Release);
                slot.load(Relaxed)
            }
            _ => overflow.remove(&handle)?,
        };
        self.overflowed.store(overflow.len(), Release);
        // SAFETY: `insert` made the box, and only this call took its entry out.
        Some(unsafe { Box::from_raw(address as *mut T) })
    }

    /// Takes every entry out, as the result is iterated.
    pub fn drain(&self) -> impl Iterator<Item = Box<T>> {
        let mut handles: Vec<Handle> = self.overflow.read().unwrap().keys().copied().collect();
        let entries = self.buckets.iter().flat_map(|bucket| &bucket.0);
        handles.extend(entries.map(|(key, _)| key.load(Relaxed)).filter(|&key| key != 0));
        handles.into_iter().filter_map(|handle| self.remove(handle))
    }
}

/// An attribute key or other handle that is made at its first use, and forgotten when MPI ends.
#[derive(Default)]
pub struct LazyHandle(AtomicUsize);

impl LazyHandle {
    /// One that is not made yet.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// The handle. Threads that race each call `make`, and the first result is kept.
    pub fn get(&self, make: impl FnOnce() -> Handle) -> Handle {
        if self.0.load(Acquire) == 0 {
            let _ = self.0.compare_exchange(0, make() + 1, Release, Relaxed);
        }
        self.0.load(Acquire) - 1
    }

    /// Forgets the handle, and gives it if it was made.
    pub fn take(&self) -> Option<Handle> {
        self.0.swap(0, Acquire).checked_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_survive_overflow_and_handles_can_be_reused() {
        let map = HandleMap::<usize, 2>::new();
        // SAFETY: the value is copied at once.
        let get = |handle| unsafe { map.get(handle).copied() };
        assert!((1..=100).all(|handle| map.insert(handle, handle * 2)));
        assert!(!map.insert(7, 0) && !map.insert(100, 0) && !map.insert(0, 0));
        for handle in (1..=100).step_by(2) {
            assert_eq!(map.remove(handle).as_deref(), Some(&(handle * 2)));
            assert_eq!((get(handle), get(0), map.remove(0)), (None, None, None));
            assert!(!map.insert(100, 0) && map.insert(handle, handle * 3));
        }
        assert!((1..=100).all(|handle| get(handle) == Some(handle * (2 + handle % 2))));
        assert_eq!(map.drain().count(), 100);
        assert!((1..=100).all(|handle| get(handle).is_none()));
    }
}
