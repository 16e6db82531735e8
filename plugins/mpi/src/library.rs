//! Finding the MPI library in this process, whatever its name and however it was loaded.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use crate::Family;

/// A function that every MPI has and that no plugin or profiler defines.
const LANDMARK: &CStr = c"PMPI_Get_library_version";

/// The loaded MPI library.
pub struct Library {
    handle: usize,
    /// Its binary interface.
    pub family: Family,
    /// What `MPI_Get_library_version` says.
    pub version: String,
}

impl Library {
    /// The library, or a message that says why there is none to use.
    pub fn get() -> Result<&'static Self, String> {
        static LIBRARY: OnceLock<Library> = OnceLock::new();
        match LIBRARY.get() {
            Some(library) => Ok(library),
            None => Self::find().map(|library| LIBRARY.get_or_init(|| library)),
        }
    }

    fn find() -> Result<Self, String> {
        let (handle, landmark) = locate().ok_or("no MPI library is loaded")?;
        let (mut text, mut len) = ([0u8; 8192], 0);
        // SAFETY: this is the function's type, it may be called at any time, and no ABI's limit is longer.
        unsafe {
            let version: unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int = std::mem::transmute(landmark);
            version(text.as_mut_ptr(), &mut len);
        }
        let version = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned();
        let has = |name| symbol(handle, name).is_some();
        let family = if is_standard(handle) {
            Family::Standard
        } else if has(c"ompi_mpi_comm_world") {
            Family::OpenMpi
        } else if has(c"MPIR_Dup_fn") {
            Family::Mpich
        } else {
            return Err(format!("this MPI is of no known family: {}", version.lines().next().unwrap_or("")));
        };
        Ok(Self { handle, family, version })
    }

    /// The first line of its version, up to any comma.
    pub fn name(&self) -> &str {
        self.version.split([',', '\n']).next().unwrap_or_default()
    }

    /// Open MPI's major and minor version. A vendor may change the name before them.
    pub fn open_mpi_series(&self) -> Option<(u32, u32)> {
        let mut numbers = self.name().rsplit_once(" v")?.1.split('.').map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?).filter(|_| self.family == Family::OpenMpi)
    }

    /// The library's own definition of a function, past any that a plugin or profiler puts in front.
    pub fn function(&self, name: &str) -> Option<usize> {
        symbol(self.handle, &CString::new(name).ok()?)
    }

    /// Like [`function`](Self::function), but also in a library of no known family.
    pub fn any_function(name: &str) -> Option<usize> {
        symbol(locate()?.0, &CString::new(name).ok()?)
    }

    /// The address of a variable. The program's copy comes first, since the library then uses that one too.
    pub fn data(&self, name: &str) -> Option<usize> {
        let name = CString::new(name).ok()?;
        symbol(libc::RTLD_DEFAULT as usize, &name).or_else(|| symbol(self.handle, &name))
    }
}

fn symbol(handle: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is a pseudo-handle or an open one.
    Some(unsafe { libc::dlsym(handle as _, name.as_ptr()) } as usize).filter(|&address| address != 0)
}

/// A lasting handle for the object that defines [`LANDMARK`], and that function's address.
fn locate() -> Option<(usize, usize)> {
    let open = |name: *const c_char| {
        // SAFETY: the name is a C string, and the flags load nothing.
        Some(unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }).filter(|it| !it.is_null())
    };
    // Python loads MPI outside the global scope, so each object is asked in turn.
    let landmark = symbol(libc::RTLD_DEFAULT as usize, LANDMARK).or_else(|| {
        loaded_objects().iter().find_map(|name| {
            let handle = open(name.as_ptr())?;
            let found = symbol(handle as usize, LANDMARK);
            // SAFETY: it undoes the `dlopen` above.
            unsafe { libc::dlclose(handle) };
            found
        })
    })?;
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `Dl_info` is valid as zeroes, and a null name opens the program itself.
    let name = unsafe {
        libc::dladdr(landmark as _, info.as_mut_ptr());
        info.assume_init().dli_fname
    };
    Some((open(name)? as usize, landmark))
}

fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `names` is the vector below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut names = Vec::new();
    // SAFETY: the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}

/// Whether the library has the standard ABI. One that only knows of it gives its version as -1.
fn is_standard(handle: usize) -> bool {
    symbol(handle, c"PMPI_Abi_get_version").is_some_and(|address| {
        let (mut major, mut minor) = (-1, -1);
        // SAFETY: this is the function's type, and it may be called at any time.
        unsafe {
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int = std::mem::transmute(address);
            version(&mut major, &mut minor);
        }
        major == 1
    })
}

/// Declares a table of a host's functions, with a `load` that names the first required one that is missing.
///
/// Each field is called `PREFIX` + its name in the library, and returns an `int` unless it says otherwise.
#[macro_export]
macro_rules! functions {
    (
        $(#[$about:meta])* $visibility:vis struct $table:ident = $prefix:literal;
        required { $($name:ident($($parameter:ty),*);)* }
        optional { $($extra:ident($($extra_parameter:ty),*);)* }
    ) => {
        $(#[$about])*
        #[allow(non_snake_case, missing_docs)]
        $visibility struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> std::ffi::c_int,)*
            $(pub $extra: Option<unsafe extern "C" fn($($extra_parameter),*) -> std::ffi::c_int>,)*
        }

        impl $table {
            #[allow(clippy::missing_transmute_annotations)]
            fn load(library: &$crate::Library) -> Result<Self, String> {
                let find = |name| library.function(name).ok_or_else(|| format!("this MPI has no {name}"));
                // SAFETY: the table declares each function as the host's headers do.
                unsafe {
                    Ok(Self {
                        $($name: std::mem::transmute(find(concat!($prefix, stringify!($name)))?),)*
                        $($extra: std::mem::transmute(find(concat!($prefix, stringify!($extra))).unwrap_or(0)),)*
                    })
                }
            }
        }
    };
}
