//! Gives the library the names that NCCL looks for, in a directory of its own beside the command.

use std::io::{ErrorKind, Result};
use std::path::PathBuf;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // NCCL unloads the plugin with its last communicator, but keeps pointers to the devices' names.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    // The output directory is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let directory = out.ancestors().nth(3).expect("OUT_DIR is within a profile").join("nccl");
    std::fs::create_dir_all(&directory)?;
    // Once it has unloaded a plugin, NCCL 2.27 to 2.29 looks only for the default name.
    ["libnccl-net-tiercoll.so", "libnccl-net.so"].into_iter().try_for_each(|name| {
        match std::os::unix::fs::symlink("../libtiercoll_nccl.so", directory.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    })
}
