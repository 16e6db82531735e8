//! The arithmetic of who talks to whom about which bytes. Nothing here moves data.

mod branch;
mod factors;
mod slices;

pub use branch::Branch;
pub use factors::{Factors, Round};
pub use slices::{Slices, even_cuts};

/// The powers of `radix` below `size`.
pub fn strides(size: usize, radix: usize) -> impl Iterator<Item = usize> + Clone {
    std::iter::successors(Some(1usize), move |stride| stride.checked_mul(radix))
        .take_while(move |&stride| stride < size)
}

/// The distances below `size` that are one digit, in base `radix`, times `stride`.
pub fn hops(size: usize, radix: usize, stride: usize) -> impl Iterator<Item = usize> + Clone {
    (stride..size).step_by(stride).take(radix - 1)
}
