//! The Rust interface, with ranks that are threads, on one node and on virtual nodes joined by TCP on loopback.

mod arguments;
mod differential;
mod elements;
mod examples;
mod lifetimes;
mod teams;

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use tiercoll::settings::Destination;
use tiercoll::transport::{Transport, Transports};
use tiercoll::{Communicator, Settings, UniqueId};

fn loopback() -> Settings {
    Settings {
        tcp_interfaces: vec!["lo".parse().unwrap()],
        transports: Transports(vec![Transport::Tcp]),
        report: Some(Destination::File("/dev/null".into())),
        ..Settings::default()
    }
}

/// Runs `each` on a rank for each letter of `nodes`, which names its node.
fn job(nodes: &str, each: impl Fn(Communicator) + Sync) {
    job_with(loopback(), nodes, each);
}

fn job_with(settings: Settings, nodes: &str, each: impl Fn(Communicator) + Sync) {
    let (id, (_running, ended)) = (UniqueId::with(&settings).unwrap(), channel::<()>());
    let test = format!("{:?} on {nodes}", std::thread::current().name());
    std::thread::spawn(move || {
        if ended.recv_timeout(Duration::from_secs(150)) == Err(RecvTimeoutError::Timeout) {
            eprintln!("{test} hangs");
            std::process::abort();
        }
    });
    std::thread::scope(|threads| {
        for (rank, node) in nodes.chars().enumerate() {
            let (settings, each) = (Settings { host_id: Some(node.into()), ..settings.clone() }, &each);
            threads.spawn(move || each(Communicator::join_with(settings, &id, rank, nodes.len()).unwrap()));
        }
    });
}

/// Checks that `outcome` is an error that has `words`.
#[track_caller]
fn says<T>(outcome: tiercoll::Result<T>, words: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("no error says {words:?}")).to_string();
    assert!(error.contains(words), "{error:?} does not say {words:?}");
}
