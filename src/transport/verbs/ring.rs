//! Small frames that a frequent peer writes straight into this process's memory, with no receive to post and
//! no completion to poll.
//!
//! Adaptive routing and relaxed ordering place a write's bytes in any order, so no one byte says that a cell is
//! whole. A cell carries a 64-bit digest of all its other bytes, and is taken when they agree.
//!
//! ```text
//! digest (8) | serial (4) | length (2) | cells freed in the other direction (2) | frame
//! ```

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use twox_hash::XxHash3_64;

use super::pair::INLINE;
use super::rail::{Access, Pages, Rail, Region};
use crate::transport::frame::Window;

pub const CELL: usize = INLINE;
pub const CELLS: u32 = 32;
/// Where a cell's frame starts.
pub const HEAD: usize = size_of::<Head>();

/// The serial before the first. It is just short of wrapping, so that every job tests the wrap.
const NO_SERIAL: u32 = u32::MAX - 2 * CELLS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    digest: u64,
    /// Counts on from [`NO_SERIAL`].
    serial: u32,
    len: u16,
    freed: u16,
}

fn digest(cell: &[u8]) -> u64 {
    XxHash3_64::oneshot(&cell[size_of::<u64>()..])
}

fn offset(serial: u32) -> usize {
    (serial % CELLS) as usize * CELL
}

/// The writer's end.
pub struct Outbox {
    pub window: Window,
    written: u32,
    /// The cells that are known to be free.
    pub free: u32,
}

impl Outbox {
    pub fn new(window: Window) -> Self {
        Self { window, written: NO_SERIAL, free: CELLS }
    }

    /// Completes `cell`, whose frame is in place, and gives the address to write it to.
    pub fn seal(&mut self, cell: &mut [u8], freed: u16) -> u64 {
        (self.written, self.free) = (self.written.wrapping_add(1), self.free - 1);
        let head = Head { digest: 0, serial: self.written, len: (cell.len() - HEAD) as u16, freed };
        cell[..HEAD].copy_from_slice(bytemuck::bytes_of(&head));
        let digest = digest(cell);
        cell[..size_of::<u64>()].copy_from_slice(&digest.to_ne_bytes());
        self.window.address.wrapping_add(offset(self.written) as u64)
    }
}

/// The reader's end.
pub struct Inbox {
    region: Region,
    pages: Pages,
    taken: u32,
    /// The cells that were taken and that the writer has not been told of.
    pub freed: u16,
}

/// A whole cell.
pub struct Cell([u64; CELL / 8]);

impl Cell {
    fn head(&self) -> Head {
        bytemuck::cast([self.0[0], self.0[1]])
    }

    pub fn frame(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.0)[HEAD..][..self.head().len.into()]
    }

    pub fn freed(&self) -> u16 {
        self.head().freed
    }

    /// A copy of `words`, if they are all of the cell `serial`.
    fn read(words: &[AtomicU64], serial: u32) -> Option<Self> {
        let head: Head = bytemuck::cast([0, words[1].load(Relaxed)]);
        let end = HEAD + usize::from(head.len);
        if head.serial != serial || end > CELL {
            return None;
        }
        let mut cell = Self([0; CELL / 8]);
        cell.0.iter_mut().zip(words).take(end.div_ceil(8)).for_each(|(to, from)| *to = from.load(Relaxed));
        let copied = cell.head();
        (copied.len == head.len && copied.digest == digest(&bytemuck::bytes_of(&cell.0)[..end]))
            .then_some(cell)
    }
}

impl Inbox {
    /// It must be dropped before `rail`.
    pub fn new(rail: &Rail) -> io::Result<Self> {
        let pages = Pages::new(CELLS as usize * CELL)?;
        // SAFETY: the pages are dropped after the region.
        let region = unsafe { rail.domain.register(pages.span(), Access::RemoteWrite) }?;
        Ok(Self { region, pages, taken: NO_SERIAL, freed: 0 })
    }

    pub fn window(&self) -> Window {
        Window { address: self.pages.span().address() as u64, keys: [self.region.keys().1, 0, 0, 0] }
    }

    #[inline]
    pub fn take(&mut self) -> Option<Cell> {
        let serial = self.taken.wrapping_add(1);
        let start = (self.pages.span().address() + offset(serial)) as *const AtomicU64;
        // SAFETY: the cell lies within the pages, aligned. The adapter may write it at any time, hence the atomics.
        let cell = Cell::read(unsafe { std::slice::from_raw_parts(start, CELL / 8) }, serial)?;
        (self.taken, self.freed) = (serial, self.freed.wrapping_add(1));
        Some(cell)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_that_claims_more_than_a_cell_holds_is_never_taken() {
        for len in [CELL - HEAD + 1, u16::MAX.into()] {
            let mut cell = vec![1; HEAD + len];
            Outbox::new(Window::zeroed()).seal(&mut cell, 0);
            let words = bytemuck::pod_read_unaligned::<[u64; CELL / 8]>(&cell[..CELL]).map(AtomicU64::new);
            assert!(Cell::read(&words, NO_SERIAL + 1).is_none());
        }
    }

    #[test]
    fn a_cell_is_taken_only_when_whole_in_whatever_order_its_bytes_land() {
        let (mut random, mut outbox) = (fastrand::Rng::with_seed(5), Outbox::new(Window::zeroed()));
        let mut memory = [0u8; CELL];
        for serial in (1..=3 * CELLS).map(|count| NO_SERIAL.wrapping_add(count)) {
            let mut cell = vec![0; random.usize(HEAD..=CELL)];
            random.fill(&mut cell);
            outbox.seal(&mut cell, 3);
            let mut order: Vec<usize> = (0..cell.len()).collect();
            random.shuffle(&mut order);
            for place in order {
                memory[place] = cell[place];
                let words = bytemuck::cast::<_, [u64; CELL / 8]>(memory).map(AtomicU64::new);
                let taken = Cell::read(&words, serial).map(|taken| (taken.frame().to_vec(), taken.freed()));
                assert_eq!(taken, memory.starts_with(&cell).then(|| (cell[HEAD..].to_vec(), 3)));
            }
        }
    }
}
