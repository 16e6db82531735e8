//! Notices that the process has loaded another library, at the cost of reading one word.
//!
//! The loader keeps its libraries in a list, which `link.h` makes public, and adds each new one at the end. So
//! nothing has been loaded for as long as the last has no successor.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The start of a `struct link_map`.
#[repr(C)]
struct Entry {
    _address: usize,
    _name: *const c_char,
    _dynamic: *const c_void,
    next: AtomicPtr<Entry>,
}

/// Holds the library that was last when it looked, so that its entry is not freed.
#[derive(Default)]
pub struct Lookout(Cell<Option<(NonNull<c_void>, NonNull<Entry>)>>);

impl Lookout {
    /// Whether it is on watch, and no library has been loaded since that began.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        // SAFETY: the handle keeps the entry alive.
        self.0.get().is_some_and(|(_, entry)| unsafe { entry.as_ref() }.next.load(Relaxed).is_null())
    }

    /// Watches from now on, if the loader lets it.
    #[cold]
    pub fn watch(&self) {
        unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, last: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid record with a terminated name, and `last` is the string below.
            unsafe { CStr::from_ptr((*library).dlpi_name).clone_into(&mut *last.cast::<CString>()) };
            0
        }
        self.stand_down();
        let (mut last, mut entry) = (CString::default(), null_mut::<Entry>());
        // SAFETY: `visit` has the callback's signature, nothing is loaded, and the request stores one pointer.
        unsafe {
            libc::dl_iterate_phdr(Some(visit), (&raw mut last).cast());
            let handle = libc::dlopen(last.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if let Some(handle) = NonNull::new(handle) {
                libc::dlinfo(handle.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut entry).cast());
                self.0.set(NonNull::new(entry).map(|entry| (handle, entry)));
            }
        }
    }

    /// Ends the watch.
    pub fn stand_down(&self) {
        if let Some((handle, _)) = self.0.take() {
            // SAFETY: the handle is ours, and its entry is not read again.
            unsafe { libc::dlclose(handle.as_ptr()) };
        }
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.stand_down();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_quiet_until_a_library_is_loaded() {
        let lookout = Lookout::default();
        // Another test may load a library at any moment.
        let calms_down = || (0..100).any(|_| (lookout.watch(), lookout.is_quiet()).1);
        assert!(!lookout.is_quiet() && calms_down());
        // SAFETY: it is a part of the C library that does nothing when it is loaded.
        let _library = unsafe { libloading::Library::new("libBrokenLocale.so.1") }.unwrap();
        assert!(!lookout.is_quiet() && calms_down());
    }
}
