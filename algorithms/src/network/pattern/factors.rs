//! Rounds in which places meet in small sets, until each has heard from all.

/// Writes most of a group's size as a product of factors, one for each round.
///
/// If the size has no prime factor above the radix, every place takes part. Otherwise the largest multiple of the
/// largest power of the radix does, and each place left over is stood in for by the one before it.
#[derive(Clone, Copy, Debug)]
pub struct Factors {
    me: usize,
    radix: usize,
    /// How many places take part.
    active: usize,
    /// How many do not: places 1, 3, 5 and so on.
    idle: usize,
}

/// One meeting of places that are `stride` apart among those that take part.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    /// How many meet.
    pub size: usize,
    /// Which of them this place is.
    pub position: usize,
    first: usize,
    stride: usize,
    idle: usize,
}

impl Factors {
    /// The rounds of place `me` among `size`.
    pub fn new(me: usize, size: usize, radix: usize) -> Self {
        let mut rest = size;
        while let Some(factor) = largest_factor(rest, radix) {
            rest /= factor;
        }
        let idle = if rest == 1 { 0 } else { size % radix.pow(size.ilog(radix)) };
        Self { me, radix, active: size - idle, idle }
    }

    /// The place that stands in for this one, if it takes no part.
    pub fn stand_in(self) -> Option<usize> {
        (self.me < 2 * self.idle && self.me % 2 == 1).then(|| self.me - 1)
    }

    /// The place that this one stands in for.
    pub fn ward(self) -> Option<usize> {
        (self.me < 2 * self.idle && self.me.is_multiple_of(2)).then(|| self.me + 1)
    }

    /// The rounds of a place that takes part. Neighbours meet first, so what each knows stays a run of places.
    pub fn rounds(self) -> impl Iterator<Item = Round> + Clone {
        let (number, mut covered) = (self.me - self.idle.min(self.me / 2), 1);
        std::iter::from_fn(move || {
            let (size, stride) = (largest_factor(self.active / covered, self.radix)?, covered);
            let position = number / stride % size;
            covered *= size;
            Some(Round { size, position, first: number - position * stride, stride, idle: self.idle })
        })
    }
}

impl Round {
    /// The places that meet, in order.
    pub fn places(self) -> impl Iterator<Item = usize> + Clone {
        (0..self.size).map(move |position| self.place(position))
    }

    /// The positions and places of the others, starting after this one so that not all turn to the same at once.
    pub fn others(self) -> impl Iterator<Item = (usize, usize)> + Clone {
        (self.position + 1..self.size)
            .chain(0..self.position)
            .map(move |position| (position, self.place(position)))
    }

    fn place(self, position: usize) -> usize {
        let number = self.first + position * self.stride;
        number + number.min(self.idle)
    }
}

fn largest_factor(number: usize, radix: usize) -> Option<usize> {
    (2..=radix.min(number)).rev().find(|&factor| number.is_multiple_of(factor))
}
