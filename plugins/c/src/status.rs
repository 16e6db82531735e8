//! Statuses, their messages, and the checks of the pointers that C hands over.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::{Display, from_fn};
use std::ptr::NonNull;

use tiercoll::{Error, Result};

/// How a function ended.
pub type tiercoll_status = c_int;

/// It did what was asked.
pub const TIERCOLL_SUCCESS: tiercoll_status = 0;
/// An argument is wrong. The call was not made, and the team can go on.
pub const TIERCOLL_INVALID: tiercoll_status = 1;
/// A rank or a resource is missing, or the ranks' calls differ. After a collective, the team fails every call.
pub const TIERCOLL_FAILED: tiercoll_status = 2;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's latest failure happened. The text lasts until its next one.
#[unsafe(no_mangle)]
pub extern "C" fn tiercoll_last_error() -> *const c_char {
    // An exit handler runs after the thread's storage has gone.
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"an error at the thread's end".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tiercoll_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Runs the body of an entry point, and keeps its error's message.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> tiercoll_status {
    body().map_or_else(fail, |()| TIERCOLL_SUCCESS)
}

#[cold]
pub(crate) fn fail(error: Error) -> tiercoll_status {
    let text = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    if matches!(error, Error::Invalid(_)) { TIERCOLL_INVALID } else { TIERCOLL_FAILED }
}

/// The error for a wrong argument. It is built in line, or the compiler could not tell it from a success.
#[inline(always)]
pub(crate) fn invalid(why: impl Display) -> Error {
    #[cold]
    #[inline(never)]
    fn words(why: &dyn Display) -> String {
        why.to_string()
    }
    Error::Invalid(words(&why))
}

#[inline(always)]
pub(crate) fn null(name: &str) -> Error {
    invalid(from_fn(move |out| write!(out, "the argument `{name}` is null")))
}

/// What the argument `name` points to.
///
/// # Safety
/// It is null, or valid and not in use elsewhere for `'a`.
#[inline(always)]
pub(crate) unsafe fn given<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(name))
}

/// Like [`given`], for what is only read.
///
/// # Safety
/// It is null, or valid for `'a`.
pub(crate) unsafe fn lent<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// The text that the argument `name` points to.
///
/// # Safety
/// It is null or a C string.
pub(crate) unsafe fn text(pointer: *const c_char, name: &str) -> Result<String> {
    let pointer = NonNull::new(pointer.cast_mut()).ok_or_else(|| null(name))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer.as_ptr()) }.to_string_lossy().into())
}

/// The argument `name`, which must not be negative.
#[inline(always)]
pub(crate) fn natural(value: c_int, name: &str) -> Result<usize> {
    let why = from_fn(move |out| write!(out, "the argument `{name}` is {value}, but must not be negative"));
    usize::try_from(value).map_err(|_| invalid(why))
}

/// Where a result goes. It is checked before the work, which may be collective.
pub(crate) struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// The place that the argument `name` points to. It holds `initial` should the work fail.
    ///
    /// # Safety
    /// It is null, or writable while the result lives.
    pub unsafe fn new(pointer: *mut T, name: &str, initial: T) -> Result<Self> {
        let out = Self(NonNull::new(pointer).ok_or_else(|| null(name))?);
        out.set(initial);
        Ok(out)
    }

    pub fn set(&self, value: T) {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.write(value) }
    }
}

impl<T> Out<*mut T> {
    /// The place for a new handle, which is null until then.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    pub unsafe fn handle(pointer: *mut *mut T, name: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(pointer, name, std::ptr::null_mut()) }
    }

    /// Hands `value` over to C.
    pub fn give(&self, value: T) {
        self.set(Box::into_raw(Box::new(value)));
    }
}

/// Drops the value behind a handle, unless that is null, and clears the handle.
///
/// # Safety
/// The handle is null or came from [`Out::give`], and nothing else uses its value.
pub(crate) unsafe fn free<T>(handle: &mut *mut T) {
    if let Some(value) = NonNull::new(std::mem::take(handle)) {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(value.as_ptr()) });
    }
}
