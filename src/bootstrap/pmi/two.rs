//! PMI-2, as MPICH's Hydra and Slurm speak it.
//!
//! A message is its length in six characters, then `key=value;` pairs that start with `cmd`. Every request has
//! one response, with `rc=0` for success.

use super::{Socket, mpi_has_started, number};
use crate::bootstrap::launcher::{slurm_job, variable};
use crate::bootstrap::store::{Answer, Client};
use crate::text::printable;

pub struct Pmi2 {
    socket: Socket,
    /// The job's name in the store.
    job: String,
    seat: (usize, usize),
}

fn field<'a>(message: &'a str, key: &str) -> Option<&'a str> {
    super::field(message, ';', key)
}

impl Pmi2 {
    pub fn connect() -> Answer<Self> {
        let mut client = Self { socket: Socket::greet(2, 0)?, job: String::new(), seat: (0, 0) };
        let (job, rank) = (
            slurm_job(variable).map(|job| format!("pmijobid={job};")).unwrap_or_default(),
            number("PMI_RANK")?,
        );
        let answer = client.ask("fullinit", &format!("{job}pmirank={rank};threaded=FALSE;"))?;
        let number = |key| field(&answer, key)?.parse().ok();
        client.seat = number("rank").zip(number("size")).ok_or("it gave no rank and size")?;
        client.job = field(&client.ask("job-getid", "")?, "jobid").unwrap_or_default().into();
        Ok(client)
    }

    /// The response to `command`. An error never quotes a value, which may be the job's secret.
    fn ask(&mut self, command: &str, pairs: &str) -> Answer<String> {
        let request = format!("cmd={command};{pairs}");
        self.socket.send(&format!("{:<6}{request}", request.len()))?;
        let len = self.socket.receive(6)?.trim().parse().map_err(|_| "its answer is not PMI-2")?;
        let response = self.socket.receive(len)?;
        let answers = field(&response, "cmd").and_then(|name| name.strip_suffix("-response"));
        if answers == Some(command) && field(&response, "rc").is_none_or(|code| code == "0") {
            return Ok(response);
        }
        let why = field(&response, "errmsg").map(|why| format!(": {}", printable(why)));
        Err(format!("the launcher refused `{command}`{}", why.unwrap_or_default()))
    }
}

impl Client for Pmi2 {
    fn seat(&self) -> (usize, usize) {
        self.seat
    }

    fn put(&mut self, key: &str, value: &str) -> Answer {
        self.ask("kvs-put", &format!("key={key};value={value};")).map(drop)
    }

    fn fence(&mut self) -> Answer {
        self.ask("kvs-fence", "").map(drop)
    }

    fn get(&mut self, rank: usize, key: &str) -> Answer<String> {
        let response = self.ask("kvs-get", &format!("jobid={};srcid={rank};key={key};", self.job))?;
        field(&response, "value").map(String::from).ok_or(format!("rank {rank} has published nothing"))
    }

    fn finalize(&mut self) {
        if !mpi_has_started() {
            let _ = self.ask("finalize", "");
        }
    }
}
