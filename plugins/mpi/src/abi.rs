//! The three binary interfaces of MPI, as their `mpi.h` files define them on 64-bit Linux.

use std::ffi::{c_char, c_int};

use tiercoll::{Element, Op};

use crate::{Host, Library};

const _: () = assert!(size_of::<usize>() == 8 && cfg!(target_endian = "little"), "handles are read as words");

/// Any MPI handle. MPICH's are 32 bits wide, and fill the low half.
pub type Handle = usize;

/// A binary interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Open MPI, whose predefined handles are the addresses of symbols.
    OpenMpi,
    /// MPICH, MVAPICH and Intel MPI.
    Mpich,
    /// The standard ABI of MPI 5.
    Standard,
}

/// A predefined handle: its symbol in Open MPI less `ompi_mpi_`, and its values in MPICH and the standard ABI.
#[derive(Clone, Copy)]
pub(crate) struct Predefined(&'static str, Handle, Handle);

impl Predefined {
    pub const WORLD: Self = Self("comm_world", 0x4400_0000, 0x101);
    pub const SELF: Self = Self("comm_self", 0x4400_0001, 0x102);
    pub const COMM_NULL: Self = Self("comm_null", 0x0400_0000, 0x100);
    pub const DATATYPE_NULL: Self = Self("datatype_null", 0x0c00_0000, 0x200);
    pub const INFO_NULL: Self = Self("info_null", 0x1c00_0000, 0x130);
    pub const BYTE: Self = Self("byte", 0x4c00_010d, 0x247);
    pub const PACKED: Self = Self("packed", 0x4c00_010f, 0x207);
    pub const ERRORS_RETURN: Self = Self("errors_return", 0x5400_0001, 0x143);

    /// Its handle, or 0 if the host lacks it.
    pub fn handle(self, library: &Library) -> Handle {
        match library.family {
            Family::OpenMpi => library.data(&format!("ompi_mpi_{}", self.0)).unwrap_or(0),
            Family::Mpich => self.1,
            Family::Standard => self.2,
        }
    }
}

/// The predefined operations. `None` marks those that no collective accepts.
pub(crate) const OPERATIONS: [(Predefined, Option<Op>); 15] = [
    (Predefined("op_max", 0x5800_0001, 0x23), Some(Op::Max)),
    (Predefined("op_min", 0x5800_0002, 0x22), Some(Op::Min)),
    (Predefined("op_sum", 0x5800_0003, 0x21), Some(Op::Sum)),
    (Predefined("op_prod", 0x5800_0004, 0x24), Some(Op::Product)),
    (Predefined("op_land", 0x5800_0005, 0x30), Some(Op::LogicalAnd)),
    (Predefined("op_band", 0x5800_0006, 0x28), Some(Op::BitAnd)),
    (Predefined("op_lor", 0x5800_0007, 0x31), Some(Op::LogicalOr)),
    (Predefined("op_bor", 0x5800_0008, 0x29), Some(Op::BitOr)),
    (Predefined("op_lxor", 0x5800_0009, 0x32), Some(Op::LogicalXor)),
    (Predefined("op_bxor", 0x5800_000a, 0x2a), Some(Op::BitXor)),
    (Predefined("op_minloc", 0x5800_000b, 0x38), Some(Op::MinLoc)),
    (Predefined("op_maxloc", 0x5800_000c, 0x39), Some(Op::MaxLoc)),
    (Predefined("op_replace", 0x5800_000d, 0x3c), None),
    (Predefined("op_no_op", 0x5800_000e, 0x3d), None),
    (Predefined("op_null", 0x1800_0000, 0x20), None),
];

/// The elements that a predefined type may have. Its extent picks one, since Fortran's sizes vary by build.
type Candidates = &'static [Element];

/// The predefined types that have kernels. The host reduces the others: `long double`, `REAL16`, and `LOGICAL`,
/// whose true value is the Fortran compiler's choice.
pub(crate) const DATATYPES: &[(Predefined, Candidates)] = {
    use Element::*;
    const SIGNED: Candidates = &[I8, I16, I32, I64, I128];
    const UNSIGNED: Candidates = &[U8, U16, U32, U64];
    const FLOAT: Candidates = &[F16, F32, F64];
    const COMPLEX: Candidates = &[ComplexF32, ComplexF64];
    const PAIR: Candidates = &[F32Pair, F64Pair];
    &[
        (Predefined("char", 0x4c00_0101, 0x243), if c_char::MIN == 0 { UNSIGNED } else { SIGNED }),
        (Predefined("signed_char", 0x4c00_0118, 0x244), SIGNED),
        (Predefined("short", 0x4c00_0203, 0x208), SIGNED),
        (Predefined("int", 0x4c00_0405, 0x209), SIGNED),
        (Predefined("long", 0x4c00_0807, 0x20a), SIGNED),
        (Predefined("long_long_int", 0x4c00_0809, 0x20b), SIGNED),
        (Predefined("int8_t", 0x4c00_0137, 0x240), SIGNED),
        (Predefined("int16_t", 0x4c00_0238, 0x248), SIGNED),
        (Predefined("int32_t", 0x4c00_0439, 0x250), SIGNED),
        (Predefined("int64_t", 0x4c00_083a, 0x258), SIGNED),
        (Predefined("aint", 0x4c00_0843, 0x201), SIGNED),
        (Predefined("offset", 0x4c00_0844, 0x203), SIGNED),
        (Predefined("count", 0x4c00_0845, 0x202), SIGNED),
        (Predefined("integer", 0x4c00_041b, 0x219), SIGNED),
        (Predefined("integer1", 0x4c00_012d, 0x2c1), SIGNED),
        (Predefined("integer2", 0x4c00_022f, 0x2c9), SIGNED),
        (Predefined("integer4", 0x4c00_0430, 0x2d1), SIGNED),
        (Predefined("integer8", 0x4c00_0831, 0x2d9), SIGNED),
        (Predefined("integer16", 0x4c00_1032, 0x2e1), SIGNED),
        (Predefined::BYTE, UNSIGNED),
        (Predefined("unsigned_char", 0x4c00_0102, 0x245), UNSIGNED),
        (Predefined("unsigned_short", 0x4c00_0204, 0x20c), UNSIGNED),
        (Predefined("unsigned", 0x4c00_0406, 0x20d), UNSIGNED),
        (Predefined("unsigned_long", 0x4c00_0808, 0x20e), UNSIGNED),
        (Predefined("unsigned_long_long", 0x4c00_0819, 0x20f), UNSIGNED),
        (Predefined("uint8_t", 0x4c00_013b, 0x241), UNSIGNED),
        (Predefined("uint16_t", 0x4c00_023c, 0x249), UNSIGNED),
        (Predefined("uint32_t", 0x4c00_043d, 0x251), UNSIGNED),
        (Predefined("uint64_t", 0x4c00_083e, 0x259), UNSIGNED),
        (Predefined("c_bool", 0x4c00_013f, 0x238), &[Bool]),
        (Predefined("cxx_bool", 0x4c00_0133, 0x239), &[Bool]),
        (Predefined("float", 0x4c00_040a, 0x210), FLOAT),
        (Predefined("double", 0x4c00_080b, 0x214), FLOAT),
        (Predefined("real", 0x4c00_041c, 0x21a), FLOAT),
        (Predefined("dblprec", 0x4c00_081f, 0x21c), FLOAT),
        (Predefined("real2", 0x4c00_0226, 0x2ca), FLOAT),
        (Predefined("real4", 0x4c00_0427, 0x2d2), FLOAT),
        (Predefined("real8", 0x4c00_0829, 0x2da), FLOAT),
        // The extensions MPIX_C_FLOAT16, MPICH's MPIX_BFLOAT16 and Intel's MPIX_C_BF16.
        (Predefined("short_float", 0x4c00_0246, 0), FLOAT),
        (Predefined("", 0x4c00_024c, 0), &[Bf16]),
        (Predefined("", 0x4c00_0247, 0), &[Bf16]),
        (Predefined("c_float_complex", 0x4c00_0840, 0x212), COMPLEX),
        (Predefined("c_double_complex", 0x4c00_1041, 0x216), COMPLEX),
        (Predefined("cxx_cplex", 0x4c00_0834, 0x213), COMPLEX),
        (Predefined("cxx_dblcplex", 0x4c00_1035, 0x217), COMPLEX),
        (Predefined("cplex", 0x4c00_081e, 0x21b), COMPLEX),
        (Predefined("dblcplex", 0x4c00_1022, 0x21d), COMPLEX),
        (Predefined("complex8", 0x4c00_0828, 0x2db), COMPLEX),
        (Predefined("complex16", 0x4c00_102a, 0x2e3), COMPLEX),
        (Predefined("float_int", 0x8c00_0000, 0x228), &[F32Index]),
        (Predefined("double_int", 0x8c00_0001, 0x229), &[F64Index]),
        (Predefined("long_int", 0x8c00_0002, 0x22a), &[I64Index]),
        (Predefined("short_int", 0x8c00_0003, 0x22c), &[I16Index]),
        (Predefined("2int", 0x4c00_0816, 0x22b), &[I32Index]),
        (Predefined("2integer", 0x4c00_0820, 0x232), &[I32Index]),
        (Predefined("2real", 0x4c00_0821, 0x230), PAIR),
        (Predefined("2dblprec", 0x4c00_1023, 0x231), PAIR),
    ]
};

impl Host {
    /// The handle of a predefined operation.
    pub fn operation_of(&self, op: Op) -> Option<Handle> {
        OPERATIONS.iter().find(|(_, other)| *other == Some(op)).map(|(name, _)| name.handle(self.library))
    }

    /// The handle of the C type that every MPI has for `element`, if there is one.
    pub fn datatype_of(&self, element: Element) -> Option<Handle> {
        let name = match (element, element.name().split_at(1)) {
            (Element::F32, _) => "float".into(),
            (Element::F64, _) => "double".into(),
            (_, ("i", bits)) => format!("int{bits}_t"),
            (_, ("u", bits)) => format!("uint{bits}_t"),
            _ => return None,
        };
        DATATYPES.iter().find(|(other, _)| other.0 == name).map(|(other, _)| other.handle(self.library))
    }
}

/// How a datatype was made. A flag says that displacements are in bytes rather than extents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combiner {
    Predefined,
    Dup,
    Contiguous,
    Vector(bool),
    Indexed(bool),
    IndexedBlock(bool),
    Struct,
    Subarray,
    DistributedArray,
    Resized,
    Unknown,
}

impl Family {
    /// Picks by family, in the order of the variants.
    fn pick<T: Copy>(self, values: [T; 3]) -> T {
        values[self as usize]
    }

    /// The bytes of a handle.
    pub fn handle_bytes(self) -> usize {
        self.pick([8, 4, 8])
    }

    /// `MPI_IN_PLACE`.
    pub fn in_place(self) -> usize {
        self.pick([1, usize::MAX, 1])
    }

    pub(crate) fn any_tag(self) -> c_int {
        self.pick([-1, -1, -2])
    }

    pub(crate) fn any_source(self) -> c_int {
        self.pick([-1, -2, -1])
    }

    pub(crate) fn tag_bound_key(self) -> c_int {
        self.pick([0, 0x6440_0001, 501])
    }

    pub(crate) fn thread_multiple(self) -> c_int {
        self.pick([3, 3, 4096])
    }

    /// Which `int` of a status is `MPI_SOURCE`. `MPI_TAG` follows it.
    pub(crate) fn status_source(self) -> usize {
        self.pick([0, 2, 0])
    }

    /// `MPI_ERR_OTHER`.
    pub fn error_other(self) -> c_int {
        self.pick([16, 15, 16])
    }

    /// `MPI_ERR_UNSUPPORTED_OPERATION`.
    pub fn error_unsupported(self) -> c_int {
        self.pick([52, 44, 55])
    }

    /// `MPI_ROOT`.
    pub fn root(self) -> c_int {
        self.pick([-4, -3, -4])
    }

    /// `MPI_ORDER_C`.
    pub(crate) fn order_c(self) -> i64 {
        self.pick([0, 56, 12])
    }

    pub(crate) fn error_truncate(self) -> c_int {
        self.pick([15, 14, 15])
    }

    pub(crate) fn combiner(self, number: c_int) -> Combiner {
        use Combiner::*;
        // Open MPI's order, which is also MPICH's from 1. The unknown ones are MPI-1's Fortran forms.
        #[rustfmt::skip]
        const CLASSIC: &[Combiner] = &[
            Predefined, Dup, Contiguous, Vector(false), Unknown, Vector(true), Indexed(false), Unknown,
            Indexed(true), IndexedBlock(false), Unknown, Struct, Subarray, DistributedArray, Predefined,
            Predefined, Predefined, Resized, IndexedBlock(true), Predefined,
        ];
        #[rustfmt::skip]
        const STANDARD: &[Combiner] = &[
            Predefined, Dup, Contiguous, Vector(false), Vector(true), Indexed(false), Indexed(true),
            IndexedBlock(false), IndexedBlock(true), Struct, Subarray, DistributedArray, Predefined,
            Predefined, Predefined, Resized, Predefined,
        ];
        let (first, table) = self.pick([(0, CLASSIC), (1, CLASSIC), (101, STANDARD)]);
        table.get((number - first) as usize).copied().unwrap_or(Unknown)
    }
}
