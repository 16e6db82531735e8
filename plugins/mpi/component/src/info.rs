//! Following the info key that switches tiercoll off for one communicator.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null;
use std::sync::OnceLock;

use tiercoll_mpi::{ENABLE_KEY, Handle, enables};

use crate::internals::internals;
use crate::module::Module;
use crate::object::{self, Header};
use crate::table;

/// Has the host tell our module of the key's values, from the present one on.
///
/// Subscribing takes a tenth as long as making the communicator. So those that start without the key share the
/// host's list of its subscribers, which is reference-counted and has only us.
///
/// # Safety
/// Our module is being enabled on `communicator`, and is in its table.
pub unsafe fn follow(communicator: Handle) {
    static SUBSCRIBERS: OnceLock<usize> = OnceLock::new();
    let (internals, key, key_len) = (internals(), ENABLE_KEY.as_ptr(), ENABLE_KEY.count_bytes());
    let (functions, mut found): (_, c_int) = (&internals.functions, 0);
    // SAFETY: a communicator starts with an `opal_infosubscriber_t`: an object, the table of the lists of
    // subscribers by key, and last its info or null. The table's destructor drops one reference to each list.
    unsafe {
        let lists = communicator + size_of::<Header>();
        let info = *((communicator + internals.subscriber_bytes) as *const usize).sub(1);
        if info != 0 {
            (functions.opal_info_get_valuelen)(info, key, &mut 0, &mut found);
        }
        if let Some(&shared) = SUBSCRIBERS.get().filter(|&&shared| shared != 0 && found == 0)
            && (functions.opal_hash_table_set_value_ptr)(lists, key, key_len, shared) == 0
        {
            return object::retain(shared);
        }
        (functions.opal_infosubscribe_subscribe)(communicator, key, c"true".as_ptr(), take_value);
        SUBSCRIBERS.get_or_init(|| {
            let mut list = 0;
            if (functions.opal_hash_table_get_value_ptr)(lists, key, key_len, &mut list) == 0 {
                object::retain(list);
            }
            list
        });
    }
}

/// Takes a value of the key, and gives the one that `MPI_Comm_get_info` is to show.
unsafe extern "C" fn take_value(
    communicator: Handle,
    _: *const c_char,
    value: *const c_char,
) -> *const c_char {
    // SAFETY: the host passes a C string and a communicator that we were enabled on.
    unsafe {
        let is_ours =
            |&module: &usize| module != 0 && (*(module as *const Header)).class == internals().module;
        let mut listed =
            table::of(communicator).into_iter().flat_map(|table| (*table).iter().map(|it| it.module));
        let module = listed.find(is_ours);
        let Some((module, enabled)) = module.zip(enables(CStr::from_ptr(value))) else { return null() };
        Module::of(module).communicator.set_enabled(enabled);
        if enabled { null() } else { c"false".as_ptr() }
    }
}
