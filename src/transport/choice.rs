//! The user's choice of transports, and of how they run.

use super::RAILS;
use crate::settings::Value;
use crate::text::{Mistake, choose, printable};

/// A way between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// The messages of the MPI library that tiercoll is loaded into.
    Host,
    /// Our sockets.
    Tcp,
    /// Our queue pairs, on InfiniBand or RoCE.
    Verbs,
}

impl Transport {
    /// Its name in settings and reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Tcp => "tcp",
            Self::Verbs => "verbs",
        }
    }
}

/// The transports to try between nodes, in order. Within a node, `shm` is always used, named or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transports(pub Vec<Transport>);

impl Value for Transports {
    fn parse(text: &str) -> Result<Self, Mistake> {
        let between = [Transport::Host, Transport::Tcp, Transport::Verbs].map(|it| (it.name(), Some(it)));
        let words = Vec::<String>::parse(text)?;
        let chosen =
            words.iter().map(|word| choose("transport", word, [("shm", None)].into_iter().chain(between)));
        Ok(Self(chosen.filter_map(Result::transpose).collect::<Result<_, _>>()?))
    }

    fn show(&self) -> String {
        let names = self.0.iter().map(|transport| transport.name());
        ["shm"].into_iter().chain(names).collect::<Vec<_>>().join(",")
    }
}

/// The RDMA port of each rail, as `device` or `device:port`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Devices(pub Vec<String>);

/// The words of a list that has one for each rail.
pub(super) fn rails(text: &str) -> Result<Vec<String>, Mistake> {
    let words = Vec::<String>::parse(text)?;
    if words.len() <= RAILS { Ok(words) } else { Err(format!("there can be at most {RAILS} rails").into()) }
}

impl Value for Devices {
    fn parse(text: &str) -> Result<Self, Mistake> {
        rails(text).map(Self)
    }

    fn show(&self) -> String {
        self.0.show()
    }
}

/// A number from 0 to `LARGEST`, which users may write in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounded<const LARGEST: u16>(pub u16);

impl<const LARGEST: u16> Value for Bounded<LARGEST> {
    fn parse(text: &str) -> Result<Self, Mistake> {
        let number = text
            .to_lowercase()
            .strip_prefix("0x")
            .map_or(text.parse(), |digits| u16::from_str_radix(digits, 16));
        let number = number.ok().filter(|&number| number <= LARGEST);
        Ok(Self(number.ok_or_else(|| format!("`{}` is not a number from 0 to {LARGEST}", printable(text)))?))
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_are_read_as_people_type_them() {
        assert_eq!(
            Transports::parse("SHM, Verbs tcp").ok(),
            Some(Transports(vec![Transport::Verbs, Transport::Tcp]))
        );
        assert!(Transports::parse("shm,tpc").is_err() && Devices::parse("a,b,c,d,e").is_err());
        assert_eq!(Bounded::<0xffff>::parse("0X8001").ok(), Some(Bounded(0x8001)));
        assert!(Bounded::<15>::parse("16").is_err());
    }
}
