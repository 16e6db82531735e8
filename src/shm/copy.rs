//! Moving bytes. How they move never changes a result, so each rank chooses for itself.
//!
//! One side of most copies is in another core's cache, so a copy is bound by the latency of its misses. The
//! loops here ask for lines well ahead, which the processor's own prefetcher will not do across pages or for
//! writing. They also avoid `rep movsb`, which is several times slower on some processors at some alignments.

use std::cell::Cell;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use multiversion::multiversion;
use tiercoll_algorithms::Span;
use tiercoll_kernels::prefetch::{self, LINE};

/// Below this, the C library's copy is best.
const LONG: usize = 2048;
/// One in this many long posts starts a comparison of the two ways to stage.
const TRIAL_PERIOD: u32 = 64;
/// How many comparisons in a row it takes at most to change the way.
const CONVICTION: i8 = 3;

/// Copies `from` to `to`, unless they are the same.
///
/// # Safety
/// The spans are valid memory, and the same or apart.
#[inline]
pub unsafe fn copy(to: Span, from: Span) {
    assert!(to.len() == from.len(), "a copy between unequal lengths");
    let (len, to, from) = (to.len(), to.address() as *mut u8, from.address() as *const u8);
    // SAFETY: the caller's promise; each arm stays within `len` bytes of spans that are not the same.
    unsafe {
        match len {
            0 => {}
            _ if to.cast_const() == from => {}
            8..=16 => {
                from.copy_to_nonoverlapping(to, 8);
                from.add(len - 8).copy_to_nonoverlapping(to.add(len - 8), 8);
            }
            1..8 | 17..LONG => from.copy_to_nonoverlapping(to, len),
            LONG.. => copy_long(to, from, len),
        }
    }
}

/// Like [`copy`], but long spans go to memory without first being read into the cache.
///
/// # Safety
/// As for [`copy`].
pub unsafe fn stream(to: Span, from: Span) {
    #[cfg(target_arch = "x86_64")]
    if to.len() >= LONG && to.len() == from.len() && to != from && !aliases(to, from) {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        // SAFETY: the caller's promise. Each line of the target is aligned, and the fence orders the streaming
        // stores before whatever signal follows.
        return unsafe {
            by_lines(to.address() as _, from.address() as _, to.len(), drop, |to, from| {
                for at in (0..LINE).step_by(16) {
                    _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                }
            });
            _mm_sfence();
        };
    }
    // SAFETY: the caller's promise.
    unsafe { copy(to, from) }
}

/// Whether each load would seem to depend on a store just before it, which makes streaming ten times slower.
#[cfg(target_arch = "x86_64")]
fn aliases(to: Span, from: Span) -> bool {
    (1..=8 * LINE).contains(&(to.address().wrapping_sub(from.address()) % 4096))
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
unsafe fn copy_long(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller gives `len` valid bytes on each side, apart, and at least a line of them.
    unsafe {
        by_lines(to, from, len, prefetch::for_writing, |to, from| from.copy_to_nonoverlapping(to, LINE));
    }
}

/// Copies the two ragged ends, and has `line` copy each whole line of the target, once `ask` has had its address.
///
/// # Safety
/// Both sides have `len` valid bytes, at least a line of them, and are apart.
#[inline(always)]
unsafe fn by_lines(
    to: *mut u8,
    from: *const u8,
    len: usize,
    ask: impl Fn(usize),
    line: impl Fn(*mut u8, *const u8),
) {
    let head = to.addr().wrapping_neg() % LINE;
    let end = len - (len - head) % LINE;
    // SAFETY: every offset is at most `len` less the bytes copied there.
    unsafe {
        from.copy_to_nonoverlapping(to, head);
        let ask = |at| {
            prefetch::for_reading(from.addr() + head + at);
            ask(to.addr() + head + at);
        };
        prefetch::lines(
            end - head,
            ask,
            #[inline(always)]
            |at| line(to.add(head + at), from.add(head + at)),
        );
        from.add(end).copy_to_nonoverlapping(to.add(end), len - end);
    }
}

/// Copies into memory that another core will read.
///
/// A plain store first takes each line back from its last reader. That is cheap where the two cores share a
/// cache, and up to three times slower than streaming past the caches where they do not. A virtual machine's
/// topology does not tell which, and its cores move, so the two ways are timed against each other now and then.
#[derive(Default)]
pub struct Stager {
    posts: Cell<u32>,
    /// The length and time of the plain half of a comparison.
    plain: Cell<(usize, Duration)>,
    /// Above 0 while streaming has been winning.
    score: Cell<i8>,
}

impl Stager {
    /// Whether it is streaming.
    #[inline]
    pub fn streams(&self) -> bool {
        self.score.get() > 0
    }

    /// # Safety
    /// As for [`copy`].
    #[inline]
    pub unsafe fn stage(&self, to: Span, from: Span) {
        // SAFETY: the caller's promise.
        unsafe { if to.len() < LONG { copy(to, from) } else { self.stage_long(to, from) } }
    }

    unsafe fn stage_long(&self, to: Span, from: Span) {
        // SAFETY: the promise of the caller of `stage`.
        let go = |streams: bool| unsafe { if streams { stream(to, from) } else { copy(to, from) } };
        let timed = |streams: bool| {
            let start = Instant::now();
            go(streams);
            fence(SeqCst);
            start.elapsed()
        };
        self.posts.set((self.posts.get() + 1) % TRIAL_PERIOD);
        match self.posts.get() {
            // Not a team's first posts, which wait for their pages.
            20 => self.plain.set((to.len(), timed(false))),
            21 if self.plain.get().0 == to.len() => self.judge(self.plain.get().1, timed(true)),
            _ => go(self.streams()),
        }
    }

    /// Streaming must win clearly, since it also makes the reader go to memory.
    fn judge(&self, plain: Duration, streamed: Duration) {
        let vote = if 3 * plain > 4 * streamed { 1 } else { -1 };
        self.score.set((self.score.get() + vote).clamp(1 - CONVICTION, CONVICTION));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_copies_exactly_its_span_at_any_alignment() {
        let source: Vec<u8> = (0..3 * LONG).map(|index| (index % 251) as u8).collect();
        for way in [copy, stream] {
            for len in (0..20).chain([LONG - 1, LONG, LONG + 1, LONG + 63, 2 * LONG]) {
                for shift in 0..LINE {
                    let (mut target, from) = (vec![255; len + 2 * LINE], &source[shift * 7..][..len]);
                    let to = Span::new(target.as_mut_ptr() as usize + shift, len);
                    // SAFETY: both spans lie within the two vectors.
                    unsafe { way(to, Span::new(from.as_ptr() as usize, len)) };
                    assert_eq!(target, [&vec![255; shift], from, &vec![255; 2 * LINE - shift]].concat());
                }
            }
        }
    }

    #[test]
    fn staging_follows_the_faster_way_but_not_one_outlier() {
        let (stager, micros) = (Stager::default(), Duration::from_micros);
        let streams_after = |trials: &[(u64, u64)]| {
            trials.iter().for_each(|&(plain, streamed)| stager.judge(micros(plain), micros(streamed)));
            stager.streams()
        };
        assert!(!streams_after(&[(10, 9), (10, 9), (90, 9)]));
        assert!(streams_after(&[(20, 9); 5]));
        assert!(streams_after(&[(20, 90)]));
        assert!(!streams_after(&[(9, 10); 2]));
    }
}
