//! Our module on one communicator, and the modules beneath it, which get the calls that we pass on.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null;
use std::sync::Once;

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
}

/// Our part of a module.
pub struct Module {
    pub communicator: Communicator,
    table: Cell<*mut Table>,
    /// What the table held before us. Each entry has brought its reference to its module along.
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
///
/// It writes the table itself. The host would copy the functions from the module, counting references for each.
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
        let mut taken = 0;
        for ((entry, beneath), &function) in (*table).iter_mut().zip(&ours.beneath).zip(&slots::ENTRIES) {
            if entry.function != 0 {
                beneath.set(std::mem::replace(entry, Entry { function: function as usize, module }));
                taken += 1;
            }
        }
        object::adjust(module, taken);
        info::follow(communicator);
    }
    0
}

/// The `coll_module_disable` of a live module.
unsafe fn disable_of(module: usize) -> *mut Option<unsafe extern "C" fn(usize, Handle) -> c_int> {
    (module + internals().disable_offset) as _
}

/// Gives the slots back as the host closes the first, so that it closes the modules beneath. `coll/han` leaks otherwise.
unsafe extern "C" fn disable(module: usize, communicator: Handle) -> c_int {
    // SAFETY: the host passes our module and its communicator, and keeps a reference to each module until it has
    // closed all slots. It reads a slot's module again after this call.
    unsafe {
        disable_of(module).write(None);
        let (ours, mut given) = (Module::of(module), 0);
        for (slot, (entry, beneath)) in (*ours.table.get()).iter_mut().zip(&ours.beneath).enumerate() {
            let (is_ours, theirs) = (entry.module == module, beneath.get().module);
            if is_ours {
                (*entry, given) = (beneath.take(), given + 1);
            }
            // The host may be past slot 0's disabling, and will not see a slot that a module above us has.
            if (slot == 0 || !is_ours)
                && theirs != 0
                && let Some(disable) = *disable_of(theirs)
            {
                disable(theirs, communicator);
            }
        }
        object::adjust(module, -given);
    }
    0
}

unsafe extern "C" fn destruct(module: usize) {
    // SAFETY: the host calls this once, on our module, which owns these references.
    unsafe {
        for entry in Module::of(module).beneath.iter().map(Cell::get).filter(|entry| entry.module != 0) {
            object::release(entry.module);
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
