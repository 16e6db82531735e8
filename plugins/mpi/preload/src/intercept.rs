//! Standing in front of an MPI function.
//!
//! Both of its names are defined, since some Fortran bindings call only `PMPI_`. A profiler that comes later in the
//! search order is given each `MPI_` call first, and reaches us again through `PMPI_`.

use std::ffi::{CString, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tiercoll_mpi::{Family, Library, say};

const UNKNOWN: usize = 1;

/// The other definitions of one function, each found at its first use.
pub struct Symbol {
    /// Its name after `MPI_`.
    name: &'static str,
    host: AtomicUsize,
    profiler: AtomicUsize,
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        Self { name, host: AtomicUsize::new(UNKNOWN), profiler: AtomicUsize::new(UNKNOWN) }
    }

    /// The host's definition, if it has one.
    #[inline]
    pub fn find(&self) -> Option<usize> {
        match self.host.load(Relaxed) {
            UNKNOWN => self.find_host(),
            0 => None,
            address => Some(address),
        }
    }

    /// The host's definition, or a function that fails.
    #[inline]
    pub fn host(&self) -> usize {
        self.find().unwrap_or_else(|| self.missing())
    }

    #[cold]
    fn find_host(&self) -> Option<usize> {
        // Open MPI 4.1 has the persistent collectives as an extension.
        let address =
            ["PMPI", "PMPIX"].iter().find_map(|it| Library::any_function(&format!("{it}_{}", self.name)));
        self.host.store(address.unwrap_or(0), Relaxed);
        address
    }

    #[cold]
    fn missing(&self) -> usize {
        extern "C" fn fail() -> c_int {
            Library::get().map_or(Family::Standard, |library| library.family).error_unsupported()
        }
        say(format_args!("the program called MPI_{}, which its MPI does not have", self.name));
        fail as *const () as usize
    }

    /// Where a call of the `MPI_` name goes, given our function `ours`, and whether all later ones do too.
    #[cold]
    pub fn route(&self, ours: usize) -> (usize, bool) {
        let is_about_requests = ["Start", "Wait", "Test"].iter().any(|verb| self.name.starts_with(verb));
        match (self.find_profiler(), crate::shell::stands_aside(is_about_requests)) {
            (profiler @ 1.., _) => (profiler, true),
            (0, Some(true)) => (self.find().unwrap_or(ours), true),
            (0, decided) => (ours, decided.is_some()),
        }
    }

    /// A later profiler's definition, or 0.
    fn find_profiler(&self) -> usize {
        if let known @ (0 | 2..) = self.profiler.load(Relaxed) {
            return known;
        }
        let name = format!("MPI_{}", self.name);
        let own = Library::any_function(&name);
        // SAFETY: the name is a C string.
        let next =
            unsafe { libc::dlsym(libc::RTLD_NEXT, CString::new(name).unwrap_or_default().as_ptr()) } as usize;
        let profiler = if own == Some(next) { 0 } else { next };
        self.profiler.store(profiler, Relaxed);
        profiler
    }
}

/// Defines `MPI_$name` and `PMPI_$name` as `$body`, in which `$real()` makes the same call on the host.
///
/// The body is an unsafe block, whose ground is that the program keeps MPI's rules for this function.
macro_rules! intercept {
    ($name:expr, ($($parameter:ident: $type:ty),*), |$real:ident| $body:expr) => {
        const _: () = {
            type Function = unsafe extern "C" fn($($type),*) -> std::ffi::c_int;
            static SYMBOL: $crate::intercept::Symbol = $crate::intercept::Symbol::new($name);

            #[inline(never)]
            unsafe extern "C" fn serve($($parameter: $type),*) -> std::ffi::c_int {
                // SAFETY: the host's function has this type, and see above.
                unsafe {
                    let $real = move || std::mem::transmute::<usize, Function>(SYMBOL.host())($($parameter),*);
                    $body
                }
            }

            #[unsafe(export_name = concat!("PMPI_", $name))]
            unsafe extern "C" fn inner($($parameter: $type),*) -> std::ffi::c_int {
                // SAFETY: see above.
                unsafe { serve($($parameter),*) }
            }

            static TARGET: std::sync::atomic::AtomicPtr<()> = std::sync::atomic::AtomicPtr::new(find_target as _);

            unsafe extern "C" fn find_target($($parameter: $type),*) -> std::ffi::c_int {
                let (target, is_final) = SYMBOL.route(serve as *const () as usize);
                if is_final {
                    TARGET.store(target as _, std::sync::atomic::Ordering::Relaxed);
                }
                // SAFETY: the host's and a profiler's functions have this type, and see above.
                unsafe { std::mem::transmute::<usize, Function>(target)($($parameter),*) }
            }

            /// It compiles to one jump.
            #[unsafe(export_name = concat!("MPI_", $name))]
            unsafe extern "C" fn outer($($parameter: $type),*) -> std::ffi::c_int {
                let target = TARGET.load(std::sync::atomic::Ordering::Relaxed);
                // SAFETY: as in `find_target`.
                unsafe { std::mem::transmute::<*mut (), Function>(target)($($parameter),*) }
            }
        };
    };
}
