//! Collectives on symmetric buffers.

use tiercoll_algorithms::node::mapped;

use super::{allocate, barrier, on, settings, words};
use crate::Collective::*;
use crate::symmetric::Kind;
use crate::team::tests::check_in;
use crate::testing::{allreduce, job_on, run, span};
use crate::*;

/// How many calls the report credits to `mapped`, and how many to other algorithms.
fn calls(team: &Team) -> (u64, u64) {
    let rows = team.context().report.summary().rows;
    let count = |wanted| {
        rows.iter().filter(|row| (row.kind.algorithm == "mapped") == wanted).map(|row| row.calls).sum()
    };
    (count(true), count(false))
}

/// Has the kernel end the process if this thread calls `process_vm_readv`.
fn forbid_cross_memory_attach() {
    let instruction = |code: u32, jf: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_process_vm_readv as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_KILL_PROCESS),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program is valid, and binds only this thread.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    assert_eq!(status, 0);
}

#[test]
fn nothing_is_staged_and_no_rank_uses_cross_memory_attach() {
    const COUNT: usize = 8195;
    for ranks in [2, 3] {
        let rules = rules::parse("@single_copy").unwrap();
        job_on(
            &vec![0; ranks],
            |_| Settings { rules: rules.clone(), ..settings() },
            |process| {
                let team = process.team();
                let [send, recv] =
                    [0; 2].map(|_| allocate(&team, 8 * ranks * (COUNT + 1), Kind::Buffer).unwrap());
                let resident = || process.context.shared.as_ref().unwrap().pool.segment.resident();
                forbid_cross_memory_attach();
                let before = resident();
                // Each rank has its buffers at offsets of its own.
                let (send, recv) =
                    (&mut words(&send)[process.rank..], &mut words(&recv)[ranks - process.rank..]);
                for &collective in mapped::COLLECTIVES {
                    check_in(&team, collective, COUNT, false, [send, recv]);
                    check_in(&team, collective, COUNT - 1, collective != Alltoall, [send, recv]);
                }
                assert_eq!((calls(&team), resident()), ((2 * mapped::COLLECTIVES.len() as u64, 0), before));

                process.meet();
                allreduce(&team, &mut vec![0; COUNT]).unwrap();
                assert!(resident() > before, "staging does not show");
            },
        );
    }
}

#[test]
fn any_mix_of_symmetric_and_private_buffers_is_right() {
    const COUNT: usize = 3100;
    on(&[0, 0, 0], |process, team| {
        let symmetric = [0; 2].map(|_| allocate(team, 8 * 3 * COUNT, Kind::Buffer).unwrap());
        let (mut private, mut random) =
            ([0; 2].map(|_| vec![0; 3 * COUNT]), fastrand::Rng::with_seed(process.rank as u64));
        for (round, collective) in (0..6).flat_map(|round| Collective::ALL.map(|it| (round, it))) {
            let mut sides = private.iter_mut().zip(&symmetric);
            let buffers = [0; 2].map(|_| sides.next().unwrap());
            let buffers = buffers
                .map(|(private, symmetric)| if random.u8(..5) == 0 { private } else { words(symmetric) });
            check_in(team, collective, COUNT - round, round % 2 == 0, buffers);
        }
        assert!(matches!(calls(team), (1.., 1..)));
    });
}

#[test]
fn ranks_may_use_different_allocations_even_one_that_a_peer_has_freed() {
    on(&[0, 0], |process, team| {
        let mut allocations = Vec::from([0; 2].map(|_| allocate(team, 32 << 10, Kind::Buffer).unwrap()));
        let own = allocations.swap_remove(process.rank);
        for mapped in [1, 1] {
            words(&own).fill(5);
            allreduce(team, words(&own)).unwrap();
            assert!(words(&own).iter().all(|&word| word == 10) && calls(team).0 == mapped);
            allocations.retain(|_| process.rank == 0);
        }
    });
}

#[test]
fn sums_of_floats_have_the_same_bits_as_on_private_buffers() {
    for (ranks, mapped) in [(2, 1), (5, 1), (9, 0)] {
        on(&vec![0; ranks], |process, team| {
            let (symmetric, mut random) = (
                allocate(team, 80_008, Kind::Buffer).unwrap(),
                fastrand::Rng::with_seed(process.rank as u64),
            );
            words(&symmetric).fill_with(|| (random.f64() * 10f64.powi(random.i32(-8..8))).to_bits());
            let mut private = words(&symmetric).to_vec();
            for buffer in [span(words(&symmetric)), span(&mut private)] {
                let (call, sum) = (
                    Call::new(Allreduce, 0, 8, buffer, buffer),
                    Reduction::predefined(Element::F64, Op::Sum).unwrap(),
                );
                // SAFETY: the buffer is this thread's.
                unsafe { team.run(team.plan(&Query::new(&call, &sum)).unwrap(), &call, sum) }.unwrap();
            }
            assert!(words(&symmetric) == private && calls(team).0 == mapped);
        });
    }
}

/// A non-blocking bcast from rank 0.
struct Broadcast(Span, std::sync::OnceLock<Result>);

impl Operation for Broadcast {
    fn call(&self) -> Call<'_> {
        Call::new(Bcast, 0, 1, self.0, self.0)
    }

    fn reduction(&self) -> Reduction<'_> {
        Reduction::None
    }

    fn complete(&self, result: Result) {
        self.1.set(result).unwrap();
    }
}

#[test]
fn a_non_blocking_call_meets_a_blocking_one_and_a_failed_one_has_its_buffer_back() {
    job_on(
        &[0, 0],
        |_| settings(),
        |process| {
            let team = process.team();
            let buffer = allocate(&team, 64 << 10, Kind::Buffer).unwrap();
            let start = || {
                let operation = std::sync::Arc::new(Broadcast(buffer.span(), Default::default()));
                // SAFETY: the buffer outlives the operation.
                unsafe {
                    team.start(
                        team.plan(&Query::new(&operation.call(), &Reduction::None)).unwrap(),
                        &operation,
                    )
                };
                operation
            };
            if process.rank == 0 {
                let call = Call::new(Bcast, 0, 1, buffer.span(), buffer.span());
                words(&buffer).fill(7);
                run(&team, &call).unwrap();
                barrier(&team);
                process.meet();
                words(&buffer).fill(8);
                assert!(run(&team, &call).unwrap_err().to_string().contains("rank 1 abandoned"));
            } else {
                let first = start();
                barrier(&team);
                assert_eq!(first.1.get(), Some(&Ok(())));
                // Its offer stands on the board when the root comes.
                start();
                team.abandon();
                process.meet();
            }
            process.meet();
            assert_eq!(calls(&team).0, 1);
            assert!(words(&buffer).iter().all(|&word| word == 8 - process.rank as u64));
        },
    );
}

#[test]
fn teams_on_several_nodes_take_symmetric_buffers_too() {
    on(&[0, 1, 0], |_, team| {
        let [send, recv] = [0; 2].map(|_| allocate(team, 8 * 3 * 9000, Kind::Window).unwrap());
        for &collective in mapped::COLLECTIVES {
            check_in(team, collective, 9000, false, [words(&send), words(&recv)]);
        }
    });
}
