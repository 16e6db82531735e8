//! Which ports of which adapters carry this process's rails.

use std::cmp::Reverse;
use std::io;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ibverbs_sys::*;

use super::library::{Owned, checked, text, verbs};
use crate::Settings;
use crate::topology::{self, UNBOUND};

/// The most rails that are taken unasked.
const DEFAULT_RAILS: usize = 2;

/// An active port.
#[derive(Clone)]
pub struct Port {
    pub context: Arc<Owned<ibv_context>>,
    pub device: String,
    pub number: u8,
    pub limits: ibv_device_attr,
    pub state: ibv_port_attr,
    /// The adapter's place among the system's buses.
    path: PathBuf,
}

/// The active ports of all InfiniBand and RoCE adapters that can be opened.
fn active_ports() -> Vec<Port> {
    let (mut count, mut ports) = (0, Vec::new());
    // SAFETY: the list has `count` devices until it is freed, and those that were opened stay valid after that.
    unsafe {
        let list = (verbs().ibv_get_device_list)(&mut count);
        if list.is_null() {
            return ports;
        }
        for &device in std::slice::from_raw_parts(list, count as usize) {
            if (*device).transport_type == IBV_TRANSPORT_IB
                && let Err(error) = add_ports(device, &mut ports)
            {
                tracing::info!(%error, device = text((*device).name.as_ptr()), "cannot use an RDMA device");
            }
        }
        (verbs().ibv_free_device_list)(list);
    }
    ports
}

/// # Safety
/// `device` is from a list that has not been freed.
unsafe fn add_ports(device: *mut ibv_device, ports: &mut Vec<Port>) -> io::Result<()> {
    // SAFETY: the caller's promise, and each query fills the record that it is given.
    unsafe {
        let context = Arc::new(Owned::new((verbs().ibv_open_device)(device), verbs().ibv_close_device)?);
        let mut limits = ibv_device_attr::default();
        checked((verbs().ibv_query_device)(context.raw(), &mut limits))?;
        let path =
            Path::new(&text((*device).ibdev_path.as_ptr())).join("device").canonicalize().unwrap_or_default();
        for number in 1..=limits.phys_port_cnt {
            let mut state = ibv_port_attr::default();
            checked((verbs().ibv_query_port)(context.raw(), number, &mut state))?;
            if state.state == ibv_port_state::IBV_PORT_ACTIVE {
                let device = text((*device).name.as_ptr());
                ports.push(Port {
                    context: context.clone(),
                    device,
                    number,
                    limits,
                    state,
                    path: path.clone(),
                });
            }
        }
    }
    Ok(())
}

/// How good a port is for this process. More is better, and earlier fields count first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    /// It is first so that all ranks choose one kind of fabric.
    infiniband: bool,
    /// How many bridges it shares with the device that it should be near.
    shared_bridges: usize,
    on_our_numa_node: bool,
    gigabits: u32,
}

fn shared_bridges(one: &Path, other: &Path) -> usize {
    one.components().zip(other.components()).take_while(|(one, other)| one == other).count()
}

/// The best of `ports`, and those just as good.
fn best<T>(mut ports: Vec<(Merit, T)>) -> Vec<T> {
    ports.sort_by_key(|(merit, _)| Reverse(*merit));
    let top = ports.first().map(|(merit, _)| *merit);
    ports
        .into_iter()
        .filter(|(merit, _)| Some(*merit) == top)
        .map(|(_, port)| port)
        .take(DEFAULT_RAILS)
        .collect()
}

/// A port for each rail.
pub fn choose(settings: &Settings) -> Result<Vec<Port>, String> {
    let mut ports = active_ports();
    ports.sort_by_key(|port| (port.device.clone(), port.number));
    if ports.is_empty() {
        return Err("there is no RDMA device with an active port".into());
    }
    if !settings.verbs_devices.0.is_empty() {
        let named = |name: &String| {
            let port = ports.iter().find(|port| *name == port.device || *name == port.name());
            port.cloned().ok_or_else(|| format!("{name} is not an active RDMA port"))
        };
        return settings.verbs_devices.0.iter().map(named).collect();
    }
    let near = settings.verbs_near.as_ref().map(|address| {
        let path = Path::new("/sys/bus/pci/devices").join(address.to_lowercase());
        path.canonicalize().map_err(|error| format!("TIERCOLL_VERBS_NEAR: {}: {error}", path.display()))
    });
    let (near, numa) = (near.transpose()?, topology::locate(None).numa);
    let judge = |port: Port| {
        let number =
            |file: PathBuf| std::fs::read_to_string(file).ok()?.split(['.', ' ', '\n']).next()?.parse().ok();
        let merit = Merit {
            infiniband: port.is_infiniband(),
            shared_bridges: near.as_ref().map_or(0, |near| shared_bridges(near, &port.path)),
            on_our_numa_node: numa != UNBOUND && number(port.path.join("numa_node")) == Some(numa),
            gigabits: number(
                format!("/sys/class/infiniband/{}/ports/{}/rate", port.device, port.number).into(),
            )
            .unwrap_or(0),
        };
        (merit, port)
    };
    Ok(best(ports.into_iter().map(judge).collect()))
}

/// How widely a GID can be reached. On RoCE, only version 2 is routed, and its link-local addresses are not.
fn reach(kind: ibv_gid_type, gid: Ipv6Addr) -> impl Ord {
    (
        kind == IBV_GID_TYPE_ROCE_V2,
        gid.to_ipv4_mapped().is_some_and(|ip| !ip.is_link_local()),
        !gid.is_unicast_link_local(),
    )
}

impl Port {
    /// As users name it.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    pub fn is_infiniband(&self) -> bool {
        u32::from(self.state.link_layer) != IBV_LINK_LAYER_ETHERNET
    }

    /// The GID at `wanted`, or else the best, with its index.
    pub fn gid(&self, wanted: Option<u8>) -> Result<(u8, Ipv6Addr), String> {
        let query = |index: u8| {
            let mut entry = ibv_gid_entry::default();
            // SAFETY: the context is open, the entry is as long as is said, and any bytes are a GID.
            unsafe {
                let (context, size) = (self.context.raw(), size_of_val(&entry));
                checked((verbs()._ibv_query_gid_ex)(
                    context,
                    self.number.into(),
                    index.into(),
                    &mut entry,
                    0,
                    size,
                ))
                .ok()?;
                Some((index, entry.gid_type, Ipv6Addr::from(entry.gid.raw)))
            }
        };
        let found = match wanted.or(self.is_infiniband().then_some(0)) {
            Some(index) => query(index),
            None => (0..=u8::MAX)
                .take(self.state.gid_tbl_len as usize)
                .filter_map(query)
                .min_by_key(|&(_, kind, gid)| Reverse(reach(kind, gid))),
        };
        found.map(|(index, _, gid)| (index, gid)).ok_or_else(|| format!("{} has no such GID", self.name()))
    }

    /// Where partition `key` is in the port's table, as a full member or else a limited one.
    pub fn partition(&self, key: Option<u16>) -> Result<u16, String> {
        let Some(key) = key else { return Ok(0) };
        // SAFETY: the context is open.
        let find =
            |key: u16| unsafe { (verbs().ibv_get_pkey_index)(self.context.raw(), self.number, key.to_be()) };
        let index = [key | 0x8000, key & 0x7fff].into_iter().find_map(|key| u16::try_from(find(key)).ok());
        index.ok_or_else(|| format!("{} is not in partition {key:#x}", self.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_ports_of_the_best_fabric_are_taken() {
        let gpu = Path::new("/sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3d:00.0");
        let beside =
            shared_bridges(gpu, Path::new("/sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3e:00.0"));
        let afar = shared_bridges(gpu, Path::new("/sys/devices/pci0000:85/0000:85:00.0"));
        let port = |infiniband, shared_bridges, on_our_numa_node, name| {
            (Merit { infiniband, shared_bridges, on_our_numa_node, gigabits: 200 }, name)
        };
        assert_eq!(best(vec![port(false, 0, true, "roce"), port(true, 0, false, "far")]), ["far"]);
        assert_eq!(
            best(vec![port(true, 0, false, "far"), port(true, 0, true, "a"), port(true, 0, true, "b")]),
            ["a", "b"]
        );
        assert_eq!(best(vec![port(true, afar, true, "cores"), port(true, beside, false, "gpu")]), ["gpu"]);
    }

    #[test]
    fn a_routed_gid_is_preferred() {
        let (first, second) = (IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2);
        let rising = [
            (first, "::ffff:10.0.0.1"),
            (second, "fe80::1"),
            (second, "fd00::1"),
            (second, "::ffff:10.0.0.1"),
        ];
        assert!(
            rising
                .map(|(kind, gid)| reach(kind, gid.parse().unwrap()))
                .is_sorted_by(|one, other| one < other)
        );
    }
}
