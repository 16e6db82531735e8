//! The name by which a job's processes find each other.

use std::fmt;
use std::str::FromStr;

use bytemuck::Zeroable;

use super::desk;
use crate::settings::Value;
use crate::text::Mistake;
use crate::transport::{Address, Network, Refusal, random};
use crate::{Error, Result, Settings};

/// Where one job's processes check in, and the job's secret.
///
/// One process makes it, and the program passes it to every rank, as text: see [`Display`](fmt::Display) and
/// [`FromStr`]. Whoever has it can join the job, so pass it as you would a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UniqueId(pub(super) Address);

impl UniqueId {
    /// Makes an id, under the settings of the environment. This process listens for the ranks, on a thread,
    /// and must live until they have joined. It need not be one of them.
    pub fn new() -> Result<Self> {
        Self::with(&Settings::from_env().map_err(Error::Failed)?)
    }

    /// Like [`new`](Self::new), under `settings`.
    pub fn with(settings: &Settings) -> Result<Self> {
        Self::serving(1, settings)
    }

    /// An id for a launcher, whose ranks may join one job after another for as long as this process lives.
    pub fn lasting(settings: &Settings) -> Result<Self> {
        Self::serving(usize::MAX, settings)
    }

    fn serving(jobs: usize, settings: &Settings) -> Result<Self> {
        let mut settings = settings.clone();
        settings.tcp_interfaces.truncate(1);
        let open = || -> std::result::Result<Self, Refusal> {
            let network = Network::tcp(&settings, random())?;
            let id = Self(network.invitation());
            desk::open(network, settings.join_timeout, jobs)?;
            Ok(id)
        };
        open().map_err(|error| Error::Failed(format!("cannot listen for the job's ranks: {error}")))
    }
}

impl fmt::Display for UniqueId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(&bytemuck::bytes_of(&self.0)[..Address::SHORT]))
    }
}

impl FromStr for UniqueId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut address = Address::zeroed();
        let refuse = |why: &dyn fmt::Display| {
            Error::Failed(format!(
                "not a unique id, which is {} hexadecimal digits: {why}",
                2 * Address::SHORT
            ))
        };
        hex::decode_to_slice(text.trim(), &mut bytemuck::bytes_of_mut(&mut address)[..Address::SHORT])
            .map_err(|error| refuse(&error))?;
        if address.is_callable() { Ok(Self(address)) } else { Err(refuse(&"it names no listener")) }
    }
}

impl Value for UniqueId {
    fn parse(text: &str) -> std::result::Result<Self, Mistake> {
        Ok(text.parse().map_err(|error: Error| error.to_string())?)
    }

    /// Settings are listed and logged, so this one is not shown.
    fn show(&self) -> String {
        "(secret)".into()
    }
}
