//! Gives the library its soname, and the names that the linker and the loader look for.
//!
//! Cargo calls it `libtiercoll_c.so`, since the engine's crate has the plain name.

use std::io::{ErrorKind, Result};
use std::path::PathBuf;

/// Its number rises with each change that breaks programs built against an earlier `tiercoll.h`.
const SONAME: &str = "libtiercoll.so.0";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    // Its threads may outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    // The output directory is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let directory = out.ancestors().nth(3).expect("OUT_DIR is within a profile");
    [SONAME, "libtiercoll.so"].into_iter().try_for_each(|name| {
        match std::os::unix::fs::symlink("libtiercoll_c.so", directory.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    })
}
