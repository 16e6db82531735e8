//! The key that admits a process to aggregation nodes.

use std::fs::File;
use std::io::Read;

use sha2::{Digest, Sha256};

use crate::Settings;
use crate::text::printable;
use crate::transport::Secret;

/// The most bytes in a key file.
const LONGEST: usize = 64 << 10;

/// A digest of the key file, without the white space at its ends.
#[derive(Clone, Copy)]
pub struct Key(pub Secret);

impl Key {
    /// Reads the file that `settings` name.
    pub fn read(settings: &Settings) -> Result<Self, String> {
        let path = settings.sharp_key_file.as_ref().ok_or(
            "TIERCOLL_SHARP_KEY_FILE is not set; make a key with `(umask 077; head -c 32 /dev/urandom > FILE)`",
        )?;
        let (name, mut bytes) = (printable(&path.to_string_lossy()), Vec::new());
        File::open(path)
            .and_then(|file| file.take(LONGEST as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read the key file {name}: {error}"))?;
        match bytes.trim_ascii() {
            _ if bytes.len() > LONGEST => Err(format!("the key file {name} is longer than 64 KiB")),
            [] => Err(format!("the key file {name} is empty")),
            key => Ok(Self(bytemuck::pod_read_unaligned(&Sha256::digest(key)[..size_of::<Secret>()]))),
        }
    }
}
