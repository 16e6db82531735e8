//! Asks for cache lines before a loop reaches them. A hint never faults, so any address will do.
//!
//! The distances cover the latency of a line in another core's cache. Arm processors are left to their own
//! prefetchers, since none has been measured.

/// The size of a cache line, and of the widest vector.
pub const LINE: usize = 64;

/// Asks for the line that a loop now reading `at` will soon read.
#[inline(always)]
pub fn ahead_for_reading(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch touches no memory, and every x86-64 processor has this one.
    unsafe {
        std::arch::asm!("prefetcht0 [{} + 2048]", in(reg) at.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = at;
}

/// Asks for ownership of the line that a loop now writing `at` will soon write.
#[inline(always)]
pub fn ahead_for_writing(at: *const u8) {
    for_writing(at.addr().wrapping_add(1024));
}

/// Asks for ownership of the line at `address`.
#[inline(always)]
pub fn for_writing(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch touches no memory, and processors without this one take it as no operation.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}
