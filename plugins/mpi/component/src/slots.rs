//! The module's functions: each collective, blocking, non-blocking and persistent.
//!
//! Only calls that come straight from an MPI binding, or from OpenSHMEM's, are ours. Open MPI makes collective calls
//! of its own, to create communicators for one, and from its progress engine: their order among the program's differs
//! from rank to rank, and some come when MPI may not be called. So each slot first looks at its return address.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tiercoll_mpi::Side::{Adjacent, Even, Typed, Varying};
use tiercoll_mpi::{Arguments, Collective, Handle, Library, Outcome};

use crate::module::Module;
use crate::table::Entry;
use crate::{openshmem, request};

/// The number of blocking slots. The non-blocking and then the persistent ones follow in the same order.
pub const BLOCKING: usize = Collective::ALL.len();
pub const SLOTS: usize = 3 * BLOCKING;

type Count = c_int;

/// The address and the length of the code of each slot's binding.
static BINDINGS: [[AtomicUsize; 2]; SLOTS] = [const { [const { AtomicUsize::new(0) }; 2] }; SLOTS];
/// Those of the code that makes OpenSHMEM's calls.
static OPENSHMEM: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Finds the code of the bindings.
pub fn locate_bindings(library: &Library) -> Result<(), String> {
    let blocking = NAMES.iter().map(|(name, _)| library.function(&format!("PMPI_{name}")));
    let nonblocking = NAMES.iter().map(|(_, name)| library.function(&format!("PMPI_{name}")));
    let persistent = NAMES.iter().map(|(name, _)| {
        // Open MPI 4.1 has these as an extension, unless it was built without.
        ["PMPI", "PMPIX"].iter().find_map(|prefix| library.function(&format!("{prefix}_{name}_init")))
    });
    for (binding, address) in BINDINGS.iter().zip(blocking.chain(nonblocking).chain(persistent)) {
        let Some(address) = address else { continue };
        let len = code_length(address).filter(|_| cfg!(any(target_arch = "x86_64", target_arch = "aarch64")));
        binding[0].store(address, Relaxed);
        binding[1].store(len.ok_or("the program's calls cannot be told from Open MPI's own")?, Relaxed);
    }
    let code = openshmem::code().unwrap_or_default();
    OPENSHMEM[0].store(code.start, Relaxed);
    OPENSHMEM[1].store(code.len(), Relaxed);
    Ok(())
}

/// What a slot returns after an error that has been printed. A binding gives it to the error handler.
#[cold]
fn failed(code: c_int) -> c_int {
    // OpenSHMEM would repeat the call with another module on this process alone, and wait for ever.
    if OPENSHMEM[1].load(Relaxed) != 0 {
        std::process::abort();
    }
    code
}

/// The size of the exported function at `address`.
fn code_length(address: usize) -> Option<usize> {
    const RTLD_DL_SYMENT: c_int = 1;
    let (mut info, mut symbol) = (MaybeUninit::uninit(), std::ptr::null_mut::<c_void>());
    // SAFETY: with this flag, the loader gives the address of a symbol table entry or leaves it null.
    unsafe {
        libc::dladdr1(address as _, info.as_mut_ptr(), &mut symbol, RTLD_DL_SYMENT);
        symbol.cast::<libc::Elf64_Sym>().as_ref().map(|symbol| symbol.st_size as usize).filter(|&len| len > 0)
    }
}

/// A function that jumps to `$ours` if its caller is the binding of `$slot` or OpenSHMEM, and else to `$theirs`.
macro_rules! by_caller {
    ($slot:expr, $ours:ident, $theirs:ident) => {{
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        unsafe extern "C" fn entry() {
            std::arch::naked_asm!(
                "mov r11, [rsp]",
                "sub r11, [rip + {bindings} + {offset}]",
                "cmp r11, [rip + {bindings} + {offset} + 8]",
                "jb {ours}",
                "mov r11, [rsp]",
                "sub r11, [rip + {openshmem}]",
                "cmp r11, [rip + {openshmem} + 8]",
                "jb {ours}",
                "jmp {theirs}",
                openshmem = sym OPENSHMEM,
                bindings = sym BINDINGS, offset = const 16 * $slot, ours = sym $ours, theirs = sym $theirs,
            )
        }
        #[cfg(target_arch = "aarch64")]
        #[unsafe(naked)]
        unsafe extern "C" fn entry() {
            std::arch::naked_asm!(
                "adrp x9, {bindings} + {offset}",
                "add x9, x9, :lo12:{bindings} + {offset}",
                "ldp x9, x10, [x9]",
                "sub x9, x30, x9",
                "cmp x9, x10",
                "b.hs 3f",
                "2: b {ours}",
                "3: adrp x9, {openshmem}",
                "add x9, x9, :lo12:{openshmem}",
                "ldp x9, x10, [x9]",
                "sub x9, x30, x9",
                "cmp x9, x10",
                "b.lo 2b",
                "b {theirs}",
                openshmem = sym OPENSHMEM,
                bindings = sym BINDINGS, offset = const 16 * $slot, ours = sym $ours, theirs = sym $theirs,
            )
        }
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        unsafe extern "C" fn entry() {
            unreachable!("the component declines on this architecture: {:?}", ($ours as usize, $theirs as usize))
        }
        entry as unsafe extern "C" fn()
    }};
}

/// One slot's function, whose parameters are followed by `$module`. `$serve` gives an [`Outcome`] with a code.
macro_rules! slot {
    ($slot:expr, ($($name:ident: $type:ty),*), $module:ident, $serve:expr) => {{
        #[inline(never)]
        unsafe extern "C" fn theirs($($name: $type,)* $module: usize) -> c_int {
            // SAFETY: the host calls our module with this slot's parameters, which the one beneath takes too.
            unsafe {
                Module::of($module).pass_on($slot, |Entry { function, module }| {
                    let function: unsafe extern "C" fn($($type,)* usize) -> c_int = std::mem::transmute(function);
                    function($($name,)* module)
                })
            }
        }
        unsafe extern "C" fn ours($($name: $type,)* $module: usize) -> c_int {
            // SAFETY: the binding passes our module, and the program's arguments.
            unsafe {
                match { let $module = Module::of($module); $serve } {
                    Outcome::Served(()) => 0,
                    Outcome::Host => theirs($($name,)* $module),
                    Outcome::Failed(code) => failed(code),
                }
            }
        }
        by_caller!($slot, ours, theirs)
    }};
}

macro_rules! slots {
    ($($variant:ident $blocking:literal $nonblocking:literal ($($name:ident: $type:ty),*) => ($($part:expr),*);)*) => {
        enum Slot { $($variant),* }

        const NAMES: [(&str, &str); BLOCKING] = [$(($blocking, $nonblocking)),*];

        /// Our function for each slot.
        pub static ENTRIES: [unsafe extern "C" fn(); SLOTS] = {
            [
                $(slot!(Slot::$variant as usize, ($($name: $type,)* comm: Handle), module, {
                    let arguments = Arguments::new(Collective::$variant, $($part),*);
                    module.communicator.run(&arguments, &|mine, all| module.allgather(comm, mine, all))
                }),)*
                $(slot!(BLOCKING + Slot::$variant as usize, ($($name: $type,)* comm: Handle, out: *mut usize), module, {
                    request::start(module, comm, &Arguments::new(Collective::$variant, $($part),*), out)
                }),)*
                $(slot!(
                    2 * BLOCKING + Slot::$variant as usize,
                    ($($name: $type,)* comm: Handle, info: Handle, out: *mut usize),
                    module,
                    request::persist(module, comm, &Arguments::new(Collective::$variant, $($part),*), out)
                ),)*
            ]
        };
    };
}

tiercoll_mpi::collectives!(slots);
