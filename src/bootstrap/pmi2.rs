//! The PMI-2 wire protocol, as Hydra and Slurm speak it on the socket `PMI_FD`.
//!
//! A line in PMI-1's form agrees on the version. Each later message is its length in six characters, then
//! `key=value;` pairs that start with `cmd`. Every request has one response, with `rc=0` for success.

use std::ffi::c_int;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;

use libloading::os::unix::Library;
use rustix::net::SendFlags;

use super::launcher::variable;
use super::store::{Answer, Client};
use crate::text::printable;

const GREETING: &str = "cmd=init pmi_version=2 pmi_subversion=0\n";
const LONGEST_GREETING: u64 = 1024;
const SHARED: &str = "the program's MPI needs the launcher's only connection; \
                      start tiercoll from that MPI's allgather instead";

pub struct Pmi2 {
    socket: BufReader<UnixStream>,
    /// The job's name in the store.
    job: String,
    seat: (usize, usize),
}

/// What `PMPI_Initialized` or `PMPI_Finalized` says, if the process has an MPI.
fn ask_mpi(function: &str) -> Option<bool> {
    let mut flag = 0;
    // SAFETY: both have this signature in every MPI, and any thread may call them at any time.
    unsafe { Library::this().get::<unsafe extern "C" fn(*mut c_int) -> c_int>(function).ok()?(&mut flag) };
    Some(flag != 0)
}

fn field<'a>(message: &'a str, key: &str) -> Option<&'a str> {
    message.split(';').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

fn lost(error: io::Error) -> String {
    format!("the launcher's connection, which serves one program, has ended: {error}")
}

impl Pmi2 {
    pub fn connect() -> Answer<Self> {
        let number = |name: &str| {
            variable(name).and_then(|text| text.parse::<c_int>().ok()).ok_or(format!("{name} is not set"))
        };
        let (descriptor, rank) = (number("PMI_FD")?, number("PMI_RANK")?);
        // Hydra takes a second greeting on the socket until `MPI_Finalize` closes it. Slurm, which alone names
        // the job here, takes none.
        let slurm_job = variable("PMI_JOBID");
        if ask_mpi("PMPI_Finalized").is_some_and(|finalized| finalized || slurm_job.is_some()) {
            return Err(SHARED.into());
        }
        // SAFETY: `fcntl` checks the number, and the copy that it makes is ours alone.
        let socket = unsafe {
            let copy = libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3);
            (copy >= 0).then(|| UnixStream::from_raw_fd(copy))
        };
        let socket = socket.filter(|socket| socket.peer_addr().is_ok()).ok_or_else(|| {
            format!("PMI_FD is {descriptor}, which is not its socket: something in between has closed it")
        })?;
        let mut client = Self { socket: BufReader::new(socket), job: String::new(), seat: (0, 0) };

        let mut answer = String::new();
        client.send(GREETING)?;
        (&mut client.socket).take(LONGEST_GREETING).read_line(&mut answer).map_err(lost)?;
        if !["pmi_version=2", "rc=0"].iter().all(|word| answer.split_whitespace().any(|it| it == *word)) {
            return Err(format!("it answered the greeting with `{}`", printable(answer.trim())));
        }
        let job = slurm_job.map(|job| format!("pmijobid={job};")).unwrap_or_default();
        let answer = client.ask("fullinit", &format!("{job}pmirank={rank};threaded=FALSE;"))?;
        let number = |key| field(&answer, key)?.parse().ok();
        client.seat = number("rank").zip(number("size")).ok_or("it gave no rank and size")?;
        client.job = field(&client.ask("job-getid", "")?, "jobid").unwrap_or_default().into();
        Ok(client)
    }

    fn send(&mut self, message: &str) -> Answer {
        let mut rest = message.as_bytes();
        while !rest.is_empty() {
            // A launcher that has gone must not end a C program with SIGPIPE.
            let send = || rustix::net::send(self.socket.get_ref(), rest, SendFlags::NOSIGNAL);
            rest = &rest[rustix::io::retry_on_intr(send).map_err(|error| lost(error.into()))?..];
        }
        Ok(())
    }

    fn receive(&mut self, len: usize) -> Answer<String> {
        let mut bytes = vec![0; len];
        self.socket.read_exact(&mut bytes).map_err(lost)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// The response to `command`. An error never quotes a value, which may be the job's secret.
    fn ask(&mut self, command: &str, pairs: &str) -> Answer<String> {
        let request = format!("cmd={command};{pairs}");
        self.send(&format!("{:<6}{request}", request.len()))?;
        let len = self.receive(6)?.trim().parse().map_err(|_| "its answer is not PMI-2")?;
        let response = self.receive(len)?;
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
        // An MPI that has started says goodbye itself, and the launcher must notice if it does not.
        if ask_mpi("PMPI_Initialized") != Some(true) {
            let _ = self.ask("finalize", "");
        }
    }
}
