//! The program's own reduction operations.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::copy;
use std::sync::{Arc, Mutex};

use tiercoll::raw::SharedCombine;
use tiercoll::{Combine, Error, Op, Result, Span};

use crate::status::{Out, given, guard, invalid, null, tiercoll_status};
use crate::types::{self, tiercoll_op, tiercoll_type};

/// Sets `right[i]` to `left[i] op right[i]` for `count` elements, which are aligned to 64 bytes. It runs on
/// whichever thread advances the call, and must not call tiercoll.
pub type tiercoll_function =
    Option<unsafe extern "C" fn(left: *const c_void, right: *mut c_void, count: usize, context: *mut c_void)>;

struct Operations {
    living: BTreeMap<tiercoll_op, (SharedCombine, tiercoll_type)>,
    /// No number is used twice, so a freed one is refused.
    latest: tiercoll_op,
}

static OPERATIONS: Mutex<Operations> = Mutex::new(Operations { living: BTreeMap::new(), latest: 1000 });

/// How many bytes the function is given at a time, unless one element has more.
const PIECE: usize = 4096;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is reached through pointers")] [u8; 64]);

struct Function {
    call: unsafe extern "C" fn(*const c_void, *mut c_void, usize, *mut c_void),
    context: usize,
    size: usize,
    commutes: bool,
}

impl Combine for Function {
    /// The spans may have any alignment and neither operand may be changed, so the function works on copies.
    unsafe fn combine(&self, to: Span, left: Span, right: Span) {
        const LINES: usize = PIECE / size_of::<Line>();
        let (mut small, mut large) =
            (std::mem::MaybeUninit::<[Line; 2 * LINES]>::uninit(), Vec::<Line>::new());
        let piece = (PIECE / self.size).max(1) * self.size;
        let lines = piece.div_ceil(size_of::<Line>());
        let room: *mut Line = if lines <= LINES {
            small.as_mut_ptr().cast()
        } else {
            large.reserve_exact(2 * lines);
            large.as_mut_ptr()
        };
        for index in 0..to.chunks(piece) {
            let [to, left, right] = [to, left, right].map(|span| span.chunk(index, piece));
            // SAFETY: the spans are valid, each half of the room holds a piece, and the program vouches for `call`.
            unsafe {
                let (one, other) = (room.cast::<u8>(), room.add(lines).cast::<u8>());
                copy(left.address() as *const u8, one, to.len());
                copy(right.address() as *const u8, other, to.len());
                (self.call)(one.cast(), other.cast(), to.len() / self.size, self.context as _);
                copy(other, to.address() as *mut u8, to.len());
            }
        }
    }

    fn commutes(&self) -> bool {
        self.commutes
    }

    fn op(&self) -> Option<Op> {
        None
    }
}

/// Makes an associative operation on elements of `datatype`. Unless it `commutes`, its left operand always stems
/// from lower ranks than its right one. `context` is passed to `function`, and must outlast the calls that use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_op_create(
    function: tiercoll_function,
    context: *mut c_void,
    datatype: tiercoll_type,
    commutes: c_int,
    op: *mut tiercoll_op,
) -> tiercoll_status {
    guard(|| {
        // SAFETY: the program passes null or a valid pointer.
        let out = unsafe { Out::new(op, "op", 0) }?;
        let (call, size) = (function.ok_or_else(|| null("function"))?, types::size(datatype)?);
        let function = Arc::new(Function { call, context: context as usize, size, commutes: commutes != 0 });
        let Operations { living, latest } = &mut *OPERATIONS.lock().unwrap();
        *latest =
            latest.checked_add(1).ok_or_else(|| Error::Failed("all operations' numbers are used".into()))?;
        living.insert(*latest, (function, datatype));
        out.set(*latest);
        Ok(())
    })
}

/// Frees an operation, and clears `*op`. Requests that use it keep it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tiercoll_op_free(op: *mut tiercoll_op) -> tiercoll_status {
    guard(|| {
        // SAFETY: the program passes null or a valid pointer.
        let op = unsafe { given(op, "op") }?;
        let removed = OPERATIONS.lock().unwrap().living.remove(op);
        removed
            .ok_or_else(|| invalid(format_args!("{op} is not from tiercoll_op_create, or has been freed")))?;
        *op = 0;
        Ok(())
    })
}

/// The operation `op`, which is not one of the kernels', for a call on `datatype`.
#[cold]
pub(crate) fn find(op: tiercoll_op, datatype: tiercoll_type) -> Result<SharedCombine> {
    match (OPERATIONS.lock().unwrap().living.get(&op), types::predefined(op)) {
        (Some((combine, own)), _) if *own == datatype => Ok(combine.clone()),
        (Some(_), _) => Err(invalid("the operation was created for another type")),
        (None, Some(op)) => Err(invalid(format_args!("{op} is not defined on a type from tiercoll_bytes"))),
        (None, None) => Err(invalid(format_args!("{op} is not a tiercoll_op, or has been freed"))),
    }
}
