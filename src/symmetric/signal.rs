//! What can be done to a signal, which is an aligned 64-bit word.

use std::sync::atomic::{AtomicU64, Ordering::Release};

use crate::Span;

/// A change to a signal. It is atomic, whoever else changes the signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Replaces its value.
    Set(u64),
    /// Adds to its value, and wraps.
    Add(u64),
}

impl Update {
    /// Whoever sees the new value also sees what this thread wrote before.
    pub(super) fn apply(self, signal: &AtomicU64) {
        match self {
            Self::Set(value) => signal.store(value, Release),
            Self::Add(value) => _ = signal.fetch_add(value, Release),
        }
    }
}

/// How a signal must compare with a value, as unsigned numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `signal == value`
    Equal,
    /// `signal != value`
    NotEqual,
    /// `signal > value`
    Greater,
    /// `signal >= value`
    GreaterOrEqual,
    /// `signal < value`
    Less,
    /// `signal <= value`
    LessOrEqual,
}

impl Comparison {
    pub(super) fn holds(self, signal: u64, value: u64) -> bool {
        match self {
            Self::Equal => signal == value,
            Self::NotEqual => signal != value,
            Self::Greater => signal > value,
            Self::GreaterOrEqual => signal >= value,
            Self::Less => signal < value,
            Self::LessOrEqual => signal <= value,
        }
    }
}

/// The signal at `offset` of `part`, if there is an aligned word.
///
/// # Safety
/// `part` stays mapped for `'a`, and whatever else touches the word meanwhile is atomic.
pub(super) unsafe fn at<'a>(part: Span, offset: usize) -> Option<&'a AtomicU64> {
    let word =
        super::within(part, offset, size_of::<u64>()).filter(|_| offset.is_multiple_of(size_of::<u64>()))?;
    // SAFETY: the caller's promise, and a part starts on a page.
    Some(unsafe { AtomicU64::from_ptr(word.address() as *mut u64) })
}
