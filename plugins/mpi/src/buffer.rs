//! Memory for packed copies, which is used again so that a call neither allocates nor faults pages in.

use std::cell::RefCell;
use std::mem::MaybeUninit;

use tiercoll::{Error, Span};

use crate::Result;

/// The fewest bytes in a block.
const LEAST: usize = 4 << 10;
/// How many blocks a thread keeps, and how many bytes in all, beyond which it keeps only small ones.
const KEPT: usize = 8;
const KEPT_BYTES: usize = 8 << 20;
const SMALL: usize = 64 << 10;

/// Memory with unspecified contents, aligned for any predefined type.
type Block = Box<[MaybeUninit<u128>]>;
/// Such memory for copies so small that even taking a spare block would show.
type Pocket = MaybeUninit<[u128; 64]>;

thread_local! {
    static SPARE: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
}

/// A block that is in use.
struct Buffer(Span, Block);

impl Buffer {
    fn new(len: usize) -> Result<Self> {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let mut block =
            spare.filter(|block| size_of_val(&**block) >= len).map_or_else(|| allocate(len), Ok)?;
        Ok(Self(Span::new(block.as_mut_ptr() as usize, len), block))
    }
}

#[cold]
fn allocate(len: usize) -> Result<Block> {
    let (mut block, words) = (Vec::new(), len.max(LEAST).div_ceil(size_of::<u128>()));
    block.try_reserve_exact(words).map_err(|_| Error::Failed(format!("no memory to pack {len} bytes")))?;
    // SAFETY: the room is reserved, and its contents need no value.
    unsafe { block.set_len(words) };
    Ok(block.into_boxed_slice())
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| {
            let (mut spare, bytes) = (spare.borrow_mut(), size_of_val(&*self.1));
            let kept = |spare: &[Block]| spare.iter().map(|block| size_of_val(&**block)).sum::<usize>();
            if spare.len() < KEPT && (bytes <= SMALL || kept(&spare) + bytes <= KEPT_BYTES) {
                spare.push(std::mem::take(&mut self.1));
            }
        });
    }
}

/// Runs `work` on the address of `len` bytes.
#[inline(always)]
pub(crate) fn with_room(len: usize, work: impl FnOnce(usize) -> Result) -> Result {
    let mut pocket = Pocket::uninit();
    let buffer = if len > size_of::<Pocket>() { Some(Buffer::new(len)?) } else { None };
    work(buffer.as_ref().map_or(pocket.as_mut_ptr() as usize, |buffer| buffer.0.address()))
}

/// The memory for all of one call's copies.
#[derive(Default)]
pub(crate) struct Copies {
    /// It is made at its first use, and is boxed because its owner may move.
    pocket: Option<Box<Pocket>>,
    used: usize,
    buffers: Vec<Buffer>,
    /// A lack of memory fails the call only as it is about to run, when there is a team to tell.
    pub failure: Option<Error>,
}

impl Copies {
    /// Room for `len` bytes until [`clear`](Self::clear), or a span at address 0 after a failure.
    #[inline]
    pub fn take(&mut self, len: usize) -> Span {
        if len > size_of::<Pocket>() - self.used {
            return self.take_buffer(len);
        }
        let address = self.pocket.get_or_insert_with(Box::new_uninit).as_mut_ptr() as usize + self.used;
        self.used += len.next_multiple_of(align_of::<Pocket>());
        Span::new(address, len)
    }

    #[inline(never)]
    fn take_buffer(&mut self, len: usize) -> Span {
        match Buffer::new(len) {
            Ok(buffer) => self.buffers.push_mut(buffer).0,
            Err(error) => {
                self.failure = Some(error);
                Span::new(0, len)
            }
        }
    }

    /// Gives the buffers back, the last first, so that a like call gets the same ones.
    #[inline]
    pub fn clear(&mut self) {
        while self.buffers.pop().is_some() {}
        (self.used, self.failure) = (0, None);
    }
}
