//! Opens a group on SHARP switches without blocking the team's call.
//!
//! The library's set-up blocks, and calls back for its messages. So it runs on a thread, and the call that wanted the
//! group carries those messages over the team's link.

use std::future::poll_fn;
use std::sync::mpsc::{TryRecvError, channel};
use std::task::Poll;

use tiercoll_algorithms::network::pattern::Slices;
use tiercoll_algorithms::network::{Group, circulant};
use tiercoll_algorithms::{Error, Memory, Result, Span};
use tiercoll_sharp::hardware::{Abilities, Options, Refusal, Switches};

use super::groups::{Agreed, Seat};
use super::obstacle::Obstacle;
use crate::Op;
use crate::executor::Executor;
use crate::team::State;
use crate::transport::random;

impl State {
    /// Collective.
    pub(super) async fn open_on_switches(
        &self,
        executor: &Executor<'_>,
        leads: bool,
    ) -> Agreed<Option<Seat>> {
        let mut job = [if self.roster.rank == 0 { random() } else { 0 }];
        self.combine(&mut job, Op::BitOr).await?;
        let opened = if leads { self.lead(executor, job[0]).await?.map(Some) } else { Ok(None) };
        let opened = opened.map_err(Obstacle::from);

        let lacking = opened.iter().flatten().map(|switches| !switches.abilities().0).sum();
        let mut words = [Obstacle::word(&opened), lacking];
        self.combine(&mut words, Op::BitOr).await?;
        Ok(Obstacle::among(words[0]).and(opened).map(|switches| {
            let abilities =
                Abilities(!words[1] & self.groups.abilities.get().map_or(u64::MAX, |earlier| earlier.0));
            self.groups.abilities.set(Some(abilities));
            if !abilities.streams() {
                self.context
                    .report
                    .fell_back("sharp streaming", "the fabric gave the group no streaming tree");
            }
            switches.map(|switches| Seat::Switches(Box::new(switches)))
        }))
    }

    /// One leader's part.
    async fn lead(
        &self,
        executor: &Executor<'_>,
        job: u64,
    ) -> Result<std::result::Result<Switches, Refusal>> {
        let (lane, settings) =
            (Group::of_nodes(executor, self.groups.lanes(), None, usize::MAX), &self.roster.settings);
        let (library, devices) = (settings.sharp_library.clone(), settings.sharp_devices.clone());
        let options = Options { library, devices, job, host: lane.me, hosts: lane.size };
        let ((ask, questions), (answer, answers)) = (channel::<Vec<u8>>(), channel());
        let allgather =
            Box::new(move |mine: &[u8]| ask.send(mine.to_vec()).ok().and_then(|()| answers.recv().ok()));
        // SAFETY: the user names the library, as for any that a program loads.
        let open = move || unsafe { Switches::open(options, allgather) };
        let thread = std::thread::Builder::new().name("tiercoll-sharp".into()).spawn(open);
        let thread = thread
            .map_err(|error| Error::Failed(format!("cannot start a thread for libsharp_coll: {error}")))?;

        let next = || match questions.try_recv() {
            Ok(mine) => Poll::Ready(Some(mine)),
            Err(TryRecvError::Disconnected) if thread.is_finished() => Poll::Ready(None),
            Err(_) => Poll::Pending,
        };
        while let Some(mine) = poll_fn(|_| next()).await {
            // In scratch memory, which outlives the transfers of a call that fails.
            let slices =
                Slices::new(executor.scratch(lane.size * mine.len())?, lane.size, |place| place * mine.len());
            executor.copy(slices.get(lane.me, 1), Span::new(mine.as_ptr() as usize, mine.len()));
            circulant::allgather(&lane, &slices).await?;
            let mut all = vec![0u8; slices.buffer.len()];
            executor.copy(Span::new(all.as_mut_ptr() as usize, all.len()), slices.buffer);
            self.arena.borrow_mut().reset(&self.context.spares);
            let _ = answer.send(all);
        }
        thread.join().map_err(|_| Error::Failed("the set-up of libsharp_coll panicked".into()))
    }
}
