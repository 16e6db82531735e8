//! `MinLoc` and `MaxLoc`, on pairs of a value and an index.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::blocks::Combine;

/// A value or an index, which lies at the start of a word that is half a pair.
pub trait Field<Word>: Copy + PartialOrd {
    fn read(word: Word) -> Self;
}

macro_rules! fields {
    ($($field:ty, $bits:ty, $word:ty;)*) => {$(
        impl Field<$word> for $field {
            #[inline(always)]
            fn read(word: $word) -> Self {
                let padding = if cfg!(target_endian = "big") { <$word>::BITS - <$bits>::BITS } else { 0 };
                bytemuck::cast((word >> padding) as $bits)
            }
        }
    )*};
}

fields! {
    i16, u16, u32;
    i32, u32, u32;
    f32, u32, u32;
    i32, u32, u64;
    i64, u64, u64;
    f64, u64, u64;
}

/// The pair with the least value, or with `MAX` the greatest.
pub struct Located<Word, Value, Index, const MAX: bool>(PhantomData<(Word, Value, Index)>);
pub type MinLoc<Word, Value, Index> = Located<Word, Value, Index, false>;
pub type MaxLoc<Word, Value, Index> = Located<Word, Value, Index, true>;

impl<Word: Pod, Value: Field<Word>, Index: Field<Word>, const MAX: bool> Combine
    for Located<Word, Value, Index, MAX>
{
    type Lane = [Word; 2];

    #[inline(always)]
    fn combine(left: Self::Lane, right: Self::Lane) -> Self::Lane {
        let (left_value, right_value) = (Value::read(left[0]), Value::read(right[0]));
        let lower_index = Index::read(right[1]) < Index::read(left[1]);
        let right_wins = beats::<_, MAX>(right_value, left_value)
            | (!beats::<_, MAX>(left_value, right_value) & lower_index);
        [
            std::hint::select_unpredictable(right_wins, right[0], left[0]),
            std::hint::select_unpredictable(right_wins, right[1], left[1]),
        ]
    }
}

/// Whether `one` is strictly the better value.
#[inline(always)]
fn beats<Value: PartialOrd, const MAX: bool>(one: Value, other: Value) -> bool {
    let no_better = if MAX { one <= other } else { one >= other };
    #[expect(clippy::eq_op, reason = "only a NaN differs from itself")]
    let other_is_number = other == other;
    !no_better & other_is_number
}
