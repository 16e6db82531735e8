//! PMI-1, for Intel MPI's Hydra, which agrees to PMI-2 but then ends the job.
//!
//! A message is a line of `key=value` words that starts with `cmd`.

use super::{Socket, field, mpi_has_started, number};
use crate::bootstrap::store::{Answer, Client};

pub struct Pmi1 {
    socket: Socket,
    /// The job's name in the store.
    job: String,
    seat: (usize, usize),
}

impl Pmi1 {
    pub fn connect() -> Answer<Self> {
        let (socket, seat) = (Socket::greet(1, 1)?, (number("PMI_RANK")?, number("PMI_SIZE")?));
        let mut client = Self { socket, job: String::new(), seat };
        client.job = field(&client.ask("get_my_kvsname", "")?, ' ', "kvsname").unwrap_or_default().into();
        Ok(client)
    }

    fn ask(&mut self, command: &str, words: &str) -> Answer<String> {
        let response = self.socket.ask_line(format!("cmd={command} {words}").trim_end())?;
        let is_done = field(&response, ' ', "rc").is_none_or(|code| code == "0");
        is_done.then_some(response).ok_or(format!("the launcher refused `{command}`"))
    }
}

impl Client for Pmi1 {
    fn seat(&self) -> (usize, usize) {
        self.seat
    }

    fn put(&mut self, key: &str, value: &str) -> Answer {
        self.ask("put", &format!("kvsname={} key={key} value={value}", self.job)).map(drop)
    }

    fn fence(&mut self) -> Answer {
        self.ask("barrier_in", "").map(drop)
    }

    fn get(&mut self, rank: usize, key: &str) -> Answer<String> {
        let response = self.ask("get", &format!("kvsname={} key={key}", self.job))?;
        field(&response, ' ', "value").map(String::from).ok_or(format!("rank {rank} has published nothing"))
    }

    fn finalize(&mut self) {
        if !mpi_has_started() {
            let _ = self.ask("finalize", "");
        }
    }
}
