//! The library's out-of-band calls, and our own agreements, over one allgather.
//!
//! A leader whose call into the library has failed makes no more out-of-band calls, while the others may be in one.
//! So every exchange starts with a roll call, in which a leader that has returned says so.

use std::ffi::c_int;
use std::sync::Mutex;

use super::abi::{Handle, OUT_OF_BAND_FAILED};

/// Gives all leaders' equally long bytes in their order, or `None` if it can do so no longer. It blocks.
pub type Allgather = Box<dyn FnMut(&[u8]) -> Option<Vec<u8>> + Send>;

/// The first word of a roll call from a leader that is outside the library. The others give their lengths.
const RETURNED: u64 = u64::MAX;

pub struct Meeting {
    pub place: usize,
    allgather: Mutex<Option<Allgather>>,
}

impl Meeting {
    pub fn new(place: usize, allgather: Allgather) -> Self {
        Self { place, allgather: Mutex::new(Some(allgather)) }
    }

    /// Makes every later exchange fail.
    pub fn end(&self) {
        *self.allgather.lock().unwrap() = None;
    }

    fn allgather(&self, mine: &[u8]) -> Option<Vec<u8>> {
        self.allgather.lock().ok()?.as_mut()?(mine)
    }

    fn roll_call(&self, mine: [u64; 2]) -> Option<Vec<[u64; 2]>> {
        self.allgather(bytemuck::bytes_of(&mine)).map(|all| bytemuck::pod_collect_to_vec(&all))
    }

    /// Every leader's `word`, once all are outside the library.
    pub fn words(&self, word: u64) -> Option<Vec<u64>> {
        loop {
            let all = self.roll_call([RETURNED, word])?;
            if all.iter().all(|said| said[0] == RETURNED) {
                return Some(all.iter().map(|said| said[1]).collect());
            }
        }
    }

    /// Every leader's status. Those that only say that another has failed come last.
    pub fn statuses(&self, status: c_int) -> Vec<c_int> {
        let words = self.words(status as u64).unwrap_or(vec![OUT_OF_BAND_FAILED as u64]);
        let mut statuses: Vec<c_int> = words.into_iter().map(|word| word as c_int).collect();
        statuses.sort_by_key(|&status| status == OUT_OF_BAND_FAILED);
        statuses
    }

    /// One out-of-band call, which fills `to` from all leaders' `len` bytes at `from`.
    ///
    /// # Safety
    /// `context` is a live meeting, and `from` is null or has `len` bytes.
    unsafe fn call(
        context: Handle,
        from: *const u8,
        len: c_int,
        to: impl FnOnce(&Self, &[u8]) -> Option<()>,
    ) -> c_int {
        let exchange = || {
            // SAFETY: the caller's promise.
            let (meeting, len) = (unsafe { &*context.cast::<Self>() }, usize::try_from(len).ok()?);
            meeting.roll_call([len as u64, 0])?.iter().all(|said| said[0] == len as u64).then_some(())?;
            if len == 0 {
                return Some(());
            }
            let mine = match from.is_null() {
                true => &vec![0; len][..],
                // SAFETY: the caller's promise.
                false => unsafe { std::slice::from_raw_parts(from, len) },
            };
            to(meeting, &meeting.allgather(mine)?)
        };
        exchange().map_or(OUT_OF_BAND_FAILED, |()| 0)
    }
}

pub unsafe extern "C" fn barrier(context: Handle) -> c_int {
    // SAFETY: the library passes the context that it was given, which outlives it.
    unsafe { Meeting::call(context, std::ptr::null(), 0, |_, _| Some(())) }
}

pub unsafe extern "C" fn bcast(context: Handle, buffer: *mut u8, len: c_int, root: c_int) -> c_int {
    // SAFETY: as for `barrier`, and the library's buffer has `len` bytes, of which only the root's are read.
    unsafe {
        let is_root = (*context.cast::<Meeting>()).place == root as usize;
        Meeting::call(context, if is_root { buffer } else { std::ptr::null() }, len, |_, all| {
            let roots = all.chunks(len as usize).nth(root as usize)?;
            buffer.copy_from(roots.as_ptr(), roots.len());
            Some(())
        })
    }
}

pub unsafe extern "C" fn gather(
    context: Handle,
    root: c_int,
    from: *mut u8,
    to: *mut u8,
    len: c_int,
) -> c_int {
    // SAFETY: as for `barrier`. `from` has `len` bytes, and the root's `to` has that many for each leader.
    unsafe {
        Meeting::call(context, from, len, |meeting, all| {
            if meeting.place == root as usize {
                to.copy_from(all.as_ptr(), all.len());
            }
            Some(())
        })
    }
}
