//! A wrong argument is refused with its cause, in every mode, and leaves the communicator as it was.

use std::sync::Barrier;

use tiercoll::call::{self, Description};
use tiercoll::{Communicator, Error, Layout, Op};

use crate::{job, says};

#[track_caller]
fn refused<'a, B: Send + 'static>(on: &mut Communicator, call: impl Fn() -> Description<'a, B>, words: &str) {
    for outcome in [on.run(call()).map(drop), on.start(call()).map(drop), on.persist(call()).map(drop)] {
        assert!(matches!(outcome, Err(Error::Invalid(_))), "{outcome:?}");
        says(outcome, words);
    }
}

#[test]
fn each_fault_is_named_and_has_no_effect() {
    job("aab", |mut world| {
        let (on, huge) = (&mut world, usize::MAX / 2);
        // Only one rank errs, so anything that it sent would upset the others.
        if on.rank() == 1 {
            let (two, even) = ([0u32; 2], Layout::packed(&[2; 3]));
            refused(on, || call::broadcast(two, 3), "bcast: the root is 3, but the ranks are 0 to 2");
            refused(on, || call::allreduce_in_place([0f32], Op::BitXor), "bit_xor is not defined on f32");
            refused(
                on,
                || call::scan(two, [0], Op::Sum),
                "length of 2 in the send buffer, but of 1 in the receive",
            );
            refused(on, || call::gather(two, [0; 7], 1), "length is 7, which is not 3 equal blocks");
            refused(on, || call::allgather(two, [0; 3]), "length of 2 in the send buffer, but of 1");
            refused(on, || call::alltoall([0u32; 3], [0; 6]), "length of 1 in the send buffer, but of 2");
            refused(
                on,
                || call::reduce_scatter(two, [0], &[1, 1], Op::Sum),
                "counts have a length of 2, but there are 3",
            );
            refused(
                on,
                || call::scatterv([0; 5], two, even, 1),
                "rank 2's block ends at 6, but the send buffer's length is 5",
            );
            for (layout, words) in [
                (Layout::at(&[2; 3], &[0, 2]), "offsets have a length of 2"),
                (Layout::at(&[2; 3], &[4, 0, 1]), "two blocks of the receive buffer overlap"),
                (Layout::at(&[2; 3], &[0, 2, 9]), "ends at 11"),
                (Layout::at(&[2; 3], &[0, 2, usize::MAX]), "overflow"),
                (Layout::packed(&[2, 2, huge]), "overflow"),
                (Layout::packed(&[2, 1, 2]), "length of 2 in the send buffer, but of 1"),
            ] {
                refused(on, || call::allgatherv(two, [0; 6], layout), words);
                refused(on, || call::alltoallv([0u32; 6], [0; 6], even, layout), words);
            }
            says(on.split_2d(0), "width of at least 1");
            for (start, stride, size) in
                [(3, 1, 1), (0, 2, 3), (1, -2, 2), (0, 0, 2), (0, 1, 0), (1, isize::MAX, 3)]
            {
                says(on.split_strided(start, stride, size), "do not name different ranks from 0 to 2");
            }
        }
        says(on.split_strided(0, 1, 1 + on.rank() / 2), "rank 0 and rank 2 ask for different splits");
        let mut all = [0; 3];
        on.allgather(&[on.rank()], &mut all).unwrap();
        assert_eq!(all, [0, 1, 2]);
    });
}

#[test]
fn a_persistent_call_keeps_its_lengths_and_is_started_once_at_a_time() {
    let started = Barrier::new(2);
    job("aa", |mut world| {
        let mut sum = world.persist(call::allreduce_in_place(vec![1u8], Op::Sum)).unwrap();
        sum.buffers().unwrap().push(0);
        says(sum.start(), "had a length of 1, but now has 2");
        sum.buffers().unwrap().pop();
        if world.rank() == 0 {
            sum.start().unwrap();
            says(sum.start(), "allreduce: it is still under way");
            says(sum.buffers(), "still under way");
            assert_eq!(sum.test(), Ok(false));
            started.wait();
        } else {
            started.wait();
            sum.start().unwrap();
        }
        assert_eq!(sum.wait().unwrap(), &[2]);
    });
}

#[test]
fn calls_that_differ_fail_and_so_do_all_later_ones() {
    for nodes in ["aa", "ab"] {
        job(nodes, |mut world| {
            says(world.allreduce_in_place(&mut vec![0u8; 1 + world.rank()], Op::Sum), "calls differ");
            says(world.barrier(), "an earlier call on this communicator failed");
            says(world.dup(), "an earlier call on this communicator failed");
        });
    }
}
