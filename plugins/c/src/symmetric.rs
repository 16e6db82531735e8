//! Symmetric memory, and the one-sided calls on it.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use tiercoll::raw::Symmetric;
use tiercoll::symmetric::{Allocation, Kind};
use tiercoll::{Comparison, Result, Span, Update};

use crate::status::{Out, free, given, guard, invalid, lent, natural, null, tiercoll_status};
use crate::teams::{TIERCOLL_NONE, communicator, tiercoll_team};
use crate::types::{size, tiercoll_type};

/// This rank's part of a symmetric allocation. Any number of threads may use it at once.
///
/// One-sided calls name a place in another rank's part by the address of the same place in this rank's. Their ranks
/// are those of the team that made the allocation.
pub struct tiercoll_symmetric(Symmetric);

/// How a signal is changed.
pub type tiercoll_update = u32;

/// The value replaces the signal's.
pub const TIERCOLL_SIGNAL_SET: tiercoll_update = 301;
/// The value is added to the signal's.
pub const TIERCOLL_SIGNAL_ADD: tiercoll_update = 302;

/// How a signal must compare with a value, as unsigned numbers.
pub type tiercoll_comparison = u32;

/// `signal == value`.
pub const TIERCOLL_CMP_EQ: tiercoll_comparison = 401;
/// `signal != value`.
pub const TIERCOLL_CMP_NE: tiercoll_comparison = 402;
/// `signal > value`.
pub const TIERCOLL_CMP_GT: tiercoll_comparison = 403;
/// `signal >= value`.
pub const TIERCOLL_CMP_GE: tiercoll_comparison = 404;
/// `signal < value`.
pub const TIERCOLL_CMP_LT: tiercoll_comparison = 405;
/// `signal <= value`.
pub const TIERCOLL_CMP_LE: tiercoll_comparison = 406;

fn update_of(update: tiercoll_update, value: u64) -> Result<Update> {
    match update {
        TIERCOLL_SIGNAL_SET => Ok(Update::Set(value)),
        TIERCOLL_SIGNAL_ADD => Ok(Update::Add(value)),
        _ => Err(invalid(format_args!("{update} is neither TIERCOLL_SIGNAL_SET nor TIERCOLL_SIGNAL_ADD"))),
    }
}

fn comparison_of(comparison: tiercoll_comparison) -> Result<Comparison> {
    Ok(match comparison {
        TIERCOLL_CMP_EQ => Comparison::Equal,
        TIERCOLL_CMP_NE => Comparison::NotEqual,
        TIERCOLL_CMP_GT => Comparison::Greater,
        TIERCOLL_CMP_GE => Comparison::GreaterOrEqual,
        TIERCOLL_CMP_LT => Comparison::Less,
        TIERCOLL_CMP_LE => Comparison::LessOrEqual,
        _ => return Err(invalid(format_args!("{comparison} is not one of the comparisons TIERCOLL_CMP_*"))),
    })
}

/// The offset in `window` of the argument `name`.
fn offset<T>(window: &Allocation, place: *const T, name: &str) -> Result<usize> {
    let offset =
        place.addr().checked_sub(window.span().address()).filter(|&offset| offset <= window.span().len());
    offset.ok_or_else(|| invalid(format_args!("the argument `{name}` does not point into the window")))
}

/// The `count` elements at the argument `name`.
fn local(start: *const c_void, count: usize, datatype: tiercoll_type, name: &str) -> Result<Span> {
    if start.is_null() && count > 0 {
        return Err(null(name));
    }
    Ok(Span::new(start as usize, count.saturating_mul(size(datatype)?)))
}

/// Runs the body of an entry point on the argument `window`.
///
/// # Safety
/// It is null or an allocation.
#[inline]
unsafe fn on(window: *const tiercoll_symmetric, body: impl FnOnce(&Allocation) -> Result) -> tiercoll_status {
    // SAFETY: the caller's promise.
    guard(|| unsafe { lent(window, "window") }?.0.call(body))
}

/// # Safety
/// The pointers are null or valid.
unsafe fn allocate(
    team: *mut tiercoll_team,
    bytes: usize,
    kind: Kind,
    made: *mut *mut tiercoll_symmetric,
) -> tiercoll_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (out, team) = unsafe { (Out::handle(made, "made")?, communicator(team)?) };
        team.allocate_raw(bytes, kind).map(|memory| out.give(tiercoll_symmetric(memory)))
    })
}

/// Gives every rank `bytes` of zeroes, on which large collectives work in place. It is a blocking collective call. If
/// a rank lacks the memory or asks for another size, all get the same error, and the team can go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_allocate_buffer(
    team: *mut tiercoll_team,
    bytes: usize,
    made: *mut *mut tiercoll_symmetric,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers.
    unsafe { allocate(team, bytes, Kind::Buffer, made) }
}

/// Like tiercoll_allocate_buffer, for memory that also takes one-sided calls. A window keeps the job until it is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_allocate_window(
    team: *mut tiercoll_team,
    bytes: usize,
    made: *mut *mut tiercoll_symmetric,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers.
    unsafe { allocate(team, bytes, Kind::Window, made) }
}

/// The start of this rank's part, which is aligned to a page, or NULL if `memory` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_symmetric_base(memory: *const tiercoll_symmetric) -> *mut c_void {
    // SAFETY: the program passes null or an allocation.
    unsafe { memory.as_ref() }.map_or(null_mut(), |memory| memory.0.span().address() as _)
}

/// Frees this rank's part, unless `*memory` is NULL, and clears `*memory`. It waits for no other rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_symmetric_free(memory: *mut *mut tiercoll_symmetric) -> tiercoll_status {
    // SAFETY: the program passes null or a valid pointer, to null or an allocation that no call is using.
    guard(|| unsafe { given(memory, "memory").map(|memory| free(memory)) })
}

/// Copies `count` elements from any main memory to `to` in the part of `rank`. On return `from` is free again, but the
/// data may still be on its way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_put(
    window: *const tiercoll_symmetric,
    to: *mut c_void,
    from: *const c_void,
    count: usize,
    datatype: tiercoll_type,
    rank: c_int,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers, and keeps its accesses apart.
    unsafe {
        on(window, |window| {
            window.put(
                natural(rank, "rank")?,
                offset(window, to, "to")?,
                local(from, count, datatype, "from")?,
            )
        })
    }
}

/// Copies `count` elements from `from` in the part of `rank` to any main memory. On return they are there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_get(
    window: *const tiercoll_symmetric,
    to: *mut c_void,
    from: *const c_void,
    count: usize,
    datatype: tiercoll_type,
    rank: c_int,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers, and keeps its accesses apart.
    unsafe {
        on(window, |window| {
            window.get(
                natural(rank, "rank")?,
                offset(window, from, "from")?,
                local(to, count, datatype, "to")?,
            )
        })
    }
}

/// Like tiercoll_put and then tiercoll_signal. Whoever sees the update also sees the data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_put_signal(
    window: *const tiercoll_symmetric,
    to: *mut c_void,
    from: *const c_void,
    count: usize,
    datatype: tiercoll_type,
    signal: *mut u64,
    value: u64,
    update: tiercoll_update,
    rank: c_int,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers, and keeps its accesses apart.
    unsafe {
        on(window, |window| {
            let (to, from) = (offset(window, to, "to")?, local(from, count, datatype, "from")?);
            let signal = (window, offset(window, signal, "signal")?);
            window.put_signal(natural(rank, "rank")?, to, from, signal, update_of(update, value)?)
        })
    }
}

/// Atomically updates `signal`, an aligned word of the window, in the part of `rank`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_signal(
    window: *const tiercoll_symmetric,
    signal: *mut u64,
    value: u64,
    update: tiercoll_update,
    rank: c_int,
) -> tiercoll_status {
    // SAFETY: the program passes null or a window, and uses the word only as a signal.
    unsafe {
        on(window, |window| {
            window.signal(
                natural(rank, "rank")?,
                offset(window, signal, "signal")?,
                update_of(update, value)?,
            )
        })
    }
}

/// Reads this rank's `signal`, after applying what other nodes have sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_signal_fetch(
    window: *const tiercoll_symmetric,
    signal: *const u64,
    seen: *mut u64,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers, and uses the word only as a signal.
    unsafe {
        on(window, |window| {
            let out = Out::new(seen, "seen", 0)?;
            window.signal_fetch(offset(window, signal, "signal")?).map(|value| out.set(value))
        })
    }
}

/// Waits until this rank's `signal` compares so with `value`, and leaves the value that did in `*seen`, unless `seen` is
/// NULL. It fails once `sender` has ended. If that is TIERCOLL_NONE, it fails once any rank of the team has died, or
/// all the others have ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_signal_wait_until(
    window: *const tiercoll_symmetric,
    signal: *const u64,
    comparison: tiercoll_comparison,
    value: u64,
    sender: c_int,
    seen: *mut u64,
) -> tiercoll_status {
    // SAFETY: the program passes null or valid pointers, and uses the word only as a signal.
    unsafe {
        on(window, |window| {
            let sender = (sender != TIERCOLL_NONE).then(|| natural(sender, "sender")).transpose()?;
            let signal = offset(window, signal, "signal")?;
            let value = window.signal_wait_until(signal, comparison_of(comparison)?, value, sender)?;
            if !seen.is_null() {
                seen.write(value);
            }
            Ok(())
        })
    }
}

/// Has each rank receive this process's earlier puts and signals before its later ones, in any window of the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_fence(window: *const tiercoll_symmetric) -> tiercoll_status {
    // SAFETY: the program passes null or a window.
    unsafe { on(window, |window| window.context().fence()) }
}

/// Waits until this process's earlier puts and signals have landed, on any rank and in any window of the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_quiet(window: *const tiercoll_symmetric) -> tiercoll_status {
    // SAFETY: the program passes null or a window.
    unsafe { on(window, |window| window.context().quiet()) }
}
