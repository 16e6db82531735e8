//! `tiercoll aggregate`: an aggregation node, or the statistics of one.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use tiercoll::offload::{self, Key, Quotas, Server, Share, Usage};
use tiercoll::text::{choose, parse_size, printable, say, table, volume};
use tiercoll::transport::Transport;

use super::{Outcome, print};

#[derive(clap::Args)]
#[command(after_help = "Both the node and its jobs need the same key in the file TIERCOLL_SHARP_KEY_FILE.")]
pub struct Arguments {
    /// Where to listen. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7477", value_parser = socket)]
    listen: SocketAddr,
    /// What carries the data: tcp or verbs. Jobs follow suit
    #[arg(long, default_value = "tcp", value_parser = transport)]
    transport: Transport,
    /// The most groups of one job: one for each leader of each communicator that offloads
    #[arg(long, value_name = "COUNT", default_value_t = 64)]
    groups: usize,
    /// The most outstanding operations of one job, each on 64 KiB. A group takes up to 8
    #[arg(long, value_name = "COUNT", default_value_t = 512)]
    operations: usize,
    /// The most memory for one job's groups
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    job_memory: usize,
    /// The most memory for all groups
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    memory: usize,
    /// Do not serve, but show the statistics of the node that runs there
    #[arg(long, value_name = "ADDRESS:PORT")]
    #[arg(conflicts_with_all = ["listen", "transport", "groups", "operations", "job_memory", "memory"])]
    status: Option<String>,
    /// Print the statistics as JSON
    #[arg(long)]
    json: bool,
}

fn socket(text: &str) -> Result<SocketAddr, String> {
    let mut found = text.trim().to_socket_addrs().map_err(|error| format!("give ADDRESS:PORT ({error})"))?;
    found.next().ok_or("the name has no address".into())
}

fn transport(text: &str) -> Result<Transport, String> {
    choose("transport", text, [Transport::Tcp, Transport::Verbs].map(|it| (it.name(), it)))
}

fn show(usage: &Usage, json: bool) -> Outcome {
    if json {
        return print(&(serde_json::to_string_pretty(usage)? + "\n"));
    }
    let Usage { ledger, failed, connections, held, strangers, malformed } = usage;
    let bytes = |bytes: usize| volume(bytes as u64);
    let row = |name: String, share: &Share| {
        let counts = [share.groups, share.operations].map(|count| count.to_string());
        [&[name][..], &counts, &[bytes(share.memory), share.vectors.to_string(), volume(share.bytes)]]
            .concat()
    };
    let jobs = ledger.jobs.iter().map(|(job, share)| row(format!("{job:016x}"), share));
    let rows = jobs.chain([row("all, since the start".into(), &ledger.total)]);
    let Quotas { groups, operations, job_memory, memory } = ledger.quotas;
    print(&format!(
        "{}\n\
         Quotas: {groups} groups, {operations} operations and {} for a job; {} for all\n\
         Groups: {} opened, {} refused, {failed} failed\n\
         Memory: {} lent at the peak, {} of early messages now\n\
         Peers: {connections} connected, {strangers} refused for their key, {malformed} dropped for malformed input\n",
        table(&["job", "groups", "operations", "memory", "vectors", "aggregated"], rows),
        bytes(job_memory),
        bytes(memory),
        ledger.opened,
        ledger.refused,
        bytes(ledger.peak_memory),
        volume(*held),
    ))
}

pub fn main(arguments: Arguments) -> Outcome {
    let Arguments { listen, transport, groups, operations, job_memory, memory, status, json } = arguments;
    let settings = super::settings()?;
    if let Some(filter) = &settings.log {
        filter.install(None);
    }
    if let Some(node) = status {
        return show(&offload::usage(&settings, node.trim())?, json);
    }

    let key = Key::read(&settings)?;
    let is_open =
        |path: &&std::path::PathBuf| path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0);
    if let Some(path) = settings.sharp_key_file.as_ref().filter(is_open) {
        say(format_args!("every user may read the key file {}", printable(&path.to_string_lossy())));
    }
    // Each leader takes a connection. Where the limit cannot be raised, it stays as it is.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let stop = Arc::default();
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let server =
        Server::new(&settings, transport, listen, key, Quotas { groups, operations, job_memory, memory })
            .map_err(|error| format!("cannot listen on {listen} over {}: {error}", transport.name()))?;
    print(&format!("listening on {} over {}\n", server.socket(), transport.name()))?;
    server.serve(&stop);
    show(&server.usage(), json)
}
