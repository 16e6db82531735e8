//! What users set. Each setting is declared once, in the table below, and from that come its variable, its MCA
//! parameter, its key in a file, `tiercoll info --settings` and the manual's table.

mod file;
mod load;
mod value;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use file::{FILE_VERSION, read_file};
pub(crate) use load::rank_variable;
pub use load::{launcher_rank, warn_of_unknown_variables};
pub(crate) use value::says_no;
pub use value::{Destination, LogFilter, Value};

use crate::bootstrap::UniqueId;
use crate::offload::Target;
use crate::rules::Rule;
use crate::text::Mistake;
use crate::transport::{Bounded, Devices, Interface, Transports};

/// Who must agree on a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All ranks use rank 0's value.
    JobWide,
    /// Each process uses its own.
    Local,
}

/// A setting's declaration.
pub struct Setting {
    /// Its key in a file. Its variable is `TIERCOLL_NAME`, and its MCA parameter `coll_tiercoll_name`.
    pub name: &'static str,
    /// Who must agree on it.
    pub scope: Scope,
    /// Its value where nobody sets it.
    pub default: &'static str,
    help: &'static str,
    read: fn(&mut Settings, &str, &str) -> Result<(), Mistake>,
    show: fn(&Settings) -> String,
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $scope:ident $name:ident: $kind:ty = $default:literal,)*) => {
        /// The settings of one process.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $name: $kind,)*
            /// Where each setting that is not at its default was last set, by name.
            pub origins: BTreeMap<&'static str, String>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: Value::parse($default).expect("defaults are valid"),)* origins: BTreeMap::new() }
            }
        }

        /// Every setting.
        pub static ALL: &[Setting] = &[$(Setting {
            name: stringify!($name),
            scope: Scope::$scope,
            default: $default,
            help: concat!($($help),+),
            read: |settings, text, origin| Value::parse(text).map(|value| settings.$name.layer(value, origin)),
            show: |settings| settings.$name.show(),
        },)*];
    };
}

settings! {
    /// Rules that choose algorithms, ahead of the built-in ones.
    JobWide rules: Vec<Rule> = "",
    /// A file of rules and settings, such as `tiercoll tune` writes.
    Local rules_file: Option<PathBuf> = "",
    /// The site's configuration file.
    Local site_file: PathBuf = "/etc/tiercoll/config.toml",
    /// Makes floating-point reductions independent of placement, count and rules.
    JobWide reproducible: bool = "0",
    /// Advances non-blocking calls on a thread, while the program computes.
    Local progress_thread: bool = "0",
    /// What to try between nodes, in order, of `tcp`, `verbs` and `host`. The default is `host` under MPI, and
    /// otherwise `verbs,tcp`.
    JobWide transports: Transports = "shm",
    /// The interface of each TCP rail, up to 4: a name, `prefix*`, an address or a subnet. The default is the fastest.
    Local tcp_interfaces: Vec<Interface> = "",
    /// The size of each socket's send buffer. `0` leaves it to the kernel, which adapts it.
    Local tcp_send_buffer: usize = "0",
    /// The same for its receive buffer.
    Local tcp_receive_buffer: usize = "0",
    /// The sockets or queue pairs between two processes on each rail, up to 128.
    Local connections: Bounded<128> = "1",
    /// The RDMA port of each rail, up to 4, such as `mlx5_0,mlx5_1:2`. The default is the nearest one or two.
    Local verbs_devices: Devices = "",
    /// The PCI address of a device, such as this rank's GPU, that the default RDMA ports should be near.
    Local verbs_near: Option<String> = "",
    /// The index of the GID to use. The default on RoCE is one of version 2, IPv4 before IPv6.
    Local verbs_gid_index: Option<Bounded<255>> = "",
    /// The service level, from 0 to 15.
    Local verbs_service_level: Bounded<15> = "0",
    /// The traffic class, from 0 to 255. On RoCE version 2 it is four times the DSCP.
    Local verbs_traffic_class: Bounded<255> = "0",
    /// The partition key, such as `0x8001`. The default is the port's first.
    Local verbs_partition_key: Option<Bounded<0xffff>> = "",
    /// Lowers the MTU below the ports' own, for a switch that has a smaller one.
    Local verbs_mtu: usize = "4096",
    /// Splits RDMA reads and writes at this size, or at the port's limit if that is less.
    Local verbs_longest_transfer: usize = "1g",
    /// Splits a long message over the queue pairs. Without it, whole messages take turns with them.
    Local verbs_split: bool = "1",
    /// Gives InfiniBand packets a global route header even within a subnet.
    Local verbs_global_header: bool = "0",
    /// Lets the adapter use PCIe relaxed ordering.
    Local verbs_relaxed_ordering: bool = "1",
    /// How long a peer's host may be silent before the peer counts as dead. A peer that computes is not silent.
    Local peer_timeout: Duration = "8s",
    /// How long the ranks of a job without MPI have to join, from when the first does. `0` is for ever.
    Local join_timeout: Duration = "2m",
    /// Promises that no buffer is on a GPU, so that teams are served whatever GPU runtime is loaded.
    Local host_buffers_only: bool = "0",
    /// The smallest call on GPU buffers that may go through NCCL.
    JobWide gpu_threshold: usize = "64k",
    /// The bytes of a GPU buffer that move through pinned memory at a time.
    JobWide gpu_segment: usize = "4m",
    /// The aggregation nodes to offload to, as `ADDRESS:PORT,…`, or `hardware` for SHARP switches.
    JobWide sharp: Option<Target> = "",
    /// The file with the key that aggregation nodes demand. Every host and node must have it.
    JobWide sharp_key_file: Option<PathBuf> = "",
    /// The most children of an aggregation node, where there are nodes enough. With more hosts, trees have more levels.
    JobWide sharp_radix: usize = "64",
    /// The adapters that reach the SHARP switches, such as `mlx5_0:1`. By default `libsharp_coll` chooses.
    Local sharp_devices: String = "",
    /// NVIDIA's library for the SHARP switches.
    Local sharp_library: PathBuf = "libsharp_coll.so",
    /// `1` has rank 0 print what ran at exit, and `FILE.json` has it write that file.
    Local report: Option<Destination> = "0",
    /// Adds the time in blocking calls, and the ranks that arrive late, to the report. It slows every call.
    JobWide report_times: bool = "0",
    /// Names the absent ranks once a call has waited this long, such as `30s`. `0` is never.
    Local watchdog: Duration = "0",
    /// What to log to standard error: a level such as `debug`, or a list such as `warn,tiercoll::shm=trace`.
    Local log: Option<LogFilter> = "",
    /// Stands in for the host's identity. Ranks with different values count as being on different nodes.
    Local host_id: Option<String> = "",
    /// This process's number in the job, for messages and with a unique id. Under a launcher it is found by itself.
    Local rank: Option<usize> = "",
    /// The job's size, with a unique id. `1` makes this process a job of its own under any launcher.
    Local ranks: Option<usize> = "",
    /// The unique id of the job to join without MPI, ahead of any launcher's job. It holds the job's secret.
    Local unique_id: Option<UniqueId> = "",
    /// The PMIx library. The default is the one that the launcher uses, or else `libpmix.so.2`.
    Local pmix_library: Option<PathBuf> = "",
}

impl Setting {
    /// What it does, in a sentence or two.
    pub fn help(&self) -> &'static str {
        self.help.trim_start()
    }

    /// Its environment variable.
    pub fn variable(&self) -> String {
        format!("TIERCOLL_{}", self.name.to_uppercase())
    }

    /// Its value in `settings`, as text that sets it so.
    pub fn value(&self, settings: &Settings) -> String {
        (self.show)(settings)
    }

    /// Sets it from `text`, which was found at `origin`; empty is the default. Rules go ahead of those already there.
    pub fn set(&self, settings: &mut Settings, text: &str, origin: &str) -> Result<(), String> {
        let text = if text.trim().is_empty() { self.default } else { text.trim() };
        (self.read)(settings, text, origin).map_err(|mistake| format!("{origin}: {mistake}"))?;
        settings.origins.insert(self.name, origin.into());
        Ok(())
    }
}
