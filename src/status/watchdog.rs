//! A thread that says who is absent once a call has waited too long. It never ends the job.
//!
//! It is a thread so that it also sees a rank that is blocked inside the host, as in a team's set-up.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Process, Wait, jobs};
use crate::shm::Pool;
use crate::text::{printable, say, time};
use crate::topology::host_name;

/// Its thread ends when this is stopped or dropped.
#[derive(Default)]
pub(crate) struct Watchdog(Mutex<Option<Sender<()>>>);

impl Watchdog {
    /// Watches the waits in `pool` for one that lasts `limit`.
    pub fn start(pool: Arc<Pool>, limit: Duration) -> Self {
        let (leash, stopped) = channel();
        // A wait knows who is absent only after a moment.
        let (limit, mut told) = (limit.max(Duration::from_millis(250)), 0);
        let watch = move || {
            while stopped.recv_timeout((limit / 8).min(Duration::from_secs(1)))
                == Err(RecvTimeoutError::Timeout)
            {
                if let Some(wait) =
                    pool.owner().waits.iter().find(|wait| wait.since > told && wait.lasted >= limit)
                {
                    told = wait.since;
                    bark(wait);
                }
            }
        };
        if let Err(error) = std::thread::Builder::new().name("tiercoll-watch".into()).spawn(watch) {
            say(format_args!("cannot start the watchdog: {error}"));
        }
        Self(Mutex::new(Some(leash)))
    }

    pub fn stop(&self) {
        self.0.lock().unwrap().take();
    }
}

/// Prints this node's part of the job, unless another of its ranks has waited longer and so has done that.
fn bark(wait: &Wait) {
    let is_me = |process: &Process| process.id == std::process::id();
    let job = jobs().into_iter().find(|job| job.processes.iter().any(is_me));
    let processes = job.iter().flat_map(|job| &job.processes);
    let speaks = |other: &Process| other.owner.watched && !other.stopped && !is_me(other);
    let is_earlier = |other: &Process| other.owner.waits.iter().any(|theirs| theirs.since < wait.since);
    if processes.clone().any(|other| speaks(other) && is_earlier(other)) {
        return;
    }
    let rank = processes.clone().find(|process| is_me(process)).and_then(|process| process.owner.rank);
    let who = rank.map_or(format!("process {}", std::process::id()), |rank| format!("rank {rank}"));
    let host = printable(&host_name());
    let state = job.as_ref().map(ToString::to_string).unwrap_or_default();
    say(format!("watchdog: {who} on {host} has waited {} in {}\n{state}", time(wait.lasted), wait.what())
        .trim_end());
}
