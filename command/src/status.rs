//! `tiercoll status`: this user's live jobs on this node.

use serde_json::{Value, json};
use tiercoll::status::{Job, Process, Wait, jobs};

use super::{Outcome, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn wait(wait: &Wait) -> Value {
    let signature = wait.call.map(|(signature, _)| signature);
    json!({
        "collective": signature.and_then(|signature| Some(signature.collective()?.name())),
        "bytes": signature.map(|signature| signature.bytes),
        "ranks": wait.ranks,
        "seconds": wait.lasted.as_secs_f64(),
        "waiting_for": wait.awaited(),
    })
}

fn job(job: &Job) -> Value {
    let process = |Process { id, name, stopped, started, owner }: &Process| {
        let waits: Value = owner.waits.iter().map(wait).collect();
        json!({ "process": id, "name": name, "rank": owner.rank, "stopped": stopped, "started": started, "waits": waits })
    };
    let processes: Value = job.processes.iter().map(process).collect();
    json!({ "launcher": job.launcher, "processes": processes, "absent": job.absent() })
}

pub fn main(arguments: Arguments) -> Outcome {
    let jobs = jobs();
    print(&match &jobs[..] {
        jobs if arguments.json => {
            format!("{:#}\n", json!({ "jobs": jobs.iter().map(job).collect::<Value>() }))
        }
        [] => "None of this user's processes on this node has made a call through tiercoll.\n".into(),
        jobs => jobs.iter().map(Job::to_string).collect::<Vec<_>>().join("\n"),
    })
}
