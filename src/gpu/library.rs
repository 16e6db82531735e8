//! Functions of NVIDIA's libraries, found at run time.
//!
//! cudarc supplies their types. Its own loader opens libraries by fixed names, which may be the toolkit's stub
//! instead of the driver in use and never is the wheel's `libnccl.so.2`, so the symbols are looked up here.

/// Declares a table of functions, each of which must have the parameters that cudarc gives it. They return a plain
/// number, since a newer library may return a code that cudarc's enum lacks.
macro_rules! functions {
    ($table:ident in $sys:ident: $($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> u32,)*
            _library: libloading::os::unix::Library,
        }

        impl $table {
            /// Opens the library at `path`, which must be the one that the table describes.
            fn open(path: &std::ffi::OsStr) -> std::result::Result<Self, libloading::Error> {
                $(let _: unsafe fn($($parameter),*) -> _ = $sys::$name;)*
                // SAFETY: the library's initialisers are sound, and each symbol has the type checked above.
                unsafe {
                    let library = libloading::os::unix::Library::new(path)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }
    };
}

/// Calls a function of a table, and has the table's `check` turn its code into a result.
macro_rules! invoke {
    ($table:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $table.check(stringify!($name), ($table.$name)($($argument),*))
    };
}

pub(super) use {functions, invoke};
