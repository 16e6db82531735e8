//! Open MPI's reference-counted objects. Their operations are macros in its headers, so they are repeated here.

use std::ffi::c_char;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

pub type Method = Option<unsafe extern "C" fn(usize)>;

/// `opal_class_t`.
#[repr(C)]
pub struct Class {
    pub name: *const c_char,
    pub parent: *const Class,
    pub construct: Method,
    pub destruct: Method,
    pub epoch: i32,
    pub depth: i32,
    pub constructors: *const Method,
    pub destructors: *const Method,
    pub size: usize,
}

/// `opal_object_t`, outside debug builds.
#[repr(C)]
pub struct Header {
    pub class: *const Class,
    references: AtomicI32,
}

/// Calls each method of a null-terminated list on `object`.
unsafe fn call_all(mut methods: *const Method, object: usize) {
    // SAFETY: the caller passes an initialised class's list and an object of that class.
    unsafe {
        while let Some(method) = *methods {
            method(object);
            methods = methods.add(1);
        }
    }
}

/// Makes an object with one reference.
///
/// # Safety
/// `memory` is from `malloc` and at least as large as `class` says, and the class is initialised.
pub unsafe fn construct(memory: usize, class: *const Class) {
    // SAFETY: the caller's promises.
    unsafe {
        (memory as *mut u8).write_bytes(0, (*class).size);
        (memory as *mut Header).write(Header { class, references: 1.into() });
        call_all((*class).constructors, memory);
    }
}

/// Changes the count of a live object's references by `change`, which leaves at least one.
pub unsafe fn adjust(object: usize, change: i32) {
    // SAFETY: the caller's promise.
    unsafe { &*(object as *const Header) }.references.fetch_add(change, Relaxed);
}

/// Adds a reference to a live object.
pub unsafe fn retain(object: usize) {
    // SAFETY: the caller's promise.
    unsafe { adjust(object, 1) }
}

/// Drops one of the caller's references. If it was the last, runs the destructors and says so.
pub unsafe fn destruct_if_last(object: usize) -> bool {
    // SAFETY: the caller's reference keeps the object alive until here, and after the last nobody else has it.
    unsafe {
        let header = object as *const Header;
        let last = (*header).references.fetch_sub(1, AcqRel) == 1;
        if last {
            call_all((*(*header).class).destructors, object);
        }
        last
    }
}

/// Drops one of the caller's references.
pub unsafe fn release(object: usize) {
    // SAFETY: the caller's promise, and an object that can lose its last reference came from `malloc`.
    unsafe {
        if destruct_if_last(object) {
            libc::free(object as _);
        }
    }
}
