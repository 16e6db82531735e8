//! `tiercoll info`: what tiercoll finds on this machine, and how it is set.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use tiercoll::settings::{self, Scope, Setting};
use tiercoll::text::{counted, printable, runs, table};
use tiercoll::topology::{self, UNBOUND};
use tiercoll::{Algorithm, Settings};

use super::{Outcome, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// Show every setting, its value and where that was set
    #[arg(long)]
    settings: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The CPUs that this process may use and that share a last-level cache.
#[derive(Serialize)]
struct Group {
    numa_node: Option<u32>,
    cpus: Vec<usize>,
}

#[derive(Serialize)]
struct Facility {
    name: &'static str,
    found: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

fn groups() -> Vec<Group> {
    let mut groups: BTreeMap<(u32, u32), Vec<usize>> = BTreeMap::new();
    for cpu in topology::allowed_cpus() {
        groups.entry(topology::domains_of(&[cpu])).or_default().push(cpu);
    }
    let group = |((numa, _), cpus)| Group { numa_node: (numa != UNBOUND).then_some(numa), cpus };
    groups.into_iter().map(group).collect()
}

fn facilities(settings: &Settings) -> Vec<Facility> {
    let (shared, single_copy) = match tiercoll::shm::probe() {
        Ok(attach) => {
            (None, attach.err().map(|error| format!("cross-memory attach: {error}")).or_else(ptrace_limit))
        }
        Err(error) => (Some(error.to_string()), Some("it needs shared memory".into())),
    };
    let verbs = tiercoll::transport::rdma_ports(settings).err().map(|refusal| refusal.to_string());
    let all = [("shared_memory", shared), ("single_copy", single_copy), ("verbs", verbs)];
    all.into_iter().map(|(name, reason)| Facility { name, found: reason.is_none(), reason }).collect()
}

/// Yama lets a process read itself, as the probe does, even where it keeps ranks from reading each other.
fn ptrace_limit() -> Option<String> {
    let scope: u8 =
        std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?.trim().parse().ok()?;
    let applies = scope == 3 || (scope > 0 && !rustix::process::geteuid().is_root());
    applies.then(|| {
        format!("kernel.yama.ptrace_scope is {scope}, so it works only where the MPI lifts that limit")
    })
}

fn scope(setting: &Setting) -> &'static str {
    if setting.scope == Scope::JobWide { "job-wide" } else { "local" }
}

fn show_settings(current: &Settings) -> String {
    let one = |setting: &Setting| {
        let value = match current.origins.get(setting.name) {
            Some(origin) => format!("={}  (from {origin}, ", printable(&setting.value(current))),
            None => format!("={}  (default, ", setting.default),
        };
        format!("{}{value}{})\n    {}\n", setting.variable(), scope(setting), setting.help())
    };
    let all: String = settings::ALL.iter().map(one).collect();
    all + "\nTIERCOLL_NAME is also `name` in a configuration file, and the MCA parameter coll_tiercoll_name.\n"
}

fn show_machine(settings: &Settings, host: &str, switches: Option<&str>) -> String {
    let groups = groups();
    let cpus = counted(groups.iter().map(|group| group.cpus.len()).sum(), "CPU");
    let mut text = format!("tiercoll {}\n\nHost {}: {cpus}", env!("CARGO_PKG_VERSION"), printable(host));
    text += &format!(", {} reduction kernels\n", tiercoll_kernels::instruction_set());
    text.extend(switches.map(|address| format!("  Slurm topology address {}\n", printable(address))));
    let group = |group: &Group| {
        vec![group.numa_node.map_or("unknown".into(), |node| node.to_string()), runs(&group.cpus)]
    };
    text += &table(&["NUMA node", "CPUs that share a cache"], groups.iter().map(group));

    let facility = |Facility { name, reason, .. }| {
        vec![name.into(), reason.map_or("found".into(), |why: String| format!("missing: {why}"))]
    };
    text += &format!("\nFacilities\n{}", table(&["", ""], facilities(settings).into_iter().map(facility)));
    text += "\nAlgorithms\n";
    for info in Algorithm::ALL.iter().map(|algorithm| algorithm.info()) {
        let names: Vec<_> = info.collectives.iter().map(|collective| collective.name()).collect();
        let names =
            if names.len() == tiercoll::Collective::ALL.len() { "all".into() } else { names.join(", ") };
        text += &format!("  @{}: {}\n      for {names}\n", info.name, info.summary);
    }
    text
}

pub fn main(arguments: Arguments) -> Outcome {
    let current = super::settings()?;
    let host = current.host_id.clone().unwrap_or_else(topology::host_name);
    let switches = topology::slurm_address();
    if !arguments.json {
        return print(&if arguments.settings {
            show_settings(&current)
        } else {
            show_machine(&current, &host, switches.as_deref())
        });
    }
    let algorithms = Algorithm::ALL.iter().map(|algorithm| algorithm.info()).map(|info| {
        let collectives: Vec<_> = info.collectives.iter().map(|collective| collective.name()).collect();
        json!({ "name": info.name, "summary": info.summary, "collectives": collectives })
    });
    let settings = settings::ALL.iter().map(|setting| {
        json!({
            "name": setting.name, "variable": setting.variable(), "scope": scope(setting), "help": setting.help(),
            "default": setting.default, "value": setting.value(&current), "origin": current.origins.get(setting.name),
        })
    });
    let all = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "topology": { "host": host, "slurm_address": switches, "caches": groups() },
        "instruction_set": tiercoll_kernels::instruction_set(),
        "facilities": facilities(&current),
        "algorithms": algorithms.collect::<Vec<_>>(),
        "settings": settings.collect::<Vec<_>>(),
    });
    print(&format!("{all:#}\n"))
}
