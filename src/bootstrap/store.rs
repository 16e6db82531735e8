//! The launcher's key-value store. A process connects once, and says goodbye when it exits.
//!
//! It cannot do so sooner: a PMI socket serves one client, and a PMIx server may lose a fence of ranks that left and
//! came back.

use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use bytemuck::Pod;

use super::launcher::Protocol;
use super::pmi::{Pmi1, Pmi2};
use super::pmix::Pmix;
use crate::Settings;

pub type Answer<T = ()> = Result<T, String>;

/// A connection to a launcher. Its calls may block for ever.
pub trait Client: Send {
    /// This process's rank, and the job's size.
    fn seat(&self) -> (usize, usize);

    /// Publishes `value`, which is letters and digits, under a key that no other rank uses.
    fn put(&mut self, key: &str, value: &str) -> Answer;

    /// Lets `get` see what all ranks put before their own fence.
    fn fence(&mut self) -> Answer;

    /// What `rank` put.
    fn get(&mut self, rank: usize, key: &str) -> Answer<String>;

    /// Tells the launcher that the process ends as it should.
    fn finalize(&mut self);
}

struct Connection {
    client: Box<dyn Client>,
    /// A forked child must leave it alone.
    process: u32,
    /// The swaps so far, which keep keys apart.
    swaps: usize,
    has_ended: bool,
}

static CONNECTION: Mutex<Option<Connection>> = Mutex::new(None);

/// Over PMI, the goodbye comes after all exit handlers. An MPICH with sessions says its own in one of those, and would
/// die of SIGPIPE on a socket that ours had closed.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = finalize;

extern "C" fn finalize() {
    // If a call still waits for the launcher, the launcher should see this process fail.
    if let Ok(connection) = CONNECTION.try_lock().as_deref_mut()
        && let Some(connection) = connection.as_mut().filter(|it| it.process == std::process::id())
        && !std::mem::replace(&mut connection.has_ended, true)
    {
        connection.client.finalize();
    }
}

/// Runs `work` on a thread, which is left behind after `timeout` unless that is 0.
fn within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce(&mut Option<Connection>) -> Answer<T> + Send + 'static,
) -> Option<Answer<T>> {
    let (sender, receiver) = mpsc::channel();
    let run = move || {
        let answer = work(&mut CONNECTION.lock().unwrap());
        drop(sender.send(answer));
    };
    if let Err(error) = std::thread::Builder::new().name("tiercoll-launch".into()).spawn(run) {
        return Some(Err(format!("cannot start a thread: {error}")));
    }
    match receiver.recv_timeout(if timeout.is_zero() { Duration::MAX } else { timeout }) {
        Ok(answer) => Some(answer),
        Err(RecvTimeoutError::Timeout) => None,
        Err(RecvTimeoutError::Disconnected) => panic!("the thread that talks to the launcher has panicked"),
    }
}

pub struct Store {
    pub rank: usize,
    pub ranks: usize,
    protocol: Protocol,
    timeout: Duration,
}

impl Store {
    pub fn open(protocol: Protocol, settings: &Settings) -> Answer<Self> {
        let (timeout, library) = (settings.join_timeout, settings.pmix_library.clone());
        let connect = move |connection: &mut Option<Connection>| {
            if let Some(Connection { client, process, .. }) = connection {
                let is_ours = *process == std::process::id();
                return is_ours.then(|| client.seat()).ok_or("a forked child of a rank is no rank".into());
            }
            let client: Box<dyn Client> = match protocol {
                Protocol::Pmix => Box::new(Pmix::connect(library)?),
                Protocol::Pmi1 => Box::new(Pmi1::connect()?),
                Protocol::Pmi2 => Box::new(Pmi2::connect()?),
            };
            if protocol == Protocol::Pmix {
                // SAFETY: the handler is ours, and the C library runs it before it unloads this library or PMIx.
                unsafe { libc::atexit(finalize) };
            }
            let fresh = Connection { client, process: std::process::id(), swaps: 0, has_ended: false };
            Ok(connection.insert(fresh).client.seat())
        };
        let (rank, ranks) = within(timeout, connect)
            .unwrap_or_else(|| Err("it did not answer within TIERCOLL_JOIN_TIMEOUT".into()))
            .map_err(|why| format!("cannot reach the launcher over {}: {why}", protocol.name()))?;
        Ok(Self { rank, ranks, protocol, timeout })
    }

    /// Publishes `mine`, and gives what the ranks `wanted` published. Collective.
    pub fn swap<T: Pod + Send>(&self, mine: Option<T>, wanted: Vec<usize>) -> Answer<Vec<T>> {
        let Self { rank, ranks, protocol, timeout } = *self;
        let swap = move |connection: &mut Option<Connection>| {
            let Connection { client, swaps, .. } = connection.as_mut().expect("the store is open");
            *swaps += 1;
            let key = |rank: usize| format!("tiercoll-{swaps}-{rank}");
            if let Some(mine) = mine {
                client.put(&key(rank), &hex::encode(bytemuck::bytes_of(&mine)))?;
            }
            client.fence()?;
            let read = |other: usize| {
                let mut value = T::zeroed();
                hex::decode_to_slice(client.get(other, &key(other))?, bytemuck::bytes_of_mut(&mut value))
                    .map_err(|_| format!("rank {other} runs another version of tiercoll"))?;
                Ok(value)
            };
            wanted.into_iter().map(read).collect()
        };
        let late = || format!("not all {ranks} ranks joined within TIERCOLL_JOIN_TIMEOUT");
        within(timeout, swap)
            .ok_or_else(late)?
            .map_err(|why| format!("the ranks could not meet over {}: {why}", protocol.name()))
    }
}
