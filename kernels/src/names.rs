//! The element types and the operations.

use std::fmt;

/// Declares an enum with its list of values and their names.
macro_rules! named {
    ($(#[$about:meta])* $kind:ident { $($(#[$doc:meta])* $value:ident = $name:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $kind {
            $($(#[$doc])* $value,)*
        }

        impl $kind {
            /// Every value, in the order declared.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$value),*];

            /// The name, in lower case.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$value => $name,)*
                }
            }
        }

        impl fmt::Display for $kind {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.name())
            }
        }
    };
}

named! {
    /// The type of the elements that a reduction combines.
    Element {
        /// A signed 8-bit integer.
        I8 = "i8",
        /// A signed 16-bit integer.
        I16 = "i16",
        /// A signed 32-bit integer.
        I32 = "i32",
        /// A signed 64-bit integer.
        I64 = "i64",
        /// A signed 128-bit integer.
        I128 = "i128",
        /// An unsigned 8-bit integer.
        U8 = "u8",
        /// An unsigned 16-bit integer.
        U16 = "u16",
        /// An unsigned 32-bit integer.
        U32 = "u32",
        /// An unsigned 64-bit integer.
        U64 = "u64",
        /// An unsigned 128-bit integer.
        U128 = "u128",
        /// A one-byte truth value.
        Bool = "bool",
        /// IEEE 754 binary16.
        F16 = "f16",
        /// bfloat16, the upper half of an `f32`.
        Bf16 = "bf16",
        /// IEEE 754 binary32.
        F32 = "f32",
        /// IEEE 754 binary64.
        F64 = "f64",
        /// A real and an imaginary `f32`.
        ComplexF32 = "complex_f32",
        /// A real and an imaginary `f64`.
        ComplexF64 = "complex_f64",
        /// C's `struct { float; int; }`, `MPI_FLOAT_INT`.
        F32Index = "f32_index",
        /// C's `struct { double; int; }`, `MPI_DOUBLE_INT`.
        F64Index = "f64_index",
        /// C's `struct { short; int; }`, `MPI_SHORT_INT`.
        I16Index = "i16_index",
        /// C's `struct { int; int; }`, `MPI_2INT`.
        I32Index = "i32_index",
        /// C's `struct { long; int; }`, `MPI_LONG_INT`.
        I64Index = "i64_index",
        /// A value and an index, both `f32`: `MPI_2REAL`.
        F32Pair = "f32_pair",
        /// A value and an index, both `f64`: `MPI_2DOUBLE_PRECISION`.
        F64Pair = "f64_pair",
    }
}

named! {
    /// A predefined reduction operation.
    Op {
        /// `MPI_SUM`.
        Sum = "sum",
        /// `MPI_PROD`.
        Product = "product",
        /// `MPI_MIN`.
        Min = "min",
        /// `MPI_MAX`.
        Max = "max",
        /// `MPI_LAND`.
        LogicalAnd = "logical_and",
        /// `MPI_LOR`.
        LogicalOr = "logical_or",
        /// `MPI_LXOR`.
        LogicalXor = "logical_xor",
        /// `MPI_BAND`.
        BitAnd = "bit_and",
        /// `MPI_BOR`.
        BitOr = "bit_or",
        /// `MPI_BXOR`.
        BitXor = "bit_xor",
        /// `MPI_MINLOC`.
        MinLoc = "min_loc",
        /// `MPI_MAXLOC`.
        MaxLoc = "max_loc",
    }
}

impl Element {
    /// The distance in bytes from one element of an array to the next, padding included.
    #[inline]
    pub const fn size(self) -> usize {
        use Element::*;
        match self {
            I8 | U8 | Bool => 1,
            I16 | U16 | F16 | Bf16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 | ComplexF32 | F32Index | I16Index | I32Index | F32Pair => 8,
            I128 | U128 | ComplexF64 | F64Index | I64Index | F64Pair => 16,
        }
    }
}
