//! RDMA ports. They are listed from sysfs, which also shows those that this build cannot drive.

use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use tiercoll::Settings;
use tiercoll::transport::{
    Bounded, Devices, Transport, Transports, guard_rdma_against_fork, rdma_takes_dmabuf,
};

use super::{Device, read};
use crate::abi::{CUDA, Code, DMABUF, HOST};
use crate::environment::{Filter, bounded, flag, number, variable};
use crate::log::{self, Result};

/// What shows that a module lets adapters reach GPUs' memory.
const PEER_MEMORY: [&str; 3] = [
    "module/nvidia_peermem/version",
    "kernel/mm/memory_peers/nv_mem/version",
    "kernel/mm/memory_peers/nv_mem_nc/version",
];

struct Port {
    adapter: String,
    number: c_int,
    folder: PathBuf,
}

fn entries(folder: PathBuf) -> Vec<String> {
    let names = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.collect();
    names.sort_by_key(|name| (name.len(), name.clone()));
    names
}

impl Port {
    fn read(&self, file: &str) -> String {
        read(self.folder.join(format!("ports/{}/{file}", self.number)))
    }

    fn is_infiniband(&self) -> bool {
        self.read("link_layer") == "InfiniBand"
    }

    /// The GID that NCCL's variables ask for, if they ask for any.
    fn gid_index(&self) -> Result<Option<u16>> {
        let (version, family) = (bounded("NCCL_IB_ROCE_VERSION_NUM", 2)?, variable("NCCL_IB_ADDR_FAMILY"));
        let range = variable("NCCL_IB_ADDR_RANGE").map(|range| range.parse::<IpNet>()).transpose();
        let range = range.map_err(|error| Code::ARGUMENT.because(format!("NCCL_IB_ADDR_RANGE: {error}")))?;
        let index = bounded("NCCL_IB_GID_INDEX", 255)?;
        if index.is_some() || self.is_infiniband() || version.is_none() && family.is_none() && range.is_none()
        {
            return Ok(index);
        }
        let six = family
            .map_or(matches!(range, Some(IpNet::V6(_))), |family| family.eq_ignore_ascii_case("AF_INET6"));
        let fits = |index: &u16| {
            let gid = self.read(&format!("gids/{index}")).parse::<Ipv6Addr>();
            let gid = gid
                .ok()
                .filter(|gid| !gid.is_unspecified() && !gid.is_unicast_link_local())
                .map(|gid| gid.to_canonical());
            gid.is_some_and(|ip| ip.is_ipv6() == six && range.is_none_or(|range| range.contains(&ip)))
                && self
                    .read(&format!("gid_attrs/types/{index}"))
                    .ends_with(&format!("v{}", version.unwrap_or(2)))
        };
        let why = || {
            format!("{} has no GID of the RoCE version, family and range that were asked for", self.adapter)
        };
        (0..=255).find(fits).map(Some).ok_or_else(|| Code::ARGUMENT.because(why()))
    }

    /// `base`, with this port, and with what NCCL's variables say.
    fn settings(&self, base: &Settings) -> Result<Settings> {
        let mut settings = base.clone();
        settings.connections = bounded("NCCL_IB_QPS_PER_CONNECTION", 128)?.map_or(base.connections, Bounded);
        settings.verbs_split = number("NCCL_IB_SPLIT_DATA_ON_QPS")?.map_or(base.verbs_split, |it| it != 0);
        settings.verbs_global_header |= flag("NCCL_IB_IS_GLOBAL")?;
        settings.verbs_devices = Devices(vec![format!("{}:{}", self.adapter, self.number)]);
        settings.transports = Transports(vec![Transport::Verbs]);
        settings.verbs_gid_index = self.gid_index()?.map(Bounded).or(base.verbs_gid_index);
        settings.verbs_service_level = bounded("NCCL_IB_SL", 15)?.map_or(base.verbs_service_level, Bounded);
        settings.verbs_traffic_class = bounded("NCCL_IB_TC", 255)?.map_or(base.verbs_traffic_class, Bounded);
        settings.verbs_relaxed_ordering &= number("NCCL_IB_PCI_RELAXED_ORDERING")? != Some(0);
        // NCCL names a partition by its place in the port's table.
        if let Some(index) = bounded("NCCL_IB_PKEY", u16::MAX)? {
            let key = u16::from_str_radix(self.read(&format!("pkeys/{index}")).trim_start_matches("0x"), 16);
            let key = key.map_err(|_| {
                Code::ARGUMENT.because(format!("NCCL_IB_PKEY: {} has no entry {index}", self.adapter))
            })?;
            settings.verbs_partition_key = Some(Bounded(key));
        }
        // The engine always tries 8 times, for 5/8 of its limit in all. A timeout of 0 is for ever.
        let (timeout, retries) = (bounded("NCCL_IB_TIMEOUT", 32)?, bounded("NCCL_IB_RETRY_CNT", 7)?);
        if timeout.is_some() || retries.is_some() || !base.origins.contains_key("peer_timeout") {
            let one_try =
                timeout.map_or(4096 << 20, |power| if power % 32 == 0 { 0 } else { 4096u64 << power });
            settings.peer_timeout =
                Duration::from_nanos(one_try) * u32::from(retries.unwrap_or(7) + 1) * 13 / 8;
        }
        Ok(settings)
    }

    fn device(&self, system: &Path, base: &Settings, shares_adapter: bool) -> Result<Device> {
        let settings = self.settings(base)?;
        // Programs that use NCCL fork, as PyTorch's data loaders do, and rely on its transports to have seen to this.
        guard_rdma_against_fork();
        let dmabuf = rdma_takes_dmabuf(&settings).map_err(|why| {
            Code::SYSTEM.because(format!(
                "not used, since it would replace RDMA with TCP: cannot drive {}: {why}. NCCL_IB_DISABLE=1 asks for TCP",
                self.adapter
            ))
        })?;
        let peer_memory = PEER_MEMORY.iter().any(|file| system.join(file).exists());
        // Collnet reduces in main memory, and NCCL gives it the net's buffers.
        let direct = if flag("NCCL_COLLNET_ENABLE")? {
            0
        } else {
            (CUDA * c_int::from(peer_memory)) | (DMABUF * c_int::from(dmabuf))
        };
        let guid =
            u64::from_str_radix(&read(self.folder.join("sys_image_guid")).replace(':', ""), 16).unwrap_or(0);
        let gigabits = self.read("rate").split(' ').next().and_then(|rate| rate.parse::<f64>().ok());
        let name =
            if shares_adapter { format!("{}:{}", self.adapter, self.number) } else { self.adapter.clone() };
        let classify: fn(&mut Settings, u8) = match self.is_infiniband() {
            true if bounded("NCCL_IB_SL", 15)?.is_none() => {
                |settings, class| settings.verbs_service_level = Bounded(class.min(15).into())
            }
            false if bounded("NCCL_IB_TC", 255)?.is_none() => {
                |settings, class| settings.verbs_traffic_class = Bounded(class.into())
            }
            _ => |_, _| {},
        };
        Ok(Device {
            port: self.number,
            pointers: HOST | direct,
            is_rdma: true,
            flushes: direct != 0 && !flag("NCCL_GDR_FLUSH_DISABLE")?,
            classify,
            ..Device::new(&name, &self.folder, guid, gigabits.map(|rate| (rate * 1000.0) as c_int), settings)
        })
    }
}

/// The active ports under `system` that `NCCL_IB_HCA` admits. It fails if one of them cannot be driven.
pub fn discover(system: &Path, base: &Settings) -> Result<Vec<Device>> {
    let mut ports = Vec::new();
    for adapter in entries(system.join("class/infiniband")) {
        let folder = system.join("class/infiniband").join(&adapter);
        let numbers = entries(folder.join("ports")).into_iter().filter_map(|number| number.parse().ok());
        ports.extend(numbers.map(|number| Port { adapter: adapter.clone(), number, folder: folder.clone() }));
    }
    ports.retain(|port| {
        port.read("state").ends_with(" ACTIVE")
            && (port.is_infiniband() || port.read("link_layer") == "Ethernet")
    });
    if let Some(list) = variable("NCCL_IB_HCA").filter(|_| !ports.is_empty()) {
        ports.retain(|port| Filter(&list).admits(&port.adapter, Some(port.number)));
        if ports.is_empty() {
            log::warn("NCCL_IB_HCA leaves no active RDMA port, so TCP is used");
        }
    }
    let shares_adapter = |port: &Port| ports.iter().filter(|other| other.adapter == port.adapter).count() > 1;
    ports.iter().map(|port| port.device(system, base, shares_adapter(port))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_active_port_that_cannot_be_driven_is_a_refusal_and_one_that_is_down_is_nothing() {
        let system = tempfile::tempdir().unwrap();
        let port = system.path().join("class/infiniband/absent0/ports/1");
        std::fs::create_dir_all(&port).unwrap();
        std::fs::write(port.join("link_layer"), "InfiniBand\n").unwrap();
        let found = |state| {
            std::fs::write(port.join("state"), state).unwrap();
            discover(system.path(), &Settings::default()).map(|all| all.len()).map_err(|fault| fault.1)
        };
        assert_eq!(found("1: DOWN\n"), Ok(0));
        assert!(
            found("4: ACTIVE\n").unwrap_err().contains("would replace RDMA with TCP: cannot drive absent0")
        );
    }
}
