//! Every kernel, in every instruction set that this processor runs, against the reference and known values.

mod reference;

use std::collections::HashSet;

use bytemuck::{Pod, cast_slice};
use fastrand::Rng;
use tiercoll_kernels::Element::{self, *};
use tiercoll_kernels::Op::{self, *};
use tiercoll_kernels::{Kernel, instruction_set};

const LINE: usize = 64;
const GUARD: u8 = 0xa5;

/// A copy of some bytes that starts `offset` bytes into a cache line, with guard bytes on both sides.
struct Placed {
    memory: Vec<u8>,
    start: usize,
}

impl Placed {
    fn new(bytes: &[u8], offset: usize) -> Self {
        let mut memory = vec![GUARD; bytes.len() + 3 * LINE];
        let start = LINE + offset.wrapping_sub(memory.as_ptr().addr()) % LINE;
        memory[start..][..bytes.len()].copy_from_slice(bytes);
        Self { memory, start }
    }

    fn pointer(&mut self) -> *mut u8 {
        self.memory[self.start..].as_mut_ptr()
    }

    fn holds(&self, bytes: &[u8]) -> bool {
        let around = &self.memory[self.start - LINE..][..bytes.len() + 2 * LINE];
        around == [&[GUARD; LINE], bytes, &[GUARD; LINE]].concat()
    }
}

/// Checks every instruction set and aliasing case, with the result at `offset` and the others elsewhere.
fn check(element: Element, op: Op, [left, right, expected]: [&[u8]; 3], offset: usize) {
    assert!(left.len() == expected.len() && right.len() == expected.len());
    assert!(Kernel::find(element, op).is_some(), "{element} {op}");
    let (count, inputs) = (left.len() / element.size(), [left, right, &[]]);
    for (set, kernel) in Kernel::variants(element, op) {
        for (to, case) in ["into left", "into right", "apart"].into_iter().enumerate() {
            let blank = vec![GUARD; if to == 2 { left.len() } else { 0 }];
            let place = |at: usize| if at == to { offset } else { offset * (2 * at + 3) + at };
            let mut buffers = [0, 1, 2].map(|at| Placed::new([left, right, &blank][at], place(at)));
            let pointers = buffers.each_mut().map(Placed::pointer);
            // SAFETY: the buffers used are equally long, and are the same or apart.
            unsafe { kernel.apply(pointers[to], pointers[0], pointers[1], left.len()) };
            for (at, buffer) in buffers.iter().enumerate() {
                let wanted = if at == to { expected } else { inputs[at] };
                assert!(
                    buffer.holds(wanted),
                    "{element} {op} in {set}, {count} {case} at {offset}: buffer {at}"
                );
            }
        }
    }
}

fn expected(element: Element, op: Op, left: &[u8], right: &[u8]) -> Vec<u8> {
    let pairs = left.chunks(element.size()).zip(right.chunks(element.size()));
    pairs.flat_map(|(left, right)| reference::reduce(element, op, left, right).unwrap()).collect()
}

/// One field, often a value at which something changes.
fn awkward_field(field: Element, random: &mut Rng) -> Vec<u8> {
    let bits = 8 * field.size() as u32;
    let (sign, noise) = (1u128 << (bits - 1), random.u128(..));
    let is_float = matches!(field, F16 | Bf16 | F32 | F64);
    let value = match random.u8(..8) {
        0 | 1 => [0, 1, sign, sign - 1, u128::MAX][random.usize(..5)],
        2 => 1 << random.u32(..bits),
        // NaNs with payloads, of both signs, quiet and signalling.
        3 if is_float => {
            let mut nan = reference::encode(field, f64::INFINITY.copysign(random.f64() - 0.5));
            nan.iter_mut().for_each(|byte| *byte |= random.u8(..) & 0x3f);
            return nan;
        }
        4 if is_float => {
            return reference::encode(field, [f64::INFINITY, -f64::INFINITY, 1.0][random.usize(..3)]);
        }
        5 | 6 if is_float => return reference::encode(field, random.f64() * 8.0 - 4.0),
        _ => noise,
    };
    let low = if cfg!(target_endian = "big") { 16 - field.size() } else { 0 };
    value.to_ne_bytes()[low..][..field.size()].to_vec()
}

/// `count` elements, with noise in their padding.
fn awkward(element: Element, count: usize, random: &mut Rng) -> Vec<u8> {
    let fields = reference::fields(element);
    let mut bytes = vec![0; count * element.size()];
    random.fill(&mut bytes);
    for (part, &field) in bytes.chunks_mut(element.size() / fields.len()).zip(fields.iter().cycle()) {
        part[..field.size()].copy_from_slice(&awkward_field(field, random));
    }
    bytes
}

fn all_pairs() -> impl Iterator<Item = (Element, Op)> {
    Element::ALL.into_iter().flat_map(|element| Op::ALL.map(|op| (element, op)))
}

#[test]
fn exactly_the_pairs_that_mpi_defines_have_kernels() {
    for (element, op) in all_pairs() {
        let zero = vec![0; element.size()];
        let defined = reference::reduce(element, op, &zero, &zero).is_some();
        assert_eq!(Kernel::find(element, op).is_some(), defined, "{element} {op}");
    }
}

#[test]
fn every_count_and_alignment_matches_the_reference() {
    let mut random = Rng::with_seed(1);
    for (element, op) in all_pairs().filter(|&(element, op)| Kernel::find(element, op).is_some()) {
        let (size, most) = (element.size(), 2300);
        let [left, right] = [(); 2].map(|()| awkward(element, most, &mut random));
        let expected = expected(element, op, &left, &right);
        let every_count = (0..=257).map(|count| (count, count % LINE));
        // Both a short buffer and one so long that its stores get aligned.
        let every_offset = (0..LINE).flat_map(|offset| [(127 / size, offset), (2200 / size, offset)]);
        for (count, offset) in every_count.chain(every_offset).chain([(most, 0)]) {
            let start = random.usize(..=most - count) * size;
            check(element, op, [&left, &right, &expected].map(|all| &all[start..][..count * size]), offset);
        }
    }
}

/// Each size of block is separate machine code, in which the compiler might treat a NaN differently.
#[test]
fn short_floating_point_blocks_match_the_reference() {
    let mut random = Rng::with_seed(2);
    let has_float = |element| matches!(reference::fields(element)[0], F16 | Bf16 | F32 | F64);
    for (element, op) in
        all_pairs().filter(|&(element, op)| has_float(element) && Kernel::find(element, op).is_some())
    {
        for _ in 0..200 {
            let [left, right] = [(); 2].map(|()| awkward(element, (LINE - 1) / element.size(), &mut random));
            check(element, op, [&left, &right, &expected(element, op, &left, &right)], 0);
        }
    }
}

#[test]
fn every_16_bit_float_matches_the_reference() {
    let mut random = Rng::with_seed(3);
    let all: Vec<u16> = (0..=u16::MAX).collect();
    let anything = all.iter().map(|_| random.u16(..)).collect::<Vec<_>>();
    // Operands of like size give the ties and cancellations.
    let nearby = all.iter().map(|bits| bits ^ (random.u16(..) & 0x87ff)).collect::<Vec<_>>();
    for element in [F16, Bf16] {
        for op in [Sum, Product, Min, Max] {
            for other in [&anything, &nearby] {
                let (left, right) = (cast_slice(&all), cast_slice(other));
                check(element, op, [left, right, &expected(element, op, left, right)], 0);
            }
        }
    }
}

/// Checks `left op right` and `right op left`, alone and repeated to fill vectors.
fn known<T: Pod>(element: Element, op: Op, left: T, right: T, result: T) {
    for count in [1, 67] {
        let [left, right, result] =
            [left, right, result].map(|value| bytemuck::bytes_of(&value).repeat(count));
        check(element, op, [&left, &right, &result], 0);
        check(element, op, [&right, &left, &result], 0);
    }
}

#[test]
fn integers_keep_their_sign_and_width() {
    known(I64, Min, -1i64, 5, -1);
    known(I64, Max, -1i64, 5, 5);
    known(I64, Max, 1i64 << 40, 1, 1 << 40);
    for element in [U8, U16, U32, U64, U128] {
        let [zero, most] = [0, 0xff].map(|byte| vec![byte; element.size()]);
        let (left, right) = ([&zero[..], &most].concat(), [&most[..], &zero].concat());
        check(element, Min, [&left, &right, &zero.repeat(2)], 0);
        check(element, Max, [&left, &right, &most.repeat(2)], 0);
    }
}

#[test]
fn integers_wrap_at_every_count_and_alignment() {
    known(U8, Sum, 200u8, 100, 44);
    for count in 1..=257 {
        let (input, sum) = (vec![16384i16; count], vec![-32768i16; count]);
        (0..LINE)
            .for_each(|offset| check(I16, Sum, [&input, &input, &sum].map(|all| cast_slice(all)), offset));
    }
}

#[test]
fn floating_point_follows_the_documented_rules() {
    let (nan, payload) = (f64::from_bits(0x7ff8 << 48), f64::from_bits(0xfff0_0000_0000_07a2));
    known(F64, Sum, 1e16, 1.0, 1e16);
    known(F64, Sum, f64::INFINITY, -f64::INFINITY, nan);
    known(F64, Min, 0.0, -0.0, -0.0);
    known(F64, Max, 0.0, -0.0, 0.0);
    for op in [Sum, Product, Min, Max] {
        known(F64, op, payload, 1.0, nan);
    }
    // A fused multiply-add would leave 2^-60 in the real part.
    let near_one = 1.0 + 1.0 / f64::from(1 << 30);
    known(ComplexF64, Product, [near_one; 2], [near_one; 2], [0.0, 2.0 * (near_one * near_one)]);
}

#[test]
fn ties_go_to_the_lower_index() {
    known(I32Index, MinLoc, [-3, 9], [4, 1], [-3, 9]);
    known(I32Index, MaxLoc, [-3, 1], [4, 9], [4, 9]);
    for op in [MinLoc, MaxLoc] {
        known(I32Index, op, [7, 2], [7, -1], [7, -1]);
        known(F64Pair, op, [0.0, 2.0], [-0.0, 3.0], [0.0, 2.0]);
        known(F32Pair, op, [f32::NAN, 5.0], [1.0, 0.0], [f32::NAN, 5.0]);
    }
}

#[test]
fn pairs_have_the_size_of_their_c_structs() {
    #[repr(C)]
    struct Pair<Value>(Value, std::ffi::c_int);
    assert_eq!(F32Index.size(), size_of::<Pair<f32>>());
    assert_eq!(F64Index.size(), size_of::<Pair<f64>>());
    assert_eq!(I16Index.size(), size_of::<Pair<i16>>());
    assert_eq!(I32Index.size(), size_of::<Pair<i32>>());
    assert_eq!(I64Index.size(), size_of::<Pair<i64>>());
}

#[test]
fn names_are_distinct() {
    let names: HashSet<_> = all_pairs().map(|(element, op)| format!("{element} {op}")).collect();
    assert_eq!(names.len(), all_pairs().count());
    assert!(names.contains("f64 sum"));
}

#[test]
fn the_widest_instruction_set_is_chosen_and_the_rest_are_tested() {
    let sets: Vec<_> = Kernel::variants(F64, Sum).map(|(set, _)| set).collect();
    assert_eq!(sets[0], instruction_set());
    #[cfg(target_arch = "x86_64")]
    {
        assert_eq!(sets.last(), Some(&"sse2"));
        assert_eq!(sets.contains(&"avx2"), is_x86_feature_detected!("avx2"));
        assert!(sets.contains(&"avx512") || !is_x86_feature_detected!("avx512vbmi2"));
    }
}
