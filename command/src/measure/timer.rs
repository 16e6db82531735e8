//! Timing a call. As in OSU's benchmarks, each call is timed by itself, after a barrier. The input is written
//! afresh before it, so that no rank finds a peer's data already in its cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tiercoll::rules::{Rule, Selector};
use tiercoll::{Operation, Plan, Settings};

use super::{Case, Job, Workload, median};
use crate::{Outcome, plans};

/// About how many batches make one timing.
const BATCHES: f64 = 5.0;

/// How a call is made.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Blocking,
    #[value(alias = "non-blocking")]
    Nonblocking,
    Persistent,
}

/// Who serves a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contender {
    /// The algorithm that the rules choose.
    Rules,
    /// One algorithm.
    Forced(Plan),
    /// The MPI's own collective.
    Host,
}

impl Contender {
    pub fn name(self) -> String {
        match self {
            Self::Rules => "tiercoll".into(),
            Self::Host => "host".into(),
            Self::Forced(plan) => plans::action(plan),
        }
    }
}

/// How to time a call.
#[derive(Clone, Copy)]
pub struct Timing {
    pub mode: Mode,
    /// About how long to keep at it.
    pub effort: Duration,
    /// How long the program computes between the start of a call and its wait.
    pub compute: Duration,
}

impl Job {
    /// Whether `contender` can serve `case` here.
    pub fn can_run(&self, contender: Contender, case: Case, mode: Mode) -> bool {
        match contender {
            Contender::Rules => {
                self.team.plan(&case.query()).is_ok() || self.can_run(Contender::Host, case, mode)
            }
            Contender::Host => self.mpi().is_some_and(|mpi| mpi.can_run(case, mode)),
            Contender::Forced(plan) => {
                let rules = vec![Rule { plan: Some(plan), ..Rule::default() }];
                let settings = Settings { rules, ..self.team.settings().clone() };
                Selector::new(&settings, &self.team.shape()).select(&case.query()) == Ok(&plan)
            }
        }
    }

    /// The seconds that the slowest rank spends in a call, with the result checked. `contender` can run it.
    pub fn time(&self, contender: Contender, workload: &Arc<Workload>, timing: Timing) -> Outcome<f64> {
        let (call, reduction, query) = (workload.call(), workload.reduction(), workload.case.query());
        let choose = || match &contender {
            Contender::Forced(plan) => Ok(plan),
            Contender::Rules => self.team.plan(&query),
            Contender::Host => Err("there is no MPI"),
        };
        let repeat = |once: &mut dyn FnMut() -> Outcome<Duration>| self.repeat(workload, timing.effort, once);
        let seconds = match choose() {
            Err(reason) => {
                self.mpi().ok_or(reason)?.with_call(workload, timing.mode, timing.compute, repeat)?
            }
            Ok(kept) => repeat(&mut || {
                let plan = if timing.mode == Mode::Persistent { kept } else { choose()? };
                if timing.mode == Mode::Blocking {
                    // SAFETY: the workload holds the call's memory, the plan can run it, and there is one thread.
                    unsafe { self.team.run(plan, &call, reduction) }?;
                    return Ok(Duration::ZERO);
                }
                // SAFETY: as above, and the operation is complete before the workload is touched again.
                unsafe { self.team.start(plan, workload) };
                let computed = compute(timing.compute);
                self.team.context().wait_until(|| workload.poll())?;
                Ok(computed)
            })?,
        };
        // SAFETY: every call has ended.
        if !unsafe { workload.check() } {
            let (Case { collective, bytes, .. }, rank) = (workload.case, self.team.rank());
            return Err(format!(
                "rank {rank} has a wrong {collective} of {bytes} bytes from {}",
                contender.name()
            )
            .into());
        }
        Ok(seconds)
    }

    /// The median time of `once`, less the time that it says it computed, over batches that last `effort`.
    fn repeat(
        &self,
        workload: &Workload,
        effort: Duration,
        once: &mut dyn FnMut() -> Outcome<Duration>,
    ) -> Outcome<f64> {
        let (began, effort) = (Instant::now(), effort.as_secs_f64());
        let (mut calls, mut samples) = (1, Vec::new());
        loop {
            let (opened, mut spent) = (Instant::now(), Duration::ZERO);
            for _ in 0..calls {
                // SAFETY: the last call has ended.
                unsafe { workload.fill() };
                self.barrier()?;
                let start = Instant::now();
                let computed = once()?;
                spent += start.elapsed().saturating_sub(computed);
            }
            let times = [spent, opened.elapsed(), began.elapsed()].map(|time| time.as_secs_f64());
            let [spent, batch, elapsed] = self.most(times)?;
            samples.push(spent / f64::from(calls));
            // The first batch only warms up.
            if let Some(seconds) = median(samples[1..].iter().copied()).filter(|_| elapsed >= effort) {
                return Ok(seconds);
            }
            calls = (f64::from(calls) * effort / BATCHES / batch).clamp(1.0, 1e6) as u32;
        }
    }
}

/// Keeps the core busy for `time` without calling the library, and says how long that took.
pub(super) fn compute(time: Duration) -> Duration {
    if time.is_zero() {
        return time;
    }
    let start = Instant::now();
    std::iter::repeat_with(|| start.elapsed()).find(|&elapsed| elapsed >= time).unwrap_or(time)
}
