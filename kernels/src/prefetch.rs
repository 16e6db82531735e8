//! Asks for cache lines before a loop reaches them. A hint never faults, so any address will do.
//!
//! Arm processors are left to their own prefetchers, since none has been measured.

/// The size of a cache line, and of the widest vector.
pub const LINE: usize = 64;

/// How far a loop asks ahead: enough to cover the latency of a line in another core's cache.
const AHEAD: usize = 1536;

/// Calls `work` with the offset of each line in `len` bytes of whole lines, and `ask` with it well before.
///
/// It asks for nothing past the end, where another core may be writing the next post.
#[inline(always)]
pub fn lines(len: usize, ask: impl Fn(usize), work: impl Fn(usize)) {
    let mut at = 0;
    while at < len.min(AHEAD) {
        ask(at);
        at += LINE;
    }
    at = 0;
    while at < len {
        if at + AHEAD < len {
            ask(at + AHEAD);
        }
        work(at);
        at += LINE;
    }
}

/// Asks for the line at `address`.
#[inline(always)]
pub fn for_reading(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch touches no memory, and every x86-64 processor has this one.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    let _ = address;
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
