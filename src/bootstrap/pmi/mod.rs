//! The PMI wire protocols, on the socket `PMI_FD`. A line in PMI-1's form agrees on the version.

mod one;
mod two;

use std::ffi::c_int;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;

use libloading::os::unix::Library;
pub use one::Pmi1;
use rustix::net::SendFlags;
pub use two::Pmi2;

use super::launcher::{slurm_job, variable};
use super::store::Answer;
use crate::text::printable;

const LONGEST_LINE: u64 = 8192;

/// What `PMPI_Initialized` or `PMPI_Finalized` says, if the process has an MPI.
fn ask_mpi(function: &str) -> Option<bool> {
    // SAFETY: it loads nothing new.
    let loaded = |name| unsafe { Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
    // mpi4py keeps its library out of the global scope.
    let private = ["libmpi.so.12", "libmpich.so.12"].into_iter().filter_map(loaded);
    std::iter::once(Library::this()).chain(private).find_map(|library| {
        let mut flag = 0;
        // SAFETY: both have this signature in every MPI, and any thread may call them at any time.
        unsafe { library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(function).ok()?(&mut flag) };
        Some(flag != 0)
    })
}

/// An MPI that has started says goodbye itself, and the launcher must notice if it does not.
fn mpi_has_started() -> bool {
    ask_mpi("PMPI_Initialized") == Some(true)
}

/// The value of `key` among the pairs of `message`.
fn field<'a>(message: &'a str, separator: char, key: &str) -> Option<&'a str> {
    message.trim_end().split(separator).find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

fn number(name: &str) -> Answer<usize> {
    variable(name).and_then(|text| text.parse().ok()).ok_or(format!("{name} is not set"))
}

fn lost(error: io::Error) -> String {
    format!("the launcher's connection, which serves one program, has ended: {error}")
}

struct Socket(BufReader<UnixStream>);

impl Socket {
    fn greet(version: u32, subversion: u32) -> Answer<Self> {
        let descriptor = number("PMI_FD")?;
        // Hydra takes a second greeting on the socket until `MPI_Finalize` closes it. Slurm takes none.
        if ask_mpi("PMPI_Finalized").is_some_and(|finalized| finalized || slurm_job(variable).is_some()) {
            return Err("the program's MPI has the launcher's only connection; \
                        start tiercoll from that MPI's allgather instead"
                .into());
        }
        // SAFETY: `fcntl` checks the number, and the copy that it makes is ours alone.
        let stream = unsafe {
            let copy = libc::fcntl(descriptor.try_into().unwrap_or(-1), libc::F_DUPFD_CLOEXEC, 3);
            (copy >= 0).then(|| UnixStream::from_raw_fd(copy))
        };
        let stream = stream.filter(|stream| stream.peer_addr().is_ok()).ok_or_else(|| {
            format!("PMI_FD is {descriptor}, which is not its socket: something in between has closed it")
        })?;
        let mut socket = Self(BufReader::new(stream));
        let answer =
            socket.ask_line(&format!("cmd=init pmi_version={version} pmi_subversion={subversion}"))?;
        if field(&answer, ' ', "pmi_version") != Some(&version.to_string())
            || field(&answer, ' ', "rc") != Some("0")
        {
            return Err(format!("it answered the greeting with `{}`", printable(answer.trim())));
        }
        Ok(socket)
    }

    fn send(&mut self, message: &str) -> Answer {
        let mut rest = message.as_bytes();
        while !rest.is_empty() {
            // A launcher that has gone must not end a C program with SIGPIPE.
            let send = || rustix::net::send(self.0.get_ref(), rest, SendFlags::NOSIGNAL);
            rest = &rest[rustix::io::retry_on_intr(send).map_err(|error| lost(error.into()))?..];
        }
        Ok(())
    }

    fn receive(&mut self, len: usize) -> Answer<String> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).map_err(lost)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    fn ask_line(&mut self, request: &str) -> Answer<String> {
        self.send(&format!("{request}\n"))?;
        let mut line = String::new();
        match (&mut self.0).take(LONGEST_LINE).read_line(&mut line).map_err(lost)? {
            0 => Err(lost(io::ErrorKind::UnexpectedEof.into())),
            _ => Ok(line),
        }
    }
}
