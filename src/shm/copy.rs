//! Moving bytes. How they move never changes a result, so each rank chooses for itself.

use tiercoll_algorithms::Span;

/// Copies `from` to `to`, unless they are the same.
///
/// # Safety
/// The spans are valid memory, and the same or apart.
#[inline]
pub unsafe fn copy(to: Span, from: Span) {
    assert!(to.len() == from.len(), "a copy between unequal lengths");
    if to.address() != from.address() && !to.is_empty() {
        // SAFETY: the caller's promise, and the two are not the same.
        unsafe {
            std::ptr::copy_nonoverlapping(from.address() as *const u8, to.address() as *mut u8, to.len())
        }
    }
}

/// Copies into memory that another core will read.
#[derive(Default)]
pub struct Stager {}

impl Stager {
    /// # Safety
    /// As for [`copy`].
    #[inline]
    pub unsafe fn stage(&self, to: Span, from: Span) {
        // SAFETY: the caller's promise.
        unsafe { copy(to, from) }
    }
}
