//! Gives the library the name that Open MPI looks for, in a directory of its own beside the command.

use std::io::{ErrorKind, Result};
use std::path::PathBuf;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // Open MPI unloads its components, but the engine's thread-local values and attribute callbacks outlive that.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    // The output directory is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let directory = out.ancestors().nth(3).expect("OUT_DIR is within a profile").join("openmpi");
    std::fs::create_dir_all(&directory)?;
    match std::os::unix::fs::symlink("../libtiercoll_openmpi.so", directory.join("mca_coll_tiercoll.so")) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
