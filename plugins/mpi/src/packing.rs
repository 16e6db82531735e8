//! Packing and unpacking the types that are not dense, at any size: with our own loops, or else by the host.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tiercoll::gpu::DeviceRange;
use tiercoll::{Error, Span};

use crate::datatype::Layout;
use crate::{Handle, Result, host, strided};

/// The most bytes that are given to the host as an `int`.
const PIECE: usize = 1 << 30;

/// Whether a GPU's runtime was loaded when a communicator was set up, as it must be for buffers to be on a device.
static HAS_GPU: AtomicBool = AtomicBool::new(false);

/// Looks for a GPU's runtime, before each call that may set a communicator up.
#[cold]
pub(crate) fn look_for_gpu() {
    HAS_GPU.fetch_or(tiercoll::topology::gpu_runtime().is_some(), Relaxed);
}

/// A count and a datatype to give to the host. A type that was made for it is freed with it.
pub(crate) struct Shape {
    pub count: c_int,
    pub datatype: Handle,
    made: bool,
}

impl Shape {
    /// Any number of bytes.
    #[inline]
    pub fn bytes(len: usize) -> Result<Self> {
        if len <= PIECE {
            return Ok(Self { count: len as c_int, datatype: host().byte, made: false });
        }
        Self::blocks((0..len).step_by(PIECE).map(|at| (at as i64, PIECE.min(len - at) as c_int)), host().byte)
    }

    /// Blocks of a live type, each a displacement in bytes and a count.
    #[cold]
    fn blocks(blocks: impl Iterator<Item = (i64, c_int)>, part: Handle) -> Result<Self> {
        let (host, mut datatype) = (host(), 0);
        let (starts, counts): (Vec<_>, Vec<_>) = blocks.unzip();
        // SAFETY: both arrays have the length that is passed.
        unsafe {
            let create = host.mpi.Type_create_hindexed;
            let code = create(starts.len() as c_int, counts.as_ptr(), starts.as_ptr(), part, &mut datatype);
            host.check("MPI_Type_create_hindexed", code)?;
            host.check("MPI_Type_commit", (host.mpi.Type_commit)(&mut datatype))?;
        }
        Ok(Self { count: 1, datatype, made: true })
    }
}

impl Drop for Shape {
    #[inline]
    fn drop(&mut self) {
        if self.made {
            // SAFETY: the type is ours, and the host keeps it for transfers under way.
            unsafe { (host().mpi.Type_free)(&mut self.datatype) };
        }
    }
}

/// Which way bytes go between a typed buffer and their packed form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Pack,
    Unpack,
}

/// How a copy of typed elements holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// With no gaps.
    Packed,
    /// As the kernels take value-index pairs: as C lays them out, padding and all.
    Padded,
}

impl Form {
    /// The bytes that one element takes.
    #[inline]
    pub fn bytes(self, layout: &Layout) -> usize {
        if self == Self::Packed { layout.size } else { layout.extent as usize }
    }
}

/// Whether the pairs that would fill `padded` are better read where they lie, padding and all, than copied.
/// The last pair's padding need not exist, but cannot fault on the page of its fields.
#[inline]
pub(crate) fn reads_as_padded(layout: &Layout, padded: Span) -> bool {
    const PAGE: usize = 4096;
    let last = padded.address() + padded.len() - 1;
    padded.len() > PAGE && last % PAGE >= layout.extent as usize - layout.reach && !HAS_GPU.load(Relaxed)
}

/// Like [`convert`], for either form and a buffer that may be on a GPU, where the host may not be able to reach it.
/// Where there is a GPU, a type that is not within one of its allocations is left to the host: it may span several.
#[inline]
pub(crate) unsafe fn convert_anywhere(
    direction: Direction,
    buffer: usize,
    layout: &Layout,
    (form, packed): (Form, Span),
    communicator: Handle,
) -> Result {
    let count = packed.len() / form.bytes(layout);
    // SAFETY: the caller's promise, and a copy of the range is host memory that holds all the elements.
    unsafe {
        let in_host_memory = |buffer: usize| {
            match form {
                Form::Packed => convert(direction, buffer, layout, (packed, count), communicator)?,
                Form::Padded => convert_pairs(direction, buffer, layout, (packed, count)),
            }
            Ok(())
        };
        if !HAS_GPU.load(Relaxed) {
            return in_host_memory(buffer);
        }
        let last = layout.extent.wrapping_mul(count as isize - 1);
        let lowest = layout.start(buffer).wrapping_add_signed(last.min(0));
        let at = |copy: usize| in_host_memory(buffer.wrapping_sub(lowest).wrapping_add(copy));
        match (DeviceRange::find(Span::new(lowest, layout.reach + last.unsigned_abs()))?, direction) {
            (None, _) if form == Form::Packed => {
                convert_by_host(direction, buffer, layout, packed, communicator)
            }
            (None, _) => in_host_memory(buffer),
            (Some(range), Direction::Pack) => range.read(at),
            (Some(range), Direction::Unpack) => range.write(at),
        }
    }
}

/// Like [`convert`], for pairs of a value and an `int` in their padded form. The padding in `buffer` is not touched:
/// the program may keep something else there, and the last pair's need not exist.
unsafe fn convert_pairs(
    direction: Direction,
    buffer: usize,
    layout: &Layout,
    (padded, count): (Span, usize),
) {
    const INDEX: usize = size_of::<c_int>();
    let (typed, flat) = (buffer as *mut u8, padded.address() as *mut u8);
    let (to, from) = if direction == Direction::Pack { (flat, typed) } else { (typed, flat) };
    // SAFETY: both sides have the pairs' fields, which begin and end each pair's reach, and `padded` has it all.
    unsafe {
        if direction == Direction::Pack {
            flat.write_bytes(0, padded.len());
        }
        let copy_fields = |value_bytes: usize| {
            for value in (0..count).map(|pair| pair * Form::Padded.bytes(layout)) {
                let index = value + layout.reach - INDEX;
                to.add(value).copy_from_nonoverlapping(from.add(value), value_bytes);
                to.add(index).copy_from_nonoverlapping(from.add(index), INDEX);
            }
        };
        // A constant length makes each copy one move.
        match layout.size - INDEX {
            8 => copy_fields(8),
            other => copy_fields(other),
        }
    }
}

/// Moves the `count` elements that make up `packed` from or to the typed `buffer`.
///
/// # Safety
/// They are apart, in host memory that is valid for those elements, and the type and `communicator` are alive.
#[inline]
pub(crate) unsafe fn convert(
    direction: Direction,
    buffer: usize,
    layout: &Layout,
    (packed, count): (Span, usize),
    communicator: Handle,
) -> Result {
    let (typed, flat) = (layout.start(buffer) as *mut u8, packed.address() as *mut u8);
    // SAFETY: the caller's promise.
    unsafe {
        match (layout.is_dense(count), &layout.runs) {
            (true, _) if direction == Direction::Pack => flat.copy_from_nonoverlapping(typed, packed.len()),
            (true, _) => flat.copy_to_nonoverlapping(typed, packed.len()),
            (false, Some(runs)) => {
                strided::convert(direction, (layout, runs), buffer, packed.address(), count)
            }
            (false, None) => convert_by_host(direction, buffer, layout, packed, communicator)?,
        }
    }
    Ok(())
}

/// Like [`convert`], for any type and any memory that the host can reach.
#[inline(never)]
unsafe fn convert_by_host(
    direction: Direction,
    buffer: usize,
    layout: &Layout,
    packed: Span,
    communicator: Handle,
) -> Result {
    let each = (PIECE / layout.size).max(1);
    (0..packed.chunks(each * layout.size)).try_for_each(|index| {
        let (buffer, piece) =
            (layout.at(buffer, (index * each) as isize), packed.chunk(index, each * layout.size));
        // SAFETY: the piece is a whole number of the caller's elements.
        unsafe { convert_piece(direction, buffer, layout, piece, communicator) }
    })
}

/// Like [`convert_by_host`], for at most [`PIECE`] bytes or one element.
unsafe fn convert_piece(
    direction: Direction,
    buffer: usize,
    layout: &Layout,
    packed: Span,
    communicator: Handle,
) -> Result {
    /// Any address but 0 would do.
    const ORIGIN: usize = 4096;
    let (host, address, len) = (host(), packed.address(), packed.len());
    let count = (len / layout.size) as c_int;
    // MPICH 4.0 refuses to pack `MPI_BOTTOM`, so it is given another address and a type that leads back.
    let (buffer, typed) = match (buffer, host.open_mpi.ompi_datatype_sndrcv) {
        (0, None) => (ORIGIN, Shape::blocks([(-(ORIGIN as i64), count)].into_iter(), layout.handle)?),
        // Open MPI takes a resized `MPI_PACKED` for flat memory, unless another type is wrapped around it.
        (_, Some(_)) if layout.size == 1 => (buffer, Shape::blocks([(0, count)].into_iter(), layout.handle)?),
        _ => (buffer, Shape { count, datatype: layout.handle, made: false }),
    };
    let (count, datatype) = (typed.count as usize, typed.datatype);
    // SAFETY: the caller's promise, and each count fits the parameter that takes it.
    let code = unsafe {
        if let Some(copy) = host.open_mpi.ompi_datatype_sndrcv {
            // Open MPI has no large-count MPI_Pack, but its typed copy has no limit on an element's size.
            let bytes = Shape::bytes(len)?;
            let flat = if len <= PIECE { host.packed } else { bytes.datatype };
            match direction {
                Direction::Pack => copy(buffer, count, datatype, address, bytes.count as usize, flat),
                Direction::Unpack => copy(address, bytes.count as usize, flat, buffer, count, datatype),
            }
        } else if let (Some(pack), Some(unpack)) = (host.mpi.Pack_c, host.mpi.Unpack_c) {
            let (count, len) = (count as i64, len as i64);
            match direction {
                Direction::Pack => pack(buffer, count, datatype, address, len, &mut 0, communicator),
                Direction::Unpack => unpack(address, len, &mut 0, buffer, count, datatype, communicator),
            }
        } else {
            let too_long = |_| Error::Failed(format!("this MPI cannot pack an element of {len} bytes"));
            let (count, len) = (count as c_int, c_int::try_from(len).map_err(too_long)?);
            match direction {
                Direction::Pack => {
                    (host.mpi.Pack)(buffer, count, datatype, address, len, &mut 0, communicator)
                }
                Direction::Unpack => {
                    (host.mpi.Unpack)(address, len, &mut 0, buffer, count, datatype, communicator)
                }
            }
        }
    };
    host.check("packing", code)
}
