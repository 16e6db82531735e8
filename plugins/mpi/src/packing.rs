//! Having the host pack and unpack the types that are not dense, at any size.

use std::ffi::c_int;

use tiercoll::{Error, Span};

use crate::datatype::Layout;
use crate::{Handle, Result, host};

/// The most bytes that are given to the host as an `int`.
const PIECE: usize = 1 << 30;

/// Memory with unspecified contents, aligned for any predefined type.
pub(crate) struct Buffer(pub Span);

impl Buffer {
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: `malloc` takes any size.
        match unsafe { libc::malloc(len.max(1)) } as usize {
            0 => Err(Error::Failed(format!("no memory to pack {len} bytes"))),
            address => Ok(Self(Span::new(address, len))),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc`.
        unsafe { libc::free(self.0.address() as _) }
    }
}

/// Any number of bytes as a count and a datatype.
pub(crate) struct Bytes {
    pub count: c_int,
    pub datatype: Handle,
}

impl Bytes {
    #[inline]
    pub fn new(len: usize) -> Result<Self> {
        if len <= PIECE { Ok(Self { count: len as c_int, datatype: host().byte }) } else { Self::derive(len) }
    }

    #[cold]
    fn derive(len: usize) -> Result<Self> {
        let (host, mut datatype) = (host(), 0);
        let starts: Vec<i64> = (0..len as i64).step_by(PIECE).collect();
        let lengths: Vec<c_int> = starts.iter().map(|&at| PIECE.min(len - at as usize) as c_int).collect();
        // SAFETY: both arrays have the length that is passed.
        unsafe {
            let create = host.mpi.Type_create_hindexed;
            let code =
                create(starts.len() as c_int, lengths.as_ptr(), starts.as_ptr(), host.byte, &mut datatype);
            host.check("MPI_Type_create_hindexed", code)?;
            host.check("MPI_Type_commit", (host.mpi.Type_commit)(&mut datatype))?;
        }
        Ok(Self { count: 1, datatype })
    }
}

impl Drop for Bytes {
    #[inline]
    fn drop(&mut self) {
        if self.datatype != host().byte {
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

/// Moves the elements that make up `packed` from or to the typed `buffer`.
///
/// # Safety
/// Both are valid for those elements, and the type and `communicator` are alive.
pub(crate) unsafe fn convert(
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

/// Like [`convert`], for at most [`PIECE`] bytes or one element.
unsafe fn convert_piece(
    direction: Direction,
    buffer: usize,
    layout: &Layout,
    packed: Span,
    communicator: Handle,
) -> Result {
    let (host, datatype) = (host(), layout.handle);
    let (count, address, len) = (packed.len() / layout.size, packed.address(), packed.len());
    // SAFETY: the caller's promise, and each count fits the parameter that takes it.
    let code = unsafe {
        if let Some(copy) = host.open_mpi.ompi_datatype_sndrcv {
            // Open MPI has no large-count MPI_Pack, but its typed copy has no limit on an element's size.
            let bytes = Bytes::new(len)?;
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
