//! What happens next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use super::mix;

/// The order in which ranks run and messages arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// In the order of simulated time.
    Timed,
    /// In an order drawn from the seed, with some ranks far slower than others, and with each send eager or
    /// waiting for its receive at random.
    Shuffled(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    /// A rank runs until it waits.
    Poll(u32),
    /// A message reaches the next port on its route, or its end.
    Hop(u32),
}

pub(super) struct Agenda {
    /// Each event after its time and its serial number.
    events: BinaryHeap<Reverse<(u64, u64, Event)>>,
    serial: u64,
    now: u64,
    random: Option<(Rng, u64)>,
}

impl Agenda {
    pub fn new(schedule: Schedule) -> Self {
        let random = match schedule {
            Schedule::Timed => None,
            Schedule::Shuffled(seed) => Some((Rng::with_seed(seed), mix(seed))),
        };
        Self { events: BinaryHeap::new(), serial: 0, now: 0, random }
    }

    pub fn add(&mut self, time: f64, event: Event) {
        let key = match &mut self.random {
            // Floats that are not negative sort as their bits do.
            None => time.to_bits(),
            Some((random, salt)) => {
                let (Event::Poll(subject) | Event::Hop(subject)) = event;
                let slowness = 4 * (mix(*salt ^ u64::from(subject)) % 4);
                self.now + random.u64(..16 << slowness)
            }
        };
        self.serial += 1;
        self.events.push(Reverse((key, self.serial, event)));
    }

    pub fn next(&mut self) -> Option<Event> {
        let Reverse((key, _, event)) = self.events.pop()?;
        self.now = key;
        Some(event)
    }

    pub fn is_timed(&self) -> bool {
        self.random.is_none()
    }

    /// `time`, or that of the next event if it is earlier.
    pub fn horizon(&self, time: f64) -> f64 {
        let next = self.events.peek().filter(|_| self.is_timed());
        next.map_or(time, |Reverse((key, ..))| time.min(f64::from_bits(*key)))
    }

    /// Whether a rank that could go on at `time` should let something else happen first.
    pub fn interrupts(&mut self, time: f64) -> bool {
        match &mut self.random {
            None => self.horizon(time) < time,
            Some((random, _)) => random.u8(..4) == 0,
        }
    }

    /// The toss of a coin, if the schedule is shuffled. Under some seeds it always falls one way.
    pub fn toss(&mut self) -> Option<bool> {
        self.random.as_mut().map(|(random, salt)| random.u64(..2) < *salt % 3)
    }
}
