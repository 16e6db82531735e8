//! The user's choice of transports.

use crate::settings::Value;
use crate::text::{Mistake, choose};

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
