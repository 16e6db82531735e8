//! A client of PMIx, through `libpmix` 3 or later, which is loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::offset_of;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use libloading::os::unix::{Library, RTLD_NOW};

use super::store::{Answer, Client};

const LIBRARY: &str = "libpmix.so.2";
/// The rank under which facts about the whole job are kept.
const WILDCARD: u32 = u32::MAX - 1;
/// The scope of a value that all ranks may read.
const GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

/// `pmix_proc_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    string: *const c_char,
    room: [u64; 3],
}

/// `pmix_value_t`
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

/// `pmix_info_t`
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

// As in `pmix_common.h` of PMIx 4.2 and 5.0.
const _: () = assert!(size_of::<Process>() == 260 && offset_of!(Process, rank) == 256);
const _: () = assert!(size_of::<Value>() == 32 && offset_of!(Value, data) == 8);
const _: () = assert!(size_of::<Info>() == 552 && offset_of!(Info, value) == 520);

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Functions {
            /// The library stays loaded, since it starts a thread.
            fn of(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the signatures of `pmix.h`.
                let functions = unsafe { Self { $($name: *library.get(stringify!($name))?,)* } };
                library.into_raw();
                Ok(functions)
            }
        }
    };
}

functions! {
    PMIx_Init(*mut Process, *mut Info, usize) -> c_int;
    PMIx_Finalize(*const Info, usize) -> c_int;
    PMIx_Put(u8, *const c_char, *mut Value) -> c_int;
    PMIx_Commit() -> c_int;
    PMIx_Fence(*const Process, usize, *const Info, usize) -> c_int;
    PMIx_Get(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> c_int;
    PMIx_Error_string(c_int) -> *const c_char;
}

/// The library that the launcher itself uses: that of the nearest ancestor of this process that has one.
fn launchers_library() -> Option<PathBuf> {
    let parent = |process: &String| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_string())
    };
    std::iter::successors(Some("self".to_string()), parent).find_map(|process| {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).ok()?;
        let mut files = maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
        let is_pmix = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(LIBRARY.as_bytes());
        files.find(|file| file.file_name().is_some_and(is_pmix) && file.exists())
    })
}

pub struct Pmix {
    functions: Functions,
    me: Process,
    ranks: usize,
}

impl Pmix {
    /// The library counts its users, so an MPI in the process may have started it, and may end first.
    pub fn connect(library: Option<PathBuf>) -> Answer<Self> {
        let path = library.or_else(launchers_library).unwrap_or(LIBRARY.into());
        // SAFETY: the file is the user's or the launcher's PMIx, whose initialisers are harmless.
        let functions = unsafe { Library::open(Some(&path), RTLD_NOW) }.and_then(Functions::of);
        let functions = functions.map_err(|error| {
            let why = std::error::Error::source(&error).unwrap_or(&error);
            format!("{why}; TIERCOLL_PMIX_LIBRARY can name the library, and `tiercoll with-id` needs none")
        })?;
        let mut client = Self { functions, me: Process { namespace: [0; 256], rank: 0 }, ranks: 0 };
        // SAFETY: it fills in the process, and there is no info.
        let status = unsafe { (client.functions.PMIx_Init)(&mut client.me, null_mut(), 0) };
        client.check("PMIx_Init", status)?;
        // SAFETY: the value is of the kind asked for.
        let number = |data: &Data| unsafe { data.number };
        client.ranks = client.read(WILDCARD, c"pmix.job.size", UINT32, number)? as usize;
        Ok(client)
    }

    fn check(&self, function: &str, status: c_int) -> Answer {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let why = unsafe { CStr::from_ptr((self.functions.PMIx_Error_string)(status)) };
        Err(format!("{function} failed with {}", why.to_string_lossy()))
    }

    /// What `take` makes of a value of `kind`.
    fn read<T>(&self, rank: u32, key: &CStr, kind: u16, take: impl FnOnce(&Data) -> T) -> Answer<T> {
        let (owner, mut value) = (Process { rank, ..self.me }, null_mut());
        // SAFETY: the arguments outlive the call. On success the value is ours, from `malloc`.
        unsafe {
            self.check("PMIx_Get", (self.functions.PMIx_Get)(&owner, key.as_ptr(), null(), 0, &mut value))?;
            let taken = value.as_ref().filter(|value| value.kind == kind).map(|value| take(&value.data));
            libc::free(value.cast());
            taken.ok_or(format!("{key:?} has a value of another type"))
        }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("keys and values are letters and digits")
}

impl Client for Pmix {
    fn seat(&self) -> (usize, usize) {
        (self.me.rank as usize, self.ranks)
    }

    fn put(&mut self, key: &str, value: &str) -> Answer {
        let (key, text) = (c_string(key), c_string(value));
        let mut value = Value { kind: STRING, data: Data { string: text.as_ptr() } };
        // SAFETY: it copies the key and the value.
        unsafe {
            self.check("PMIx_Put", (self.functions.PMIx_Put)(GLOBAL, key.as_ptr(), &mut value))?;
            self.check("PMIx_Commit", (self.functions.PMIx_Commit)())
        }
    }

    fn fence(&mut self) -> Answer {
        // Without this, a server that has fetched a rank's values once never sees that rank's later ones.
        const COLLECT: &[u8] = b"pmix.collect";
        let mut info =
            Info { key: [0; 512], flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } };
        info.key[..COLLECT.len()].copy_from_slice(COLLECT);
        let all = Process { rank: WILDCARD, ..self.me };
        // SAFETY: both outlive the call.
        self.check("PMIx_Fence", unsafe { (self.functions.PMIx_Fence)(&all, 1, &info, 1) })
    }

    fn get(&mut self, rank: usize, key: &str) -> Answer<String> {
        // SAFETY: the value is a string, which is ours too, from `malloc`.
        self.read(rank as u32, &c_string(key), STRING, |data| unsafe {
            let text = CStr::from_ptr(data.string).to_string_lossy().into_owned();
            libc::free(data.string.cast_mut().cast());
            text
        })
    }

    fn finalize(&mut self) {
        // SAFETY: this pairs with `connect`, and there is no info.
        unsafe { (self.functions.PMIx_Finalize)(null(), 0) };
    }
}
