//! The component's MCA parameters: its priority, and each of tiercoll's settings.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr};

use tiercoll_mpi::{Library, settings};

/// Above `hcoll` (90) and `cuda` (78), which the calls that we pass on then reach.
pub static PRIORITY: AtomicI32 = AtomicI32::new(95);

/// Where the host keeps the text of each setting, or null.
static VALUES: LazyLock<Vec<AtomicPtr<c_char>>> =
    LazyLock::new(|| settings::ALL.iter().map(|_| AtomicPtr::default()).collect());

tiercoll_mpi::functions! {
    struct Functions = "";
    required {
        mca_base_component_var_register(
            usize, *const c_char, *const c_char, c_int, usize, c_int, c_int, c_int, c_int, usize
        );
    }
    optional {}
}

/// Registers the parameters of the `component` record.
pub fn register(component: usize) -> Option<()> {
    const INT: c_int = 0;
    const STRING: c_int = 5;
    const USER_BASIC: c_int = 0;
    const READ_ONLY: c_int = 1;
    let register = Functions::load(Library::get().ok()?).ok()?.mca_base_component_var_register;
    let add = |name: &str, help: &str, kind, storage| {
        let (name, help) = (CString::new(name).ok()?, CString::new(help).ok()?);
        // SAFETY: the host copies the strings, and the storage is static and of that kind.
        unsafe {
            register(component, name.as_ptr(), help.as_ptr(), kind, 0, 0, 0, USER_BASIC, READ_ONLY, storage)
        };
        Some(())
    };
    add(
        "priority",
        "Priority of the tiercoll component; negative turns it off",
        INT,
        PRIORITY.as_ptr() as usize,
    )?;
    settings::ALL.iter().zip(&*VALUES).try_for_each(|(setting, value)| {
        value.store(std::ptr::null_mut(), Relaxed);
        add(setting.name, setting.help(), STRING, value.as_ptr() as usize)
    })
}

/// The text that the setting of this name was given, if any.
pub fn value(name: &str) -> Option<String> {
    let text = VALUES[settings::ALL.iter().position(|setting| setting.name == name)?].load(Relaxed);
    // SAFETY: the host keeps a C string there until after it has closed the component.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
