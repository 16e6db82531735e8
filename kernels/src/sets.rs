//! The instruction sets that the kernels are compiled for, and the choice among them at run time.

use std::marker::PhantomData;

use multiversion::{multiversion, target::match_target};

use crate::blocks::{self, LINE, Reduce};
use crate::table::{Table, table};
use crate::{Element, Kernel, Op};

/// The kernels for one instruction set.
pub struct Set {
    pub name: &'static str,
    kernels: Table,
}

impl Set {
    #[inline]
    pub fn find(&self, element: Element, op: Op) -> Option<Kernel> {
        self.kernels[element as usize][op as usize]
    }
}

/// An instruction set to compile operations for.
pub trait Compile {
    type For<R: Reduce>: Compiled;
    /// The best way to add binary16 numbers, or with `PRODUCT` to multiply them.
    type F16<const PRODUCT: bool>: Reduce;
}

/// One operation, compiled for one instruction set.
pub trait Compiled {
    const KERNEL: Kernel;
}

/// The shortest vector that is worth 512-bit instructions. One of them slows the whole core by 1 to 2% for about a
/// millisecond, which in a program of many small calls is most of the time.
const WIDE: usize = 4 << 10;

/// Declares a module whose `SET` holds every kernel, compiled with the given attribute. Vectors that are not
/// [`WIDE`] take the loop of the module `$narrow`.
macro_rules! set {
    ($module:ident, $narrow:ident, $name:expr, $f16:ty $(, #[$target:meta])?) => {
        pub mod $module {
            use super::*;

            pub static SET: Set = Set { name: $name, kernels: table::<Target<()>>() };

            struct Target<R>(PhantomData<R>);

            impl Compile for Target<()> {
                type For<R: Reduce> = Target<R>;
                type F16<const PRODUCT: bool> = $f16;
            }

            impl<R: Reduce> Compiled for Target<R> {
                const KERNEL: Kernel = Kernel(apply::<R>);
            }

            /// Kept apart from `long`, so that a tiny call pays for none of the loop's set-up.
            $(#[$target])?
            #[inline(never)]
            unsafe fn apply<R: Reduce>(to: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
                // SAFETY: the caller of `Kernel::apply` vouches for the buffers, and `best` for the processor.
                unsafe {
                    if bytes < LINE {
                        blocks::short::<R>(to, left, right, bytes)
                    } else if bytes < WIDE {
                        super::$narrow::long::<R>(to, left, right, bytes)
                    } else {
                        long::<R>(to, left, right, bytes)
                    }
                }
            }

            $(#[$target])?
            #[inline(never)]
            pub(super) unsafe fn long<R: Reduce>(to: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
                // SAFETY: as in `apply`.
                unsafe { blocks::long::<R>(to, left, right, bytes, Target::<R>::KERNEL) }
            }
        }
    };
}

/// What every processor of the target architecture has.
const BASELINE: &str = if cfg!(target_feature = "neon") {
    "neon"
} else if cfg!(target_feature = "sse2") {
    "sse2"
} else {
    "portable"
};

#[cfg(target_arch = "aarch64")]
set!(baseline, baseline, BASELINE, crate::binary16::Arithmetic<PRODUCT>);
#[cfg(not(target_arch = "aarch64"))]
set!(baseline, baseline, BASELINE, crate::float::Arithmetic<crate::float::F16, PRODUCT>);
#[cfg(target_arch = "x86_64")]
set!(avx2, avx2, "avx2", crate::binary16::Arithmetic<PRODUCT>, #[multiversion::target("x86_64+avx2+f16c")]);
#[cfg(target_arch = "x86_64")]
set!(
    avx512,
    avx2,
    "avx512",
    crate::binary16::Arithmetic<PRODUCT>,
    #[multiversion::target("x86_64+avx512f+avx512bw+avx512dq+avx512vl")]
);

/// The widest set that this processor runs well. `multiversion` passes over AVX-512 before Ice Lake, where it
/// would lower the clock for the whole program.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2+f16c"))]
#[inline]
pub fn best() -> &'static Set {
    match_target! {
        "x86_64+avx512f+avx512bw+avx512dq+avx512vl" => &avx512::SET,
        "x86_64+avx2+f16c" => &avx2::SET,
        _ => &baseline::SET,
    }
}

/// The best set and every narrower one, whose instructions the best one includes.
pub fn usable() -> impl Iterator<Item = &'static Set> {
    let widest_first = [
        #[cfg(target_arch = "x86_64")]
        &avx512::SET,
        #[cfg(target_arch = "x86_64")]
        &avx2::SET,
        &baseline::SET,
    ];
    widest_first.into_iter().skip_while(|set| set.name != best().name)
}
