//! NVIDIA's SHARP switches, through `libsharp_coll`, which is opened at run time.
//!
//! Each group is a job of the library's. It has one registered buffer through which all data passes, and it tries
//! every kind of call when it is opened. So whatever is going to be refused is refused then, when the leaders can
//! still agree on it, and the adapter never touches the user's memory.

mod abi;
mod calls;
mod meeting;
mod open;

use std::cell::Cell;
use std::ffi::{CString, c_int};

use abi::{Handle, Library};
pub use meeting::Allgather;
pub use open::Options;
use tiercoll_algorithms::{Collective, Span};
use tiercoll_kernels::{Element, Op};

/// What the leaders of a group can all do, as a set of bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities(pub u64);

impl Abilities {
    /// Where the library's masks of types and of operations start.
    const DATATYPES: c_int = 0;
    const OPERATIONS: c_int = 16;
    const STREAMING: u64 = 1 << 32;
    const BCAST: u64 = 1 << 33;
    const ALLGATHER: u64 = 1 << 34;

    fn has(self, bits: u64) -> bool {
        self.0 & bits == bits
    }

    /// Whether large vectors take a streaming tree. If not, they too take the low-latency one.
    pub fn streams(self) -> bool {
        self.has(Self::STREAMING)
    }

    /// Whether the switches can do a call. An allgather also needs equal slices from all hosts.
    pub fn cover(self, collective: Collective, reduction: Option<(Element, Op)>) -> bool {
        match (collective, reduction) {
            (Collective::Bcast, _) => self.has(Self::BCAST),
            (Collective::Allgather, _) => self.has(Self::ALLGATHER),
            (_, None) => collective == Collective::Barrier,
            (_, Some((element, op))) => {
                abi::datatype(element).zip(abi::operation(op)).is_some_and(|(datatype, op)| {
                    self.has(1 << (Self::DATATYPES + datatype) | 1 << (Self::OPERATIONS + op))
                })
            }
        }
    }
}

/// Why the switches are not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A leader cannot load the library.
    Library,
    /// The fabric has no more groups, trees or locks for the job.
    Quota,
    /// The fabric's manager does not take the job, or the adapter is not connected to a tree.
    Job,
    /// The buffer cannot be registered.
    Registration,
    /// A trial call was refused, did not end, or gave a wrong result.
    Trial,
}

/// One leader's membership of a group on the switches.
pub struct Switches {
    library: Library,
    /// The library keeps pointers to these two.
    meeting: std::sync::Arc<meeting::Meeting>,
    devices: CString,
    /// Null until they are made.
    context: Handle,
    group: Handle,
    registration: Handle,
    memory: Vec<u64>,
    /// The bytes of `memory`.
    buffer: Span,
    hosts: usize,
    abilities: Abilities,
    /// The requests that the library has not ended. There is no way to take one back.
    outstanding: Cell<usize>,
}

// SAFETY: the library is started with its thread support on, and the handles belong to no thread.
unsafe impl Send for Switches {}

impl Switches {
    /// What the group can do.
    pub fn abilities(&self) -> Abilities {
        self.abilities
    }
}

impl Drop for Switches {
    fn drop(&mut self) {
        self.meeting.end();
        if self.outstanding.get() > 0 {
            // The adapter may yet write to the buffer, so all stays as it is until the process ends.
            let kept =
                (std::mem::take(&mut self.memory), std::mem::take(&mut self.devices), self.meeting.clone());
            return std::mem::forget(kept);
        }
        // SAFETY: each handle is live unless null, and is given back once, before the context that it belongs to.
        unsafe {
            if !self.registration.is_null() {
                (self.library.deregister)(self.context, self.registration);
            }
            if !self.group.is_null() {
                (self.library.close_group)(self.group);
            }
            if !self.context.is_null() {
                (self.library.finalize)(self.context);
            }
        }
    }
}
