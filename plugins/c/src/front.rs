//! From a collective's parameters in C to the arguments that the engine checks, in each of the three modes.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use tiercoll::Collective::{self, *};
use tiercoll::raw::{Arguments, Length, Operator, SharedCombine, Side};
use tiercoll::{Communicator, Layout, Result};

use crate::operations;
use crate::requests::tiercoll_request;
use crate::status::{Out, guard, invalid, natural, null, tiercoll_status};
use crate::teams::{communicator, tiercoll_team};
use crate::types::{self, TIERCOLL_UINT8, tiercoll_op, tiercoll_type};

/// The address of `TIERCOLL_IN_PLACE`, which `cbindgen.toml` defines.
const IN_PLACE: usize = 1;

/// The arrays that give a buffer's blocks, each null or with an entry for every rank.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub counts: *const usize,
    pub offsets: *const usize,
    pub types: *const tiercoll_type,
}

impl Table {
    pub const NONE: Self = Self::new(ptr::null(), ptr::null());

    pub const fn new(counts: *const usize, offsets: *const usize) -> Self {
        Self { counts, offsets, types: ptr::null() }
    }

    /// The blocks of a side that this rank uses. Those of an alltoallw are counted in `bytes`.
    unsafe fn layout(
        self,
        collective: Collective,
        ranks: usize,
        bytes: &mut Vec<usize>,
    ) -> Result<Layout<'_>> {
        // SAFETY: the caller's promise that an array has an entry for every rank.
        let array =
            |start: *const usize| (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, ranks) });
        let counts = array(self.counts).ok_or_else(|| null("counts"))?;
        if collective != Alltoallw {
            return Ok(Layout { counts, offsets: array(self.offsets) });
        } else if self.types.is_null() {
            return Err(null("types"));
        }
        for (rank, &count) in counts.iter().enumerate() {
            // SAFETY: as above.
            let size = if count == 0 { 0 } else { types::size(unsafe { *self.types.add(rank) })? };
            let overflow = || {
                invalid(format_args!("alltoallw: {count} elements of {size} bytes overflow the addresses"))
            };
            bytes.push(count.checked_mul(size).ok_or_else(overflow)?);
        }
        Ok(Layout { counts: bytes, offsets: array(self.offsets) })
    }
}

/// A collective's parameters.
#[derive(Clone, Copy)]
pub(crate) struct Given {
    collective: Collective,
    buffers: [usize; 2],
    count: usize,
    datatype: tiercoll_type,
    op: tiercoll_op,
    root: c_int,
    tables: [Table; 2],
}

/// What a call's arguments refer to, beside the program's memory.
#[derive(Default)]
struct Held {
    user: Option<SharedCombine>,
    bytes: [Vec<usize>; 2],
}

impl Given {
    /// A call whose blocks have `count` elements, unless a table says otherwise.
    #[inline(always)]
    pub fn new(
        collective: Collective,
        send: *const c_void,
        receive: *mut c_void,
        count: usize,
        datatype: tiercoll_type,
    ) -> Self {
        let buffers = [send as usize, receive as usize];
        Self { collective, buffers, count, datatype, op: 0, root: 0, tables: [Table::NONE; 2] }
    }

    #[inline(always)]
    pub fn barrier() -> Self {
        Self::new(Barrier, ptr::null(), ptr::null_mut(), 0, TIERCOLL_UINT8)
    }

    #[inline(always)]
    pub fn rooted(self, root: c_int) -> Self {
        Self { root, ..self }
    }

    #[inline(always)]
    pub fn reducing(self, op: tiercoll_op) -> Self {
        Self { op, ..self }
    }

    #[inline(always)]
    pub fn laid_out(self, send: Table, receive: Table) -> Self {
        Self { tables: [send, receive], ..self }
    }

    /// Makes a blocking call.
    ///
    /// # Safety
    /// The pointers are null or what `tiercoll.h` asks for, and no other thread is using the team.
    #[inline(always)]
    pub unsafe fn run(self, team: *mut tiercoll_team) -> tiercoll_status {
        let has_kernel = types::element(self.datatype).is_some() && types::predefined(self.op).is_some();
        // SAFETY: the caller's promises.
        unsafe {
            if has_kernel || !self.collective.reduces() {
                self.block(team)
            } else {
                { self }.block_apart(team)
            }
        }
    }

    /// Out of line, so that the other calls have no operation to hold and to drop.
    #[cold]
    #[inline(never)]
    unsafe fn block_apart(&self, team: *mut tiercoll_team) -> tiercoll_status {
        // SAFETY: the caller's promises.
        unsafe { self.block(team) }
    }

    #[inline(always)]
    unsafe fn block(self, team: *mut tiercoll_team) -> tiercoll_status {
        guard(
            #[inline(always)]
            // SAFETY: the caller's promises.
            || unsafe {
                let (team, mut held) = (communicator(team)?, Held::default());
                team.run_raw(&self.arguments(team, &mut held)?)
            },
        )
    }

    /// Starts a non-blocking call, or prepares a persistent one.
    ///
    /// # Safety
    /// As for [`run`](Self::run), until the call has ended.
    #[inline(never)]
    pub unsafe fn request(
        self,
        team: *mut tiercoll_team,
        request: *mut *mut tiercoll_request,
        is_persistent: bool,
    ) -> tiercoll_status {
        // SAFETY: the caller's promises.
        guard(|| unsafe {
            let (out, team, mut held) =
                (Out::handle(request, "request")?, communicator(team)?, Held::default());
            let arguments = self.arguments(team, &mut held)?;
            let flight =
                if is_persistent { team.persist_raw(&arguments) } else { team.start_raw(&arguments) }?;
            out.give(tiercoll_request { flight, is_persistent });
            Ok(())
        })
    }

    #[inline(always)]
    unsafe fn arguments<'a>(self, team: &Communicator, held: &'a mut Held) -> Result<Arguments<'a>> {
        let Self { collective, mut buffers, mut count, datatype, op, tables, .. } = self;
        let (root, size) = (natural(self.root, "root")?, types::size(datatype)?);
        let operator = match (types::element(datatype), types::predefined(op)) {
            _ if !collective.reduces() => None,
            (Some(element), Some(op)) => Some(Operator::Predefined(element, op)),
            _ => Some(Operator::User(held.user.insert(operations::find(op, datatype)?), size)),
        };

        let absent = usize::from(matches!(collective, Scatter | Scatterv));
        if buffers[1 - absent] == IN_PLACE {
            return Err(invalid(misplaced(collective)));
        }
        let in_place = buffers[absent] == IN_PLACE;
        if in_place {
            buffers[absent] = buffers[1 - absent];
        }

        let is_root = root == team.rank();
        let (lists_sent, lists_received) = match collective {
            Gatherv => (false, is_root),
            Scatterv => (is_root, false),
            Allgatherv => (false, true),
            ReduceScatter => (true, false),
            Alltoallv | Alltoallw => (!in_place, true),
            _ => (false, false),
        };
        let ([sent, received], mut layouts) = (&mut held.bytes, [Layout::NONE; 2]);
        // SAFETY: the caller's promise.
        unsafe {
            if lists_sent {
                layouts[0] = tables[0].layout(collective, team.ranks(), sent)?;
            }
            if lists_received {
                layouts[1] = tables[1].layout(collective, team.ranks(), received)?;
            }
        }
        if collective == ReduceScatter {
            count = layouts[0].counts[team.rank()];
        }
        let side = |index: usize| Side {
            address: buffers[index],
            length: Length::Block(count),
            layout: layouts[index],
        };
        Ok(Arguments { collective, root, size, sides: [side(0), side(1)], in_place, operator })
    }
}

#[cold]
fn misplaced(collective: Collective) -> String {
    let buffer = match collective {
        Bcast => "its buffer",
        Scatter | Scatterv => "the send buffer",
        _ => "the receive buffer",
    };
    format!("{collective}: TIERCOLL_IN_PLACE cannot be {buffer}")
}
