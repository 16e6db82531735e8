//! The simulated [`Board`].

use std::ops::Range;

use super::content::{Buffer, Content, Run};
use super::costs::Distance;
use super::memory::{LINE, Place};
use super::world::{Checked, Simulated, Wait, World};
use super::{Machine, mix};
use crate::{Board, Error, Result, SLOT, Signature, Span, Step, Tree, WINDOW};

/// Every team starts just below the point where steps wrap.
const FIRST: Step = Step(u64::MAX - 4);
/// A post of at most this many bytes shares its flag's line.
const INLINE: usize = LINE - 24;
/// Stands for the flag's line among the lines of a post.
const FLAG: Range<usize> = SLOT..SLOT + 1;

/// Some lines of a post, and when they reached a reader.
struct Pull {
    rank: usize,
    lines: Range<usize>,
    time: f64,
}

/// From whom `rank` gets `lines`, and from when: from a rank that shares its cache, once that has them.
fn source(
    machine: &Machine,
    pulls: &[Pull],
    rank: usize,
    writer: usize,
    lines: &Range<usize>,
) -> (usize, f64) {
    let brought = pulls.iter().find(|pull| {
        pull.lines.start <= lines.start
            && lines.end <= pull.lines.end
            && machine.distance(rank, pull.rank) == Distance::Cache
    });
    brought.map_or((writer, 0.0), |pull| (pull.rank, pull.time))
}

#[derive(Default)]
struct Cell {
    step: Step,
    claims: usize,
    buffer: Buffer,
    /// What it says once it is published.
    signature: Option<Signature>,
    /// The readers' ranks, ascending.
    readers: Vec<u32>,
    /// The reader that has written over it.
    answerer: Option<usize>,
    depth: usize,
    time: f64,
    /// When the writer's cache can serve the flag's line to one more.
    served: f64,
    pulls: Vec<Pull>,
}

/// One rank's part of its node's board.
pub(super) struct Member {
    /// Empty until the first claim.
    cells: Vec<Cell>,
    /// The steps of the current call.
    reserved: Range<Step>,
    /// A digest of the counts that it has reserved.
    counts: u64,
    /// The earliest step at which it may still publish.
    unposted: Step,
    released: Step,
    /// The ranks that wait for it to release a step.
    claimants: Vec<(usize, Step)>,
}

impl Default for Member {
    fn default() -> Self {
        let (cells, claimants) = (Vec::new(), Vec::new());
        Self { cells, reserved: FIRST..FIRST, counts: 0, unposted: FIRST, released: FIRST, claimants }
    }
}

impl Member {
    /// The number of `step` within the current call.
    pub fn number(&self, step: Step) -> i64 {
        step.0.wrapping_sub(self.reserved.start.0) as i64
    }

    fn has_reserved(&self, step: Step) -> Checked {
        if step.precedes(self.reserved.start) || !step.precedes(self.reserved.end) {
            return Err(format!("uses step {}, which its call has not reserved", self.number(step)));
        }
        Ok(())
    }

    fn cell(&self, step: Step) -> Option<&Cell> {
        self.cells.get(index_of(step))
    }
}

fn index_of(step: Step) -> usize {
    step.0 as usize % WINDOW
}

impl World<'_> {
    fn rank_of(&self, rank: usize, member: usize) -> Checked<usize> {
        let neighbours = self.machine.neighbours(rank);
        let found = neighbours.get(member).map(|&rank| rank as usize);
        found.ok_or_else(|| format!("names member {member} of {}", neighbours.len()))
    }

    /// A reader that has yet to release the post in the cell of `step`, and that post's step.
    fn holder(&self, rank: usize, step: Step) -> Option<(usize, Step)> {
        let cell = self.ranks[rank].member.cell(step)?;
        let mut readers = cell.readers.iter().map(|&reader| (reader as usize, cell.step));
        readers.find(|&(reader, step)| !step.precedes(self.ranks[reader].member.released))
    }

    pub fn cell_is_free(&mut self, rank: usize, step: Step) -> Checked<bool> {
        let member = &self.ranks[rank].member;
        member.has_reserved(step)?;
        if step.precedes(member.unposted) {
            return Err(format!("claims step {}, which is not after its last post", member.number(step)));
        }
        let Some((holder, held)) = self.holder(rank, step) else { return Ok(true) };
        let claimants = &mut self.ranks[holder].member.claimants;
        if !claimants.contains(&(rank, held)) {
            claimants.push((rank, held));
        }
        Ok(false)
    }

    pub fn describe_claim(&self, rank: usize, step: Step) -> String {
        let (member, (holder, held)) =
            (&self.ranks[rank].member, self.holder(rank, step).unwrap_or_default());
        let (held, step) = (member.number(held), member.number(step));
        format!("for rank {holder} to release step {held}, to claim step {step}")
    }

    pub fn is_posted(&mut self, rank: usize, member: usize, step: Step) -> Checked<bool> {
        let (writer, own) = (self.rank_of(rank, member)?, &self.ranks[rank].member);
        let number = own.number(step);
        own.has_reserved(step)?;
        if step.precedes(own.released) {
            return Err(format!("reads step {number} of rank {writer} after releasing it"));
        }
        let theirs = &self.ranks[writer].member;
        match theirs.cell(step).filter(|cell| cell.step == step && cell.signature.is_some()) {
            Some(cell) if cell.readers.binary_search(&(rank as u32)).is_ok() => self.advance(rank, cell.time),
            None if !step.precedes(theirs.unposted) => return Ok(false),
            _ => return Err(format!("reads step {number} of rank {writer}, which is not addressed to it")),
        }
        Ok(true)
    }

    pub fn readable_cell(&self, rank: usize, member: usize, index: usize, claim: usize) -> Checked<&Buffer> {
        let writer = self.rank_of(rank, member)?;
        let cell = self.ranks[writer].member.cells.get(index).filter(|cell| cell.claims == claim);
        let is_unanswered = |cell: &Cell| {
            cell.answerer.is_some_and(|other| !cell.step.precedes(self.ranks[other].member.released))
        };
        match cell {
            Some(cell) if writer == rank && is_unanswered(cell) => {
                Err("reads a post of its own while its reader is writing over it".into())
            }
            Some(cell) if writer == rank || !cell.step.precedes(self.ranks[rank].member.released) => {
                Ok(&cell.buffer)
            }
            _ if writer == rank => Err("uses a post of its own after claiming its cell again".into()),
            _ => Err(format!("uses a post of rank {writer} after releasing it")),
        }
    }

    pub fn writable_cell(
        &mut self,
        rank: usize,
        member: usize,
        index: usize,
        claim: usize,
    ) -> Checked<&mut Buffer> {
        let (writer, released) = (self.rank_of(rank, member)?, self.ranks[rank].member.released);
        match self.ranks[writer].member.cells.get_mut(index).filter(|cell| cell.claims == claim) {
            Some(cell) if writer == rank && cell.signature.is_none() => Ok(&mut cell.buffer),
            Some(cell) if cell.readers == [rank as u32] && !cell.step.precedes(released) => {
                cell.answerer = Some(rank);
                cell.pulls.clear();
                Ok(&mut cell.buffer)
            }
            _ => Err("writes to a post that is published, and not for it alone".into()),
        }
    }

    /// The time at which `rank`, starting now, has `part` of a post that it may read.
    pub fn pull_post(&mut self, rank: usize, member: usize, index: usize, part: Range<usize>) -> f64 {
        let (machine, owner) = (self.machine, self.machine.neighbours(rank)[member] as usize);
        let cell = &mut self.ranks[owner].member.cells[index];
        let writer = cell.answerer.unwrap_or(owner);
        if writer == rank || cell.buffer.len() <= INLINE {
            return 0.0;
        }
        let mut lines = part.start / LINE..part.end.div_ceil(LINE);
        // A reader that goes on where it stopped has some of the lines, and the rest are prefetched.
        let earlier = cell.pulls.iter().rposition(|pull| {
            pull.rank == rank && (pull.lines.start..=pull.lines.end).contains(&lines.start)
        });
        if let Some(earlier) = earlier {
            lines.start = cell.pulls[earlier].lines.end;
            if lines.is_empty() {
                return 0.0;
            }
        }
        let (holder, there) = source(machine, &cell.pulls, rank, writer, &lines);
        let level = machine.costs.at(machine.distance(rank, holder));
        let overhead = if earlier.is_some() { 0.0 } else { level.overhead };
        let time = there.max(self.pull(rank, holder, lines.len() * LINE) + overhead);
        let pulls = &mut self.ranks[owner].member.cells[index].pulls;
        match earlier {
            Some(earlier) => (pulls[earlier].lines.end, pulls[earlier].time) = (lines.end, time),
            None => pulls.push(Pull { rank, lines, time }),
        }
        time
    }

    fn release(&mut self, rank: usize, step: Step) -> Checked {
        let (now, member) = (self.ranks[rank].clock, &mut self.ranks[rank].member);
        if step.precedes(member.released) || member.reserved.end.precedes(step) {
            let (step, from, to) = (member.number(step), member.released, member.reserved.end);
            let allowed = member.number(from)..=member.number(to);
            return Err(format!("releases up to step {step}, outside {allowed:?}"));
        }
        member.released = step;
        let freed: Vec<_> = member.claimants.extract_if(.., |(_, held)| held.precedes(step)).collect();
        for (claimant, _) in freed {
            self.advance(
                claimant,
                now + self.machine.costs.at(self.machine.distance(rank, claimant)).latency,
            );
            self.wake(claimant);
        }
        Ok(())
    }

    /// Releases all steps of the call, and gives a digest of how they were reserved.
    pub fn end_steps(&mut self, rank: usize) -> Checked<u64> {
        self.release(rank, self.ranks[rank].member.reserved.end)?;
        let member = &mut self.ranks[rank].member;
        member.reserved.start = member.reserved.end;
        Ok(member.counts)
    }
}

impl Board for Simulated<'_> {
    fn member(&self) -> usize {
        self.machine.placement().member_of(self.rank)
    }

    fn members(&self) -> usize {
        self.machine.neighbours(self.rank).len()
    }

    fn tree(&self) -> &Tree {
        self.machine.tree(self.machine.placement().node_of(self.rank))
    }

    fn reserve(&self, count: usize) -> Step {
        self.act(|world, rank| {
            let member = &mut world.ranks[rank].member;
            let first = member.reserved.end;
            member.reserved.end = first + count;
            member.counts = mix(member.counts ^ count as u64);
            Ok(first)
        })
    }

    async fn claim(&self, step: Step, len: usize) -> Result<Span> {
        self.wait(Wait::Cell(step)).await;
        Ok(self.act(|world, rank| {
            if len > SLOT {
                return Err(format!("claims {len} bytes, more than a slot"));
            }
            let (cells, index) = (&mut world.ranks[rank].member.cells, index_of(step));
            cells.resize_with(WINDOW, Cell::default);
            let cell = &mut cells[index];
            (cell.step, cell.signature, cell.claims) = (step, None, (cell.claims + 1) % Place::CLAIMS);
            cell.answerer = None;
            cell.readers.clear();
            cell.pulls.clear();
            cell.buffer.reset(len, Content::Unwritten);
            Ok(Place::Cell { member: self.member(), index, claim: cell.claims }.span(len))
        }))
    }

    fn publish(&self, step: Step, tally: usize, readers: impl Iterator<Item = usize>) {
        let members: Vec<usize> = readers.filter(|&member| member != self.member()).collect();
        self.act(|world, rank| {
            let mut readers = Vec::with_capacity(members.len());
            for member in members {
                let reader = world.rank_of(rank, member)?;
                readers.push(reader as u32);
                let awaited = |wait: &Wait| matches!(*wait, Wait::Post(writer, _) if writer == self.member());
                if world.ranks[reader].waits.iter().any(awaited) {
                    world.wake(reader);
                }
            }
            readers.sort_unstable();

            let process = &mut world.ranks[rank];
            let (number, rising) = (process.member.number(step), !step.precedes(process.member.unposted));
            let cell = process.member.cells.get_mut(index_of(step));
            let Some(cell) = cell.filter(|cell| rising && cell.claims > 0 && cell.step == step) else {
                return Err(format!("publishes step {number} without a claim, or not after its last post"));
            };
            process.clock += world.machine.costs.cache.overhead;
            (cell.signature, cell.readers) = (Some(process.signature.for_pair(tally)), readers);
            (cell.depth, cell.time, cell.served) = (process.depth + 1, process.clock, process.clock);
            process.member.unposted = step + 1;
            Ok(())
        })
    }

    async fn read(&self, member: usize, step: Step, len: usize, tally: usize) -> Result<Span> {
        self.wait(Wait::Post(member, step)).await;
        let read = self.act(|world, rank| {
            let (peer, index) = (world.rank_of(rank, member)?, index_of(step));
            let (ours, now) = (world.ranks[rank].signature.for_pair(tally), world.ranks[rank].clock);
            let cell = &mut world.ranks[peer].member.cells[index];
            if let Some(theirs) = cell.signature.filter(|&theirs| theirs != ours) {
                return Ok(Some(Err(Error::Mismatch { peer, ours, theirs })));
            }
            if len > cell.buffer.len() {
                return Err(format!("reads {len} bytes of rank {peer}'s post of {}", cell.buffer.len()));
            }

            // The flag's line goes to one cache after another, and within each to one reader after another.
            let (holder, there) = source(self.machine, &cell.pulls, rank, peer, &FLAG);
            let distance = self.machine.distance(rank, holder);
            let level = self.machine.costs.at(distance);
            let time = (cell.served + level.latency).max(now + level.overhead).max(there);
            cell.served += level.overhead / 4.0;
            if distance > Distance::Cache {
                cell.pulls.push(Pull { rank, lines: FLAG, time });
            }
            let (depth, claim) = (cell.depth, cell.claims);
            world.advance(rank, time);
            world.ranks[rank].depth = world.ranks[rank].depth.max(depth);
            world.outcome.lines += 1;
            Ok(Some(Ok(Place::Cell { member, index, claim }.span(len))))
        });
        read.unwrap_or(Ok(Span::EMPTY))
    }

    fn release(&self, step: Step) {
        self.act(|world, rank| world.release(rank, step))
    }

    fn fetch(&self, to: Span, member: usize, address: usize) -> bool {
        self.act(|world, rank| {
            let (owner, machine) = (world.rank_of(rank, member)?, self.machine);
            if !machine.single_copy {
                return Err("fetches on a team without cross-memory attach".into());
            }
            let runs = world.read(owner, Span::new(address, to.len()))?;
            if machine.refuses == Some(rank) {
                // A refusal may come half-way.
                world.write(rank, to, &[Run::new(0..to.len(), Content::Unwritten, 0)])?;
                return Ok(false);
            }
            world.write(rank, to, &runs)?;
            let copied = world.pull(rank, owner, to.len());
            world.advance(rank, copied + machine.costs.attach + to.len() as f64 / machine.costs.pin);
            Ok(true)
        })
    }
}
