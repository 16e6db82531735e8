//! Which of this host's addresses carry its rails.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::str::FromStr;

use ipnet::IpNet;

use crate::settings::Value;
use crate::text::{Mistake, printable};
use crate::transport::choice::rails;

/// The user's name for a rail's interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Interface {
    /// Its name, or the start of its name followed by `*`.
    Named(String),
    /// One of its addresses, or a subnet that holds one.
    Within(IpNet),
    /// The very socket, for a server's only rail. No setting gives this.
    Socket(SocketAddr),
}

impl FromStr for Interface {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(subnet) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Within(subnet));
        }
        let plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.:".contains(letter);
        match text.strip_suffix('*').unwrap_or(text) {
            name if !text.is_empty() && name.chars().all(plain) => Ok(Self::Named(text.into())),
            _ => Err(format!("`{}` is neither an interface, an address nor a subnet", printable(text))),
        }
    }
}

impl std::fmt::Display for Interface {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Named(name) => name.fmt(out),
            Self::Within(subnet) => subnet.fmt(out),
            Self::Socket(socket) => socket.fmt(out),
        }
    }
}

/// One for each rail.
impl Value for Vec<Interface> {
    fn parse(text: &str) -> Result<Self, Mistake> {
        Ok(rails(text)?.iter().map(|word| word.parse()).collect::<Result<_, String>>()?)
    }

    fn show(&self) -> String {
        self.iter().map(Interface::to_string).collect::<Vec<_>>().show()
    }
}

/// An address of an interface that is up.
struct Candidate {
    name: String,
    ip: IpAddr,
    /// Whether hardware is behind it, directly or through a bond, a bridge or a VLAN.
    physical: bool,
    megabits: i64,
}

impl Interface {
    /// Whether it stands for the interface `its_name` at `ip`.
    pub fn matches(&self, its_name: &str, ip: IpAddr) -> bool {
        match self {
            Self::Named(name) => {
                name.strip_suffix('*').map_or(name == its_name, |start| its_name.starts_with(start))
            }
            Self::Within(subnet) => subnet.contains(&ip),
            Self::Socket(_) => false,
        }
    }
}

fn is_physical(folder: &Path) -> bool {
    let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    folder.join("device").exists()
        || entries.any(|entry| {
            entry.file_name().as_encoded_bytes().starts_with(b"lower_") && is_physical(&entry.path())
        })
}

/// An address for each of `wanted`, or the best one of the host if none is wanted.
pub fn choose(wanted: &[Interface]) -> io::Result<Vec<SocketAddr>> {
    if let [Interface::Socket(socket)] = wanted {
        return Ok(vec![*socket]);
    }
    let describe = |interface: if_addrs::Interface| {
        let folder = Path::new("/sys/class/net").join(&interface.name);
        let speed = std::fs::read_to_string(folder.join("speed")).unwrap_or_default();
        let megabits = speed.trim().parse().unwrap_or(-1);
        Candidate { ip: interface.ip(), name: interface.name, physical: is_physical(&folder), megabits }
    };
    let usable = |interface: &if_addrs::Interface| interface.is_oper_up() && !interface.is_link_local();
    let picked = pick(if_addrs::get_if_addrs()?.into_iter().filter(usable).map(describe).collect(), wanted)?;
    Ok(picked.into_iter().map(|ip| SocketAddr::new(ip, 0)).collect())
}

fn pick(mut candidates: Vec<Candidate>, wanted: &[Interface]) -> io::Result<Vec<IpAddr>> {
    candidates.sort_by_key(|it| {
        (it.ip.is_loopback(), !it.physical, Reverse(it.megabits), it.ip.is_ipv6(), it.name.clone())
    });
    let any = [Interface::Named("*".into())];
    let mut taken: Vec<&Candidate> = Vec::new();
    for interface in if wanted.is_empty() { &any } else { wanted } {
        let uses = |candidate: &&Candidate| taken.iter().filter(|other| other.name == candidate.name).count();
        let best = candidates
            .iter()
            .filter(|candidate| interface.matches(&candidate.name, candidate.ip))
            .min_by_key(uses);
        taken.push(best.ok_or_else(|| {
            io::Error::new(io::ErrorKind::NotFound, format!("no interface that is up matches {interface}"))
        })?);
    }
    Ok(taken.iter().map(|candidate| candidate.ip).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(wanted: &[&str]) -> io::Result<String> {
        let host = [
            ("lo", "127.0.0.1", false, -1),
            ("docker0", "172.17.0.1", false, 400_000),
            ("eth0", "10.0.0.7", true, 1000),
            ("ib0", "fd00::7", true, 100_000),
            ("ib0", "10.1.0.7", true, 100_000),
            ("ib1", "10.2.0.7", true, 100_000),
        ];
        let host = host.map(|(name, ip, physical, megabits)| Candidate {
            name: name.into(),
            ip: ip.parse().unwrap(),
            physical,
            megabits,
        });
        let wanted: Vec<Interface> = wanted.iter().map(|text| text.parse().unwrap()).collect();
        Ok(format!("{:?}", pick(host.into(), &wanted)?))
    }

    #[test]
    fn rails_go_to_the_fastest_hardware_that_matches() {
        assert_eq!(picked(&[]).unwrap(), "[10.1.0.7]");
        assert_eq!(picked(&["ib*", "ib*", "ib*"]).unwrap(), "[10.1.0.7, 10.2.0.7, 10.1.0.7]");
        assert_eq!(picked(&["10.0.0.0/16", "fd00::/8", "lo"]).unwrap(), "[10.0.0.7, fd00::7, 127.0.0.1]");
        assert_eq!(picked(&["ib"]).unwrap_err().to_string(), "no interface that is up matches ib");
        assert!("10.0.0.0/33".parse::<Interface>().is_err());
    }
}
