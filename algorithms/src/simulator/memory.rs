//! Simulated memory: who may touch which span, and what touching it costs.
//!
//! An address names a buffer and an offset in it. It also says which call or which claim the buffer belongs
//! to, so that a span that is kept too long is caught.

use std::collections::BTreeMap;
use std::ops::Range;

use super::content::{self, Buffer, Content, Run, Runs};
use super::costs::Distance;
use super::world::{Checked, Simulated, World};
use crate::{Error, Memory, Result, Span};

/// The bytes of a cache line.
pub(super) const LINE: usize = 64;
/// The bits of an address that hold the offset in a private buffer, and in a cell.
pub(super) const PRIVATE_BITS: u32 = 40;
const CELL_BITS: u32 = 20;

/// The buffer that an address lies in.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// Buffer `index` of the call of this number, modulo 8.
    Private { call: usize, index: usize },
    /// Cell `index` of a member, as of its claim of this number, modulo 2¹⁸.
    Cell { member: usize, index: usize, claim: usize },
    /// A private buffer of another member, as it is mapped here.
    Mapped { member: usize, call: usize, index: usize },
}

impl Place {
    pub const CLAIMS: usize = 1 << 18;
    const CALLS: usize = 8;

    pub fn span(self, len: usize) -> Span {
        let address = match self {
            Self::Private { call, index } => 1 << 61 | (call % Self::CALLS) << 58 | index << PRIVATE_BITS,
            Self::Cell { member, index, claim } => 1 << 62 | member << 44 | index << 38 | claim << CELL_BITS,
            Self::Mapped { member, call, index } => {
                3 << 61 | call << 58 | member << 44 | index << PRIVATE_BITS
            }
        };
        Span::new(address, len)
    }

    pub fn of(span: Span) -> Checked<(Self, Range<usize>)> {
        let field = |shift: u32, bits: u32| span.address() >> shift & ((1 << bits) - 1);
        let (place, start) = match field(61, 3) {
            1 => {
                (Self::Private { call: field(58, 3), index: field(PRIVATE_BITS, 18) }, field(0, PRIVATE_BITS))
            }
            2 => {
                let claim = field(CELL_BITS, 18);
                (Self::Cell { member: field(44, 17), index: field(38, 6), claim }, field(0, CELL_BITS))
            }
            3 => {
                let (member, index) = (field(44, 14), field(PRIVATE_BITS, 4));
                (Self::Mapped { member, call: field(58, 3), index }, field(0, PRIVATE_BITS))
            }
            _ => return Err(format!("uses {span:?}, which is in no buffer")),
        };
        Ok((place, start..start.saturating_add(span.len())))
    }
}

/// The spans of transfers under way in one direction.
#[derive(Default)]
pub(super) struct InFlight {
    /// Where each ends, by its start and its message's number.
    ends: BTreeMap<(usize, usize), usize>,
    longest: usize,
}

impl InFlight {
    pub fn add(&mut self, span: Span, message: usize) {
        if !span.is_empty() {
            self.ends.insert((span.address(), message), span.address() + span.len());
            self.longest = self.longest.max(span.len());
        }
    }

    pub fn remove(&mut self, span: Span, message: usize) {
        self.ends.remove(&(span.address(), message));
    }

    fn overlaps(&self, span: Span) -> bool {
        let starts = (span.address().saturating_sub(self.longest), 0)..(span.address() + span.len(), 0);
        self.ends.range(starts).any(|(_, &end)| end > span.address())
    }
}

/// One rank's own memory during one call.
#[derive(Default)]
pub(super) struct Private {
    /// Each buffer, and whether it may be written.
    buffers: Vec<(Buffer, bool)>,
    scratch: usize,
    pub sending: InFlight,
    pub receiving: InFlight,
}

fn inside(buffer: &Buffer, range: &Range<usize>) -> Checked {
    if range.end > buffer.len() {
        return Err(format!("touches bytes {range:?} of a buffer of {}", buffer.len()));
    }
    if buffer.has_gap(range) {
        return Err(format!("touches a gap between the user's blocks, in bytes {range:?}"));
    }
    Ok(())
}

/// Checks that the spans of one operation are equally long, and the same or apart.
fn paired(one: Span, other: Span) -> Checked {
    if one.len() != other.len() {
        return Err(format!("pairs spans of {} and {} bytes", one.len(), other.len()));
    }
    if one != other && one.address().abs_diff(other.address()) < one.len() {
        return Err("pairs spans that partly overlap".into());
    }
    Ok(())
}

impl World<'_> {
    /// Gives `rank` a buffer for the rest of its call.
    pub fn allocate(&mut self, rank: usize, buffer: Buffer, writable: bool) -> Span {
        let process = &mut self.ranks[rank];
        let place = Place::Private { call: process.call, index: process.memory.buffers.len() };
        let span = place.span(buffer.len());
        process.memory.buffers.push((buffer, writable));
        span
    }

    fn private(&mut self, rank: usize, call: usize, index: usize) -> Checked<&mut (Buffer, bool)> {
        let process = &mut self.ranks[rank];
        let current = call == process.call % Place::CALLS;
        let buffer = process.memory.buffers.get_mut(index).filter(|_| current);
        buffer.ok_or_else(|| format!("uses memory of rank {rank} outside the call that it belongs to"))
    }

    /// What `rank` finds in `span`.
    pub fn read(&mut self, rank: usize, span: Span) -> Checked<Runs> {
        if span.is_empty() {
            return Ok(Runs::new());
        }
        let (place, range) = Place::of(span)?;
        if self.ranks[rank].memory.receiving.overlaps(span) {
            return Err("reads a span that is still being received".into());
        }
        let buffer = match place {
            Place::Private { call, index } => &self.private(rank, call, index)?.0,
            Place::Cell { member, index, claim } => self.readable_cell(rank, member, index, claim)?,
            Place::Mapped { .. } => {
                return self.behind(rank, span).and_then(|(owner, span)| self.read(owner, span));
            }
        };
        inside(buffer, &range)?;
        let runs = buffer.read(&range);
        self.operations += runs.len() as u64;
        Ok(runs)
    }

    /// Checks that `rank` may write `span`, and puts `runs` at its start.
    pub fn write(&mut self, rank: usize, span: Span, runs: &[Run]) -> Checked {
        if span.is_empty() {
            return Ok(());
        }
        let (place, range) = Place::of(span)?;
        let memory = &self.ranks[rank].memory;
        if memory.receiving.overlaps(span) || memory.sending.overlaps(span) {
            return Err("writes to a span in flight".into());
        }
        let buffer = match place {
            Place::Private { call, index } => match self.private(rank, call, index)? {
                (buffer, true) => buffer,
                (_, false) => return Err("writes to a buffer that the call may only read".into()),
            },
            Place::Cell { member, index, claim } => self.writable_cell(rank, member, index, claim)?,
            Place::Mapped { .. } => {
                return self.behind(rank, span).and_then(|(owner, span)| self.write(owner, span, runs));
            }
        };
        inside(buffer, &range)?;
        buffer.write(range.start, runs);
        Ok(())
    }

    /// The time at which `rank`, starting now, has `len` bytes from `holder`, which is on its node.
    pub fn pull(&mut self, rank: usize, holder: usize, len: usize) -> f64 {
        let (now, distance) = (self.ranks[rank].clock, self.machine.distance(rank, holder));
        self.outcome.lines += len.div_ceil(LINE) as u64;
        let mut done = now + len as f64 / self.machine.costs.at(distance).bandwidth;
        // A rank runs ahead of the others between its waits, and must not book ports for times that they have
        // yet to reach.
        let booked = self.agenda.horizon(now);
        for port in [Distance::Numa, Distance::Host].into_iter().filter(|&port| port <= distance) {
            done = done.max(self.pass(holder, port, true, booked, len).1);
            done = done.max(self.pass(rank, port, false, booked, len).1);
        }
        done
    }

    /// Charges `rank` for one pass at `speed` over `spans`, which are equally long.
    fn work(&mut self, rank: usize, spans: &[Span], speed: f64) {
        let mut done = self.ranks[rank].clock + spans[0].len().next_multiple_of(LINE) as f64 / speed;
        for &span in spans.iter().filter(|span| !span.is_empty()) {
            done = done.max(match Place::of(span) {
                Ok((Place::Cell { member, index, .. }, range)) => self.pull_post(rank, member, index, range),
                Ok((Place::Mapped { member, .. }, range)) => {
                    self.pull(rank, self.machine.neighbours(rank)[member] as usize, range.len())
                }
                _ => 0.0,
            });
        }
        self.advance(rank, done);
    }
}

impl Memory for Simulated<'_> {
    fn copy(&self, to: Span, from: Span) {
        self.act(|world, rank| {
            paired(to, from)?;
            if to != from {
                let runs = world.read(rank, from)?;
                world.write(rank, to, &runs)?;
                world.work(rank, &[from, to], world.machine.costs.copy);
            }
            Ok(())
        })
    }

    fn reduce(&self, to: Span, left: Span, right: Span) {
        self.act(|world, rank| {
            paired(to, left).and(paired(to, right)).and(paired(left, right))?;
            let (lefts, rights) = (world.read(rank, left)?, world.read(rank, right)?);
            world.write(rank, to, &content::reduce(&lefts, &rights, world.ranks[rank].element)?)?;
            world.work(rank, &[left, right, to], world.machine.costs.reduce);
            Ok(())
        })
    }

    fn scratch(&self, len: usize) -> Result<Span> {
        if len >> PRIVATE_BITS != 0 {
            return Err(Error::Failed(format!("no memory for {len} bytes of scratch")));
        }
        Ok(self.act(|world, rank| {
            let mut buffer = Buffer::default();
            buffer.reset(len, Content::Unwritten);
            world.ranks[rank].memory.scratch += len;
            world.outcome.scratch = world.outcome.scratch.max(world.ranks[rank].memory.scratch);
            Ok(world.allocate(rank, buffer, true))
        }))
    }

    fn store(&self, to: Span, words: &[u64]) {
        self.act(|world, rank| {
            let word = |(index, &word)| Run::new(8 * index..8 * index + 8, Content::Word(word), 0);
            let runs: Runs = words.iter().enumerate().map(word).collect();
            world.write(rank, first_words(to, words.len())?, &runs)
        })
    }

    fn load(&self, from: Span, words: &mut [u64]) {
        self.act(|world, rank| {
            let from = first_words(from, words.len())?;
            for (word, run) in words.iter_mut().zip(world.read(rank, from)?) {
                match run {
                    Run { content: Content::Word(value), start, end, .. } if end - start == 8 => {
                        *word = value
                    }
                    _ => return Err(format!("loads words that were never stored: {run}")),
                }
            }
            world.work(rank, &[from], world.machine.costs.copy);
            Ok(())
        })
    }
}

fn first_words(span: Span, words: usize) -> Checked<Span> {
    if span.len() < 8 * words {
        return Err(format!("keeps {words} words in a span of {} bytes", span.len()));
    }
    Ok(span.part(0, 8 * words))
}
