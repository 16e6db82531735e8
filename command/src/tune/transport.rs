//! Which transport between nodes is fastest. A job has one for all its calls, so this is settled first.

use std::time::{Duration, Instant};

use tiercoll::Collective::{Allreduce, Alltoall, Bcast};
use tiercoll::transport::Transport;
use tiercoll::{Element, Op};

use super::verdict::{FEWEST_ROUNDS, cost};
use crate::Outcome;
use crate::measure::{Case, Contender, Job, Mode, Timing};

/// Calls that between them depend on latency, message rate and bandwidth.
const PROBES: [(tiercoll::Collective, usize); 4] =
    [(Allreduce, 8), (Alltoall, 256), (Bcast, 32 << 10), (Allreduce, 1 << 20)];
/// The time is dealt out for this many rounds.
const ROUNDS: usize = 16;

/// The logarithm of the geometric mean of the probes' times under the built-in rules.
fn score(job: &Job, effort: Duration) -> Outcome<f64> {
    let time = |(collective, bytes)| {
        let case = Case { collective, bytes, element: Element::F64, op: Op::Sum };
        let timing = Timing { mode: Mode::Blocking, effort, compute: Duration::ZERO };
        job.time(Contender::Forced(job.usual(case)?), &job.workload(case), timing).map(f64::ln)
    };
    Ok(PROBES.into_iter().map(time).sum::<Outcome<f64>>()? / PROBES.len() as f64)
}

/// The ranks over a transport that beats `job`'s beyond noise, with its speed-up. It takes about `time`.
pub fn faster(job: &Job, time: Duration) -> Outcome<Option<(Job, f64)>> {
    let others = [Transport::Host, Transport::Tcp, Transport::Verbs].into_iter();
    let others = others.filter(|other| job.team.shape().nodes > 1 && other.name() != job.team.transport());
    let mut rivals: Vec<(Job, Vec<f64>)> =
        others.filter_map(|other| Some((job.over(other)?, Vec::new()))).collect();
    if rivals.is_empty() {
        return Ok(None);
    }
    let (start, effort) = (Instant::now(), time / (ROUNDS * PROBES.len() * (rivals.len() + 1)) as u32);
    for round in 1..=ROUNDS {
        let usual = score(job, effort)?;
        for (rival, shares) in &mut rivals {
            shares.push((score(rival, effort)? - usual).exp());
        }
        if job.most([start.elapsed().as_secs_f64()])?[0] >= time.as_secs_f64() && round >= FEWEST_ROUNDS {
            break;
        }
    }
    let gain = |(rival, shares): (Job, Vec<f64>)| (rival, (-cost(&shares).unwrap_or(0.0)).exp());
    let mut rivals: Vec<(Job, f64)> = rivals.into_iter().map(gain).collect();
    rivals.sort_by(|a, b| a.1.total_cmp(&b.1));
    let winner = rivals.pop_if(|(_, gain)| *gain > 1.0);
    rivals.iter().try_for_each(|(rival, _)| rival.close())?;
    Ok(winner)
}
