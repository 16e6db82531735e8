//! Network interfaces, chosen as NCCL's own sockets choose them.

use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use ipnet::IpNet;
use tiercoll::Settings;
use tiercoll::text::printable;
use tiercoll::transport::{Bounded, Interface, Transport, Transports};

use super::{Device, read};
use crate::abi::Code;
use crate::environment::{Filter, bounded, number, variable};
use crate::log::Result;

/// The most sockets between two processes, as in NCCL.
const SOCKETS: u32 = 64;
/// Without a choice, InfiniBand or `NCCL_COMM_ID`, the first of these that finds anything.
const DEFAULTS: [&str; 4] = ["^docker,lo,virbr", "docker", "lo", "virbr"];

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
    let subnet = |it: &if_addrs::Interface| match &it.addr {
        if_addrs::IfAddr::V4(it) => IpNet::new_assert(it.ip.into(), it.prefixlen),
        if_addrs::IfAddr::V6(it) => IpNet::new_assert(it.ip.into(), it.prefixlen),
    };
    let mut all: Vec<(String, IpNet)> = usable.map(|it| (it.name.clone(), subnet(&it))).collect();
    all.sort();

    let keep = |wanted: &dyn Fn(&str, IpAddr) -> bool| -> Vec<_> {
        all.iter().filter(|(name, ip)| wanted(name, ip.addr())).collect()
    };
    let named = |list: &str| keep(&|name, _| Filter(list).admits(name, None));
    let beside_root = || {
        let root = variable("NCCL_COMM_ID").and_then(|root| root.to_socket_addrs().ok()?.next());
        all.iter().filter(|(_, subnet)| root.is_some_and(|root| subnet.contains(&root.ip()))).collect()
    };
    let defaults =
        [named("ib")].into_iter().chain(std::iter::once_with(beside_root)).chain(DEFAULTS.map(named));
    let mut chosen = match (variable("NCCL_SOCKET_IFNAME"), &settings.tcp_interfaces[..]) {
        (Some(list), _) => named(&list),
        (None, []) => defaults.into_iter().find(|found| !found.is_empty()).unwrap_or_default(),
        (None, ours) => keep(&|name, ip| ours.iter().any(|interface| interface.matches(name, ip))),
    };
    chosen.dedup_by_key(|(name, _)| name);
    if chosen.is_empty() {
        let list =
            variable("NCCL_SOCKET_IFNAME").map(|list| format!(" NCCL_SOCKET_IFNAME={}", printable(&list)));
        return Err(Code::SYSTEM
            .because(format!("no interface that is up matches{}", list.unwrap_or(" the settings".into()))));
    }

    let mut settings = settings.clone();
    let counts = [bounded("NCCL_SOCKET_NTHREADS", 1024)?, bounded("NCCL_NSOCKS_PERTHREAD", 1024)?];
    if let Some(sockets) =
        counts.into_iter().flatten().map(|count| u32::from(count.max(1))).reduce(|a, b| a * b)
    {
        settings.connections = Bounded(sockets.min(SOCKETS) as u16);
    }
    let size = |name| number(name).map(|size| size.and_then(|size| usize::try_from(size).ok()));
    settings.tcp_send_buffer = size("NCCL_SOCKET_SNDBUF")?.unwrap_or(settings.tcp_send_buffer);
    settings.tcp_receive_buffer = size("NCCL_SOCKET_RCVBUF")?.unwrap_or(settings.tcp_receive_buffer);
    let device = |(index, (name, ip)): (usize, &(String, IpNet))| {
        let (tcp_interfaces, transports) =
            (vec![Interface::Within(ip.addr().into())], Transports(vec![Transport::Tcp]));
        let (folder, settings) = (
            Path::new("/sys/class/net").join(name),
            Settings { tcp_interfaces, transports, ..settings.clone() },
        );
        Device::new(name, &folder, index as u64, read(folder.join("speed")).parse().ok(), settings)
    };
    Ok(chosen.into_iter().enumerate().map(device).collect())
}
