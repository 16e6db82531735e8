//! Finding a communicator's table of collectives, whose offset differs even between patch releases.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use tiercoll_mpi::Handle;

use crate::internals::internals;
use crate::object::Class;
use crate::slots::SLOTS;

/// A collective's function, and the module that is passed to it. Both are 0 if no module has it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Entry {
    pub function: usize,
    pub module: usize,
}

/// The start of `mca_coll_base_comm_coll_t`.
pub type Table = [Entry; SLOTS];

/// The table of a communicator, or `None` if no one word of it leads to a table that other modules have filled.
///
/// # Safety
/// The communicator is alive, and its table has been made.
pub unsafe fn of(communicator: Handle) -> Option<*mut Table> {
    static WORD: OnceLock<usize> = OnceLock::new();
    let words = communicator as *const usize;
    if WORD.get().is_none() {
        let prober = Prober(File::open("/proc/self/mem").ok()?);
        let leads_to_table =
            |&index: &usize| prober.word(communicator + 8 * index).is_some_and(|word| prober.is_table(word));
        let candidates: Vec<usize> = (0..internals().communicator_bytes / 8).filter(leads_to_table).collect();
        let [word] = candidates[..] else { return None };
        WORD.get_or_init(|| word);
    }
    // SAFETY: the index is within the communicator.
    Some(unsafe { *words.add(*WORD.get()?) } as *mut Table)
}

/// Reads this process's memory as a file, so that a bad address gives an error instead of a fault, and no alarm
/// under valgrind.
struct Prober(File);

impl Prober {
    fn word(&self, address: usize) -> Option<usize> {
        let mut bytes = [0; 8];
        let is_read = address.is_multiple_of(8) && self.0.read_exact_at(&mut bytes, address as u64).is_ok();
        is_read.then(|| usize::from_ne_bytes(bytes))
    }

    /// Whether `address` starts with modules for the eight collectives that every communicator has.
    fn is_table(&self, address: usize) -> bool {
        let is_module = |object: usize| {
            let parent = |&class: &usize| self.word(class.wrapping_add(offset_of!(Class, parent)));
            let mut ancestry = std::iter::successors(self.word(object), parent).take(8);
            ancestry.any(|class| class == internals().base_module as usize)
        };
        let module =
            |slot: usize| address.wrapping_add(slot * size_of::<Entry>() + offset_of!(Entry, module));
        (0..8).all(|slot| self.word(module(slot)).is_some_and(is_module))
    }
}
