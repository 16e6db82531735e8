//! The time model's figures, in seconds and in bytes a second.

/// The smallest thing that two ranks share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Distance {
    Cache,
    Numa,
    Host,
    Switch,
    Cluster,
}

/// What it costs to move data between two ranks at one distance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    /// From the start of a post or message until its first byte can be seen.
    pub latency: f64,
    /// The time that a rank spends on each message, or on each post that it reads.
    pub overhead: f64,
    /// The speed of one transfer.
    pub bandwidth: f64,
    /// The speed of the port that all transfers into or out of one group share: a cache's, a NUMA node's,
    /// a host's NIC or a switch's uplink.
    pub shared: f64,
}

/// The speeds of a machine. The default is a two-socket server with a 100 Gbit/s RDMA network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs {
    /// Between ranks that share a last-level cache, which have no port in between.
    pub cache: Level,
    /// Between the caches of one NUMA node.
    pub numa: Level,
    /// Between the NUMA nodes of one host.
    pub host: Level,
    /// Between the hosts of one switch.
    pub switch: Level,
    /// Between switches.
    pub cluster: Level,
    /// The speed of a copy within one rank.
    pub copy: f64,
    /// The speed of a reduction, in bytes of its result.
    pub reduce: f64,
    /// The fixed time of one cross-memory attach.
    pub attach: f64,
    /// The speed at which cross-memory attach pins pages, before it copies them.
    pub pin: f64,
    /// The longest message that leaves without waiting for its receive.
    pub eager: usize,
    /// A longer one waits for its receiver's answer, which queues behind this share of what that host is sending.
    pub stall: f64,
}

impl Default for Costs {
    fn default() -> Self {
        Self {
            cache: Level { latency: 50e-9, overhead: 20e-9, bandwidth: 25e9, shared: f64::INFINITY },
            numa: Level { latency: 130e-9, overhead: 50e-9, bandwidth: 15e9, shared: 50e9 },
            host: Level { latency: 250e-9, overhead: 100e-9, bandwidth: 10e9, shared: 100e9 },
            switch: Level { latency: 1.2e-6, overhead: 0.2e-6, bandwidth: 12.5e9, shared: 12.5e9 },
            cluster: Level { latency: 1.8e-6, overhead: 0.2e-6, bandwidth: 12.5e9, shared: 100e9 },
            copy: 25e9,
            reduce: 20e9,
            attach: 1e-6,
            pin: 15e9,
            eager: 8 << 10,
            stall: 0.0,
        }
    }
}

impl Costs {
    pub(super) fn at(&self, distance: Distance) -> &Level {
        match distance {
            Distance::Cache => &self.cache,
            Distance::Numa => &self.numa,
            Distance::Host => &self.host,
            Distance::Switch => &self.switch,
            Distance::Cluster => &self.cluster,
        }
    }
}
