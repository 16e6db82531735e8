//! A call's signature in a message's tag, so that it costs no bytes and no message of its own.
//!
//! From the low bits, a tag holds the collective and the operation, as much of the root as the team's size needs,
//! and the size in bytes: exactly if it fits, and else as a flag and a digest.

use std::ffi::c_int;

use tiercoll::Signature;

/// The bits of [`Signature::call`] below its root.
const HEAD: u32 = 9;
/// The fewest bits that are left for the size and its flag.
const SIZE: u32 = 5;

/// The tag of the message that a rank sends when it gives up. No collective has this number.
pub(crate) const FAREWELL: c_int = 31;

/// The tags of one team.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tags {
    call_bits: u32,
    size_bits: u32,
}

impl Tags {
    /// For a team of `ranks`, on a host whose highest tag is `bound`, which MPI makes at least 32767.
    pub fn new(bound: c_int, ranks: usize) -> Self {
        let bits = (bound.max(32767) as u32 + 1).ilog2();
        let call_bits = (HEAD + ranks.next_power_of_two().ilog2()).min(bits - SIZE);
        Self { call_bits, size_bits: bits - call_bits - 1 }
    }

    #[inline]
    pub fn encode(self, Signature { call, bytes }: Signature) -> c_int {
        let rest = u64::from(call >> self.call_bits);
        let size = match (bytes >> self.size_bits, rest) {
            (0, 0) => bytes << 1,
            _ => (bytes ^ rest << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - self.size_bits) << 1 | 1,
        };
        (call & !(u32::MAX << self.call_bits) | (size as u32) << self.call_bits) as c_int
    }

    /// What a tag tells of a signature: the low bits of its `call`, and its `bytes` if they fitted.
    pub fn decode(self, tag: c_int) -> (u32, Option<u64>) {
        let size = tag as u64 >> self.call_bits;
        (tag as u32 & !(u32::MAX << self.call_bits), (size & 1 == 0).then_some(size >> 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_stay_in_bounds_and_tell_what_fits() {
        for bound in [32767, 524_287, 8_388_607, 268_435_455, 1_000_000, c_int::MAX] {
            for ranks in [2, 3, 64, 65536] {
                let tags = Tags::new(bound, ranks);
                for (root, bytes) in [(0, 0), (1, 8), (ranks as u32 - 1, 4096), (1, 5 << 32)] {
                    let signature = Signature { call: 16 | 12 << 5 | root << HEAD, bytes };
                    let tag = tags.encode(signature);
                    assert!((0..=bound).contains(&tag) && tag != FAREWELL);
                    assert_ne!(tag, tags.encode(Signature { call: signature.call ^ 1 << 5, bytes }));
                    let (call, size) = tags.decode(tag);
                    assert!(size.is_none_or(|size| Signature { call, bytes: size } == signature));
                    assert!(size.is_some() || bytes > 8);
                }
            }
        }
    }
}
