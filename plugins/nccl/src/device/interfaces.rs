//! Network interfaces, chosen as NCCL's own sockets choose them.

use std::net::IpAddr;
use std::path::Path;

use tiercoll::Settings;
use tiercoll::text::printable;
use tiercoll::transport::{Interface, RAILS, Transport, Transports};

use super::{Device, read};
use crate::abi::Code;
use crate::environment::{Filter, bounded, variable};
use crate::log::Result;

/// Without a choice, the first of these that finds anything.
const DEFAULTS: [&str; 5] = ["ib", "^docker,lo,virbr", "docker", "lo", "virbr"];

/// At least one device.
pub fn discover(settings: &Settings) -> Result<Vec<Device>> {
    let six = match variable("NCCL_SOCKET_FAMILY").map(|family| family.to_uppercase()).as_deref() {
        None => None,
        Some("AF_INET") => Some(false),
        Some("AF_INET6") => Some(true),
        Some(_) => return Err(Code::ARGUMENT.because("NCCL_SOCKET_FAMILY is neither AF_INET nor AF_INET6")),
    };
    let all = if_addrs::get_if_addrs().map_err(|error| Code::SYSTEM.because(error))?.into_iter();
    let usable = all.filter(|it| {
        it.is_oper_up() && !it.is_link_local() && six.is_none_or(|six| six == it.ip().is_ipv6())
    });
    let mut all: Vec<(String, IpAddr)> = usable.map(|it| (it.name.clone(), it.ip())).collect();
    all.sort();

    let keep = |wanted: &dyn Fn(&str, IpAddr) -> bool| -> Vec<_> {
        all.iter().filter(|(name, ip)| wanted(name, *ip)).collect()
    };
    let named = |list: &str| keep(&|name, _| Filter(list).admits(name, None));
    let mut chosen = match (variable("NCCL_SOCKET_IFNAME"), &settings.tcp_interfaces[..]) {
        (Some(list), _) => named(&list),
        (None, []) => DEFAULTS.into_iter().map(named).find(|found| !found.is_empty()).unwrap_or_default(),
        (None, ours) => keep(&|name, ip| ours.iter().any(|interface| interface.matches(name, ip))),
    };
    chosen.dedup_by_key(|(name, _)| name);
    if chosen.is_empty() {
        let list =
            variable("NCCL_SOCKET_IFNAME").map(|list| format!(" NCCL_SOCKET_IFNAME={}", printable(&list)));
        return Err(Code::SYSTEM
            .because(format!("no interface that is up matches{}", list.unwrap_or(" the settings".into()))));
    }

    let count = |name| bounded(name, 1024).map(|count| usize::from(count.unwrap_or(1).max(1)));
    let sockets = (count("NCCL_SOCKET_NTHREADS")? * count("NCCL_NSOCKS_PERTHREAD")?).min(RAILS);
    let device = |(index, (name, ip)): (usize, &(String, IpAddr))| {
        let (tcp_interfaces, transports) =
            (vec![Interface::Within((*ip).into()); sockets], Transports(vec![Transport::Tcp]));
        let (folder, settings) = (
            Path::new("/sys/class/net").join(name),
            Settings { tcp_interfaces, transports, ..settings.clone() },
        );
        Device::new(name, &folder, index as u64, read(folder.join("speed")).parse().ok(), settings)
    };
    Ok(chosen.into_iter().enumerate().map(device).collect())
}
