//! Our module on one communicator, and the modules beneath it, which get the calls that we pass on.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null;
use std::sync::Once;

use smallvec::SmallVec;
use tiercoll_mpi::{Communicator, Handle, host};

use crate::internals::internals;
use crate::object::{self, Class, Header};
use crate::slots::{self, BLOCKING, SLOTS};
use crate::table::{self, Entry, Table};
use crate::{ERROR, info};

/// Where our part of a module starts: past the host's, which takes 584 to 600 bytes.
const PRIVATE: usize = 640;

/// The start of `mca_coll_base_module_t`.
#[repr(C)]
struct Base {
    header: Header,
    enable: unsafe extern "C" fn(usize, Handle) -> c_int,
    slots: [usize; SLOTS],
}

/// Our part of a module.
pub struct Module {
    pub communicator: Communicator,
    table: Cell<*mut Table>,
    /// What the table held before us. We own a reference to each of these modules.
    beneath: [Cell<Entry>; SLOTS],
}

/// The record of our class.
pub fn class(parent: *const Class, parent_bytes: usize) -> Class {
    assert!(parent_bytes <= PRIVATE);
    Class {
        name: c"mca_coll_tiercoll_module_t".as_ptr(),
        parent,
        construct: None,
        destruct: Some(destruct),
        epoch: 0,
        depth: 0,
        constructors: null(),
        destructors: null(),
        size: PRIVATE + size_of::<Module>(),
    }
}

/// A module for `communicator`, or 0.
pub fn create(communicator: Handle) -> usize {
    let class = internals().module;
    // SAFETY: the memory has the class's size, which covers both parts.
    unsafe {
        let memory = libc::malloc((*class).size) as usize;
        if memory != 0 {
            object::construct(memory, class);
            (&raw mut (*(memory as *mut Base)).enable).write(enable);
            disable_of(memory).write(Some(disable));
            ((memory + PRIVATE) as *mut Module).write(Module {
                communicator: Communicator::new(communicator),
                table: Cell::default(),
                beneath: std::array::from_fn(|_| Cell::default()),
            });
        }
        memory
    }
}

/// Takes each slot that a module of lower priority has filled. Those are enabled first.
unsafe extern "C" fn enable(module: usize, communicator: Handle) -> c_int {
    // SAFETY: the host passes our module and its communicator, whose table holds live modules.
    unsafe {
        let Some(table) = table::of(communicator).filter(|&table| (*table)[0].module != 0) else {
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                tiercoll_mpi::say("not in use: it found no other coll component to fall back on")
            });
            return ERROR;
        };
        let ours = Module::of(module);
        ours.table.set(table);
        ours.beneath.as_ptr().cast::<Table>().cast_mut().copy_from_nonoverlapping(table, 1);
        for (slot, &function) in slots::ENTRIES.iter().enumerate() {
            (*(module as *mut Base)).slots[slot] =
                if (*table)[slot].function == 0 { 0 } else { function as usize };
        }
        ours.references().into_iter().for_each(|(module, count)| object::adjust(module, count));
        info::follow(module, communicator);
    }
    0
}

/// The `coll_module_disable` of a live module.
unsafe fn disable_of(module: usize) -> *mut Option<unsafe extern "C" fn(usize, Handle) -> c_int> {
    (module + internals().disable_offset) as _
}

/// The host tells only the modules in its table that their communicator ends. `coll/han` leaks unless it is told too.
unsafe extern "C" fn disable(module: usize, communicator: Handle) -> c_int {
    // SAFETY: the host passes our module and its communicator, and makes no further call through it.
    unsafe {
        // It would call again for each slot.
        disable_of(module).write(None);
        Module::of(module).let_go(|beneath| {
            if let Some(disable) = *disable_of(beneath) {
                disable(beneath, communicator);
            }
        });
    }
    0
}

unsafe extern "C" fn destruct(module: usize) {
    // SAFETY: the host calls this once, on our module.
    unsafe {
        if (*disable_of(module)).is_some() {
            Module::of(module).let_go(drop);
        }
        ((module + PRIVATE) as *mut Module).drop_in_place();
    }
}

impl Module {
    /// Our part of one of our modules, which must outlive the reference.
    #[inline(always)]
    pub unsafe fn of<'a>(module: usize) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*((module + PRIVATE) as *const Self) }
    }

    /// The modules beneath us, each once, and how many slots they have: atomic counting is slow.
    fn references(&self) -> SmallVec<[(usize, i32); 8]> {
        let mut counts: SmallVec<[(usize, i32); 8]> = SmallVec::new();
        for run in self.beneath.chunk_by(|one, next| one.get().module == next.get().module) {
            let (module, slots) = (run[0].get().module, run.len() as i32);
            match counts.iter_mut().find(|(known, _)| *known == module) {
                Some((_, count)) => *count += slots,
                None if module != 0 => counts.push((module, slots)),
                None => {}
            }
        }
        counts
    }

    /// Shows each module beneath to `first`, and drops our references to it. Only once, after the last call.
    unsafe fn let_go(&self, first: impl Fn(usize)) {
        for (beneath, count) in self.references() {
            first(beneath);
            // SAFETY: we own that many references.
            unsafe {
                object::adjust(beneath, 1 - count);
                object::release(beneath);
            }
        }
    }

    /// Passes a call on to the module beneath us in `slot`.
    ///
    /// During a blocking call, the blocking slots are given back to the modules beneath. `coll/han` needs that: it
    /// steps aside by replacing itself in the table and calling through it, which would otherwise loop through us.
    ///
    /// # Safety
    /// The module is enabled, and the caller is making a collective call on its communicator.
    #[inline]
    pub unsafe fn pass_on(&self, slot: usize, call: impl FnOnce(Entry) -> c_int) -> c_int {
        let beneath = self.beneath[slot].get();
        if slot >= BLOCKING {
            return call(beneath);
        }
        let (table, module) = (self.table.get(), std::ptr::from_ref(self) as usize - PRIVATE);
        // SAFETY: MPI allows one blocking collective at a time on a communicator, and only those use these slots.
        let lent: [bool; BLOCKING] = std::array::from_fn(|slot| unsafe { (*table)[slot].module } == module);
        let swap = || {
            for slot in (0..BLOCKING).filter(|&slot| lent[slot]) {
                // SAFETY: as above. Each entry takes its reference along.
                unsafe { (*table)[slot] = self.beneath[slot].replace((*table)[slot]) };
            }
        };
        swap();
        let code = call(beneath);
        swap();
        code
    }

    /// Open MPI's plain allgather, for set-up. The module beneath us might be `coll/han`, which would first split
    /// the communicator. The safety rules are those of [`pass_on`](Self::pass_on).
    pub unsafe fn allgather(&self, communicator: Handle, mine: &[u8], all: &mut [u8]) -> c_int {
        let allgather = internals().functions.ompi_coll_base_allgather_intra_recursivedoubling;
        let (len, byte, module) =
            (mine.len() as c_int, host().byte, std::ptr::from_ref(self) as usize - PRIVATE);
        // SAFETY: the caller's promises; `all` has room for every rank's bytes, and the module goes unused.
        unsafe { allgather(mine.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, communicator, module) }
    }
}
