//! Finds ranks on different nodes that wait for each other in different calls, and so send nothing to compare.
//!
//! A rank that has long waited for a transfer tells its peer which call it is in. A rank that has long waited for
//! anything compares what it was told with its own calls. In a ring of waits, one of these comparisons fails.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use tiercoll_algorithms::{Error, Result, Signature};

use crate::transport::{Channel, Stall};

/// How long a call waits before it counts as stalled.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a stalled call looks at what it was told.
const PERIOD: Duration = Duration::from_millis(100);
/// How many of its latest calls a rank can compare.
const REMEMBERED: usize = 8;

/// One team's calls, by number.
#[derive(Default)]
pub(crate) struct Stalls {
    /// How many have begun. All ranks count alike.
    calls: Cell<u64>,
    signatures: [Cell<Signature>; REMEMBERED],
    latest: RefCell<Option<Wait>>,
}

/// A call that has had to wait.
struct Wait {
    call: u64,
    since: Instant,
    looked: Instant,
    told: FxHashSet<usize>,
}

impl Stalls {
    #[inline]
    pub fn enter(&self, signature: Signature) {
        self.calls.set(self.calls.get() + 1);
        self.signature(self.calls.get()).set(signature);
    }

    pub fn calls(&self) -> u64 {
        self.calls.get()
    }

    #[inline]
    fn signature(&self, call: u64) -> &Cell<Signature> {
        &self.signatures[call as usize % REMEMBERED]
    }

    /// Fails if the current call, which goes on waiting, never can end. `awaited` is the peer of its transfer.
    #[cold]
    pub fn examine(&self, channel: &mut dyn Channel, awaited: Option<usize>) -> Result {
        let (call, now, mut latest) = (self.calls.get(), Instant::now(), self.latest.borrow_mut());
        latest.take_if(|wait| wait.call != call);
        let wait =
            latest.get_or_insert_with(|| Wait { call, since: now, looked: now, told: FxHashSet::default() });
        if now - wait.since < PATIENCE {
            return Ok(());
        }
        if let Some(peer) = awaited.filter(|&peer| wait.told.insert(peer)) {
            channel.tell(peer, Stall { call, signature: self.signature(call).get() });
        }
        if now - wait.looked < PERIOD {
            return Ok(());
        }
        wait.looked = now;
        channel.stalls()?.into_iter().try_for_each(|(peer, stall)| {
            let (ours, theirs) = (self.signature(stall.call).get(), stall.signature);
            let is_remembered = call.checked_sub(stall.call).is_some_and(|age| age < REMEMBERED as u64);
            if is_remembered && ours != theirs { Err(Error::Mismatch { peer, ours, theirs }) } else { Ok(()) }
        })
    }
}
