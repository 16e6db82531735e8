//! Each element type reaches the kernel that is meant for it.

use std::fmt::Debug;

use tiercoll::elements::*;
use tiercoll::{Communicator, Number, Op, UserOp};

use crate::job;

#[track_caller]
fn combines<T: Number + PartialEq + Debug>(on: &mut Communicator, op: Op, [first, second, result]: [T; 3]) {
    let mut found = [T::zeroed(); 3];
    on.allreduce(&[[first, second][on.rank()]; 3], &mut found, op).unwrap();
    assert_eq!(found, [result; 3]);
}

#[test]
fn every_type_is_combined_as_itself() {
    job("aa", |mut world| {
        let on = &mut world;
        macro_rules! each {
            ($($kind:ty),*: $op:ident, $values:expr) => {$(combines::<$kind>(on, Op::$op, $values);)*};
        }
        each!(i8, i16, i32, i64, i128, isize: Min, [-2, 1, -2]);
        each!(u8, u16, u32, u64, u128, usize: Max, [!0, 1, !0]);
        each!(f32, f64: Product, [1.5, -3.0, -4.5]);
        each!(f16: Sum, [1.5, 2.25, 3.75].map(f16::from_f32));
        each!(bf16: Sum, [1.5, 2.25, 3.75].map(bf16::from_f32));
        each!(Complex<f32>, Complex<f64>: Product, [(1., 2.), (3., 4.), (-5., 10.)].map(|(re, im)| Complex { re, im }));
        macro_rules! pairs {
            ($($pair:ident),*) => {$(
                let pair = |(value, index): (i8, i8)| $pair::new(value.into(), index.into());
                combines(on, Op::MinLoc, [(1, 3), (-2, 7), (-2, 7)].map(pair));
                combines(on, Op::MaxLoc, [(5, 3), (5, -1), (5, -1)].map(pair));
            )*};
        }
        pairs!(F32Index, F64Index, I16Index, I32Index, I64Index, F32Pair, F64Pair);
        let mut truths = [true, on.rank() == 0, false].map(Boolean::from);
        on.allreduce_in_place(&mut truths, Op::LogicalXor).unwrap();
        assert_eq!(truths.map(bool::from), [false, true, false]);
    });
}

#[test]
fn user_operations_take_elements_of_any_size() {
    fn sums<const SIZE: usize>(on: &mut Communicator, count: usize) {
        let add = UserOp::ordered(|left: [u8; SIZE], right| std::array::from_fn(|at| left[at] + right[at]));
        let mut data = vec![[on.rank() as u8 + 1; SIZE]; count];
        on.allreduce_in_place(&mut data, &add).unwrap();
        assert!(data == vec![[6; SIZE]; count]);
    }
    for nodes in ["aaa", "aba"] {
        job(nodes, |mut world| {
            sums::<0>(&mut world, 5);
            sums::<3>(&mut world, 20_000);
            sums::<40_001>(&mut world, 2);
        });
    }
}
