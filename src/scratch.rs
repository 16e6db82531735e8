//! Private memory that lasts for one call.

use std::mem::MaybeUninit;
use std::sync::Mutex;

use tiercoll_algorithms::{Error, Result, Span};

/// The most that a team keeps between calls, so that small calls neither allocate nor lock.
const TEAM_KEEPS: usize = 12 << 10;
/// The most that the process keeps, so that large calls do not fault their pages in again.
const PROCESS_KEEPS: usize = 128 << 20;
const SMALLEST: usize = 4 << 10;
const LINE: usize = 64;

type Block = Vec<MaybeUninit<u8>>;

/// Blocks that no call is using.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Block>>);

impl Spares {
    fn take(&self, len: usize) -> Result<Block> {
        let mut spares = self.0.lock().unwrap();
        let fitting =
            spares.iter().enumerate().filter(|(_, block)| (len..=4 * len).contains(&block.capacity()));
        if let Some((index, _)) = fitting.min_by_key(|(_, block)| block.capacity()) {
            return Ok(spares.remove(index));
        }
        drop(spares);
        let mut block = Block::new();
        block
            .try_reserve_exact(len)
            .map_err(|_| Error::Failed(format!("no memory for {len} bytes of scratch")))?;
        Ok(block)
    }

    fn give(&self, blocks: impl Iterator<Item = Block>) {
        let mut spares = self.0.lock().unwrap();
        spares.extend(blocks);
        let mut kept: usize = spares.iter().map(Block::capacity).sum();
        while kept > PROCESS_KEEPS {
            kept -= spares.remove(0).capacity();
        }
    }
}

/// One team's scratch memory.
#[derive(Default)]
pub struct Arena {
    blocks: Vec<Block>,
    /// The block that is being filled, and how much of it is taken.
    current: usize,
    taken: usize,
}

impl Arena {
    /// `len` bytes that start on a cache line and stay valid until [`reset`](Self::reset).
    pub fn take(&mut self, len: usize, spares: &Spares) -> Result<Span> {
        loop {
            if self.current == self.blocks.len() {
                self.blocks.push(spares.take(len.saturating_add(LINE).max(SMALLEST))?);
            }
            let block = &mut self.blocks[self.current];
            let base = block.as_mut_ptr() as usize;
            let start = (base + self.taken).next_multiple_of(LINE) - base;
            if start.saturating_add(len) <= block.capacity() {
                self.taken = start + len;
                return Ok(Span::new(base + start, len));
            }
            (self.current, self.taken) = (self.current + 1, 0);
        }
    }

    /// Ends a call: every span that was taken is void.
    #[inline]
    pub fn reset(&mut self, spares: &Spares) {
        if self.taken > 0 {
            self.empty(spares);
        }
    }

    #[inline(never)]
    fn empty(&mut self, spares: &Spares) {
        (self.current, self.taken) = (0, 0);
        if self.blocks.iter().map(Block::capacity).sum::<usize>() > TEAM_KEEPS {
            spares.give(self.blocks.drain(..));
        }
    }
}
