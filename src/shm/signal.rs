//! The one way that processes signal each other. The tests check this very file under loom.

use super::atomic::{AtomicU64, Ordering};

/// A wrapping counter with one writer. Whoever sees a value also sees what its writer did before raising it.
#[repr(transparent)]
pub struct Signal(pub AtomicU64);

impl Signal {
    /// Sets the value, after all this thread's earlier reads and writes.
    #[inline]
    pub fn raise(&self, value: u64) {
        self.0.store(value, Ordering::Release);
    }

    /// Reads the value, before all this thread's later reads and writes.
    #[inline]
    pub fn value(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }
}
