//! Messages go through NCCL's logger, so that `NCCL_DEBUG` governs them, and errors become NCCL's codes.

use std::ffi::CString;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::RwLock;

use tiercoll::transport::Failure;

use crate::abi::{Code, Logger};

const WARN: u32 = 2;
const INFO: u32 = 3;
/// The subsystems `INIT` and `NET`, and all of them.
const NETWORK: u64 = 0x11;
const ALL: u64 = u64::MAX;

static LOGGER: RwLock<Option<Logger>> = RwLock::new(None);

pub fn install(logger: Option<Logger>) {
    *LOGGER.write().unwrap() = logger;
}

fn write(level: u32, subsystems: u64, words: impl Display) {
    if let Some(logger) = *LOGGER.read().unwrap() {
        let text =
            CString::new(format!("NET/tiercoll : {words}").replace('\0', "")).expect("no zero is left");
        // SAFETY: the format takes one string.
        unsafe { logger(level, subsystems, c"tiercoll".as_ptr(), 0, c"%s".as_ptr(), text.as_ptr()) }
    }
}

pub fn info(words: impl Display) {
    write(INFO, NETWORK, words);
}

pub fn warn(words: impl Display) {
    write(WARN, ALL, words);
}

/// Why a call failed.
#[derive(Clone, Debug)]
pub struct Fault(pub Code, pub String);

pub type Result<T = ()> = std::result::Result<T, Fault>;

impl Code {
    pub(crate) fn because(self, why: impl Display) -> Fault {
        Fault(self, why.to_string())
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Code::REMOTE.because(failure)
    }
}

impl From<tiercoll::Error> for Fault {
    fn from(error: tiercoll::Error) -> Self {
        Code::REMOTE.because(error)
    }
}

/// Runs one of NCCL's calls. A fault is logged unless it has no words, and no panic gets out.
#[inline]
pub fn answer(work: impl FnOnce() -> Result) -> Code {
    match catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Code::INTERNAL.because("an internal error")))
    {
        Ok(()) => Code::SUCCESS,
        Err(Fault(code, why)) => {
            if !why.is_empty() {
                warn(why);
            }
            code
        }
    }
}
