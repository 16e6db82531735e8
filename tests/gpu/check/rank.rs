//! One rank's part: each call is made on main memory and on the device, and the two must leave the same bytes.

use std::sync::{Arc, OnceLock};
use std::task::Poll;

use tiercoll::Collective::{self, *};
use tiercoll::raw::Arguments;
use tiercoll::{Call, Communicator, Element, Error, Kernel, Op, Operation, Query, Reduction, Result, Team};

use crate::case::{Case, Laid};
use crate::cuda::{Buffer, Gpu};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Blocking,
    NonBlocking,
    Stream,
}

struct Started(Laid, OnceLock<Result>);

impl Operation for Started {
    fn call(&self) -> Call<'_> {
        self.0.call()
    }

    fn reduction(&self) -> Reduction<'_> {
        self.0.reduction()
    }

    fn complete(&self, result: Result) {
        self.1.set(result).unwrap();
    }
}

pub struct Rank {
    pub team: Team,
    /// The devices of the send buffer and of the receive buffer.
    pub gpus: [Option<Gpu>; 2],
    /// A count that takes several segments.
    pub large: usize,
}

pub const SUM: Case =
    Case { collective: Allreduce, count: 1, element: Element::F32, op: Op::Sum, in_place: false, root: 0 };

impl Rank {
    fn lay(&self, case: Case, buffers: &[Buffer; 2]) -> Laid {
        case.lay(self.team.rank(), self.team.shape().ranks, buffers.each_ref().map(|it| it.address))
    }

    fn plan(&self, laid: &Laid) -> &tiercoll::Plan {
        self.team.plan(&Query::new(&laid.call(), &laid.reduction())).unwrap()
    }

    fn content(&self, case: Case, rank: usize) -> [Vec<u8>; 2] {
        [0, 1].map(|side| case.content(self.team.shape().ranks, (2 * rank + side + 99 * case.count) as u64))
    }

    fn buffers(&self, case: Case, gpus: [Option<Gpu>; 2]) -> [Buffer; 2] {
        let content = self.content(case, self.team.rank());
        [0, 1].map(|side| Buffer::new(gpus[side], &content[side]))
    }

    pub fn block(&self, case: Case, gpus: [Option<Gpu>; 2]) -> Result<[Buffer; 2]> {
        let buffers = self.buffers(case, gpus);
        let laid = self.lay(case, &buffers);
        // SAFETY: the call lies within the buffers, and the process has one thread that makes calls.
        unsafe { self.team.run(self.plan(&laid), &laid.call(), laid.reduction()) }.map(|()| buffers)
    }

    /// Starts the call, and gives what waits for its buffers.
    pub fn start(&self, case: Case) -> impl FnOnce() -> Result<[Buffer; 2]> {
        let buffers = self.buffers(case, self.gpus);
        let started = Arc::new(Started(self.lay(case, &buffers), OnceLock::new()));
        // SAFETY: as in `block`, and the buffers are kept until the call has ended.
        unsafe { self.team.start(self.plan(&started.0), &started) };
        move || {
            self.team
                .context()
                .wait_until(|| started.1.get().cloned().map_or(Poll::Pending, Poll::Ready))
                .map(|()| buffers)
        }
    }

    /// The inputs come from earlier work on the stream and the results go to later work, with no wait between.
    pub fn enqueue(&self, case: Case) -> Result<impl FnOnce() -> Result<[Buffer; 2]>> {
        let blank = vec![0; case.room(self.team.shape().ranks)];
        let (ends, working) = (self.buffers(case, self.gpus), self.gpus.map(|gpu| Buffer::new(gpu, &blank)));
        let (laid, stream) =
            (self.lay(case, &working), self.gpus[0].expect("a stream needs a device").stream);
        working.iter().zip(&ends).for_each(|(to, from)| to.enqueue_copy(from));
        // SAFETY: as in `start`.
        let enqueued =
            unsafe { self.team.enqueue(self.plan(&laid), &laid.call(), laid.reduction(), stream as usize) }?;
        ends.iter().zip(&working).for_each(|(to, from)| to.enqueue_copy(from));
        Ok(move || enqueued.wait().map(|()| (ends, working).0))
    }

    /// A sum on the stream through the Rust interface, of which `world` has this rank's team.
    pub fn sum_on_stream(&self, world: &mut Communicator) -> Result {
        let (case, gpu) = (Case { count: self.large, ..SUM }, self.gpus[0].expect("a stream needs a device"));
        let buffers = self.buffers(case, self.gpus);
        let laid = self.lay(case, &buffers);
        let [send, receive] = [laid.call().input(), laid.call().output()].map(|it| it.address() as *mut f32);
        let sum = Arguments::new(Allreduce, send, receive, case.count).reducing::<f32>(Op::Sum);
        // SAFETY: the call lies within the buffers, which outlive the wait.
        unsafe { world.enqueue(&sum, gpu.stream as usize) }?.wait()?;
        self.compare(case, buffers)
    }

    pub fn compare(&self, case: Case, mut found: [Buffer; 2]) -> Result {
        let mut expected = self.block(case, [None; 2])?;
        if case.collective == Allreduce {
            let (ranks, side) = (self.team.shape().ranks, usize::from(case.in_place));
            let (mut folded, kernel) =
                (self.content(case, 0)[side].clone(), Kernel::find(case.element, case.op).unwrap());
            for other in (1..ranks).map(|rank| self.content(case, rank)) {
                // SAFETY: both hold the same whole number of elements.
                unsafe {
                    kernel.apply(folded.as_mut_ptr(), folded.as_ptr(), other[side].as_ptr(), folded.len())
                };
            }
            let result = 16..16 + case.count * case.element.size();
            assert!(expected[1].read()[result.clone()] == folded[result], "{case:?} in main memory");
        }
        for (found, expected) in found.iter_mut().zip(&mut expected) {
            if found.read() != expected.read() {
                let at = found.read().iter().zip(expected.read()).position(|(a, b)| a != b);
                return Err(Error::Failed(format!(
                    "{case:?} differs from the processor's result at byte {at:?}"
                )));
            }
        }
        Ok(())
    }

    pub fn check(&self, case: Case, mode: Mode) -> Result {
        let found = match mode {
            Mode::Blocking => self.block(case, self.gpus),
            Mode::NonBlocking => self.start(case)(),
            Mode::Stream => self.enqueue(case)?(),
        };
        self.compare(case, found?)
    }

    /// Every collective, small and large, in place and not.
    pub fn sweep(&self, mode: Mode) -> Result {
        let ranks = self.team.shape().ranks;
        let taken = |it: &Collective| mode != Mode::Stream || it.has_size() && *it != Barrier;
        for collective in Collective::ALL.into_iter().filter(taken) {
            for (root, (count, in_place)) in
                [(6, false), (6, true), (self.large, false), (self.large, true)].into_iter().enumerate()
            {
                self.check(Case { collective, count, in_place, root: root % ranks, ..SUM }, mode)?;
            }
        }
        Ok(())
    }

    /// All the types and operations that NCCL has, and some that it lacks.
    pub fn types(&self) -> Result {
        use Element::*;
        for element in [I8, U8, I16, I32, U32, I64, U64, F16, Bf16, F32, F64] {
            for op in [Op::Sum, Op::Product, Op::Min, Op::Max, Op::BitXor] {
                if Kernel::find(element, op).is_some() {
                    self.check(Case { count: self.large, element, op, ..SUM }, Mode::Blocking)?;
                }
            }
        }
        Ok(())
    }
}
