//! The board's ring, on the engine's own `Signal`, under every ordering that the memory model allows.
//!
//! Loom fails a test if a payload is read and written without a happens-before edge between the two, which is
//! how a stale word would come about on a weakly ordered processor.

#![cfg(test)]

#[path = "../../../src/shm/signal.rs"]
mod signal;

use loom::cell::UnsafeCell;
use loom::sync::{Arc, atomic};
use signal::Signal;

/// A member's slot with a window of one cell, so that every post reuses it.
struct Slot {
    stamp: Signal,
    payload: UnsafeCell<u64>,
    released: Signal,
}

impl Slot {
    fn new() -> Self {
        let signal = || Signal(atomic::AtomicU64::new(0));
        Self { stamp: signal(), payload: UnsafeCell::new(u64::MAX), released: signal() }
    }

    fn post(&self, step: u64) {
        // SAFETY: that nobody reads meanwhile is what loom checks.
        self.payload.with_mut(|payload| unsafe { *payload = step });
        self.stamp.raise(step + 1);
    }

    fn read(&self, step: u64) {
        until(|| self.stamp.value() == step + 1);
        // SAFETY: that nobody writes meanwhile is what loom checks.
        assert_eq!(self.payload.with(|payload| unsafe { *payload }), step);
    }
}

fn until(ready: impl Fn() -> bool) {
    while !ready() {
        loom::thread::yield_now();
    }
}

/// Runs `member(me, slots)` for each of two members.
fn model(member: fn(usize, &[Slot; 2])) {
    loom::model(move || {
        let slots = Arc::new([Slot::new(), Slot::new()]);
        let theirs = slots.clone();
        let other = loom::thread::spawn(move || member(1, &theirs));
        member(0, &slots);
        other.join().unwrap();
    });
}

fn stream(me: usize, slots: &[Slot; 2], waits_for_release: bool) {
    for step in 0..3 {
        if me == 0 {
            until(|| !waits_for_release || slots[1].released.value() >= step);
            slots[0].post(step);
        } else if waits_for_release || step == 0 {
            until(|| slots[0].stamp.value() > step);
            slots[0].read(slots[0].stamp.value() - 1);
            slots[1].released.raise(step + 1);
        }
    }
}

#[test]
fn a_cell_is_reused_only_after_its_reader_has_released_it() {
    model(|me, slots| stream(me, slots, true));
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_catches_a_writer_that_does_not_wait() {
    model(|me, slots| stream(me, slots, false));
}

/// Broadcasts with a rotating root never read `released`: a post of a later call stands for it.
#[test]
fn a_later_post_releases_the_earlier_calls() {
    model(|me, slots| {
        for step in 0..4 {
            let root = step as usize % 2;
            if me == root { slots[me].post(step) } else { slots[root].read(step) }
        }
    });
}
