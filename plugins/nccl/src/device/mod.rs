//! The devices that NCCL sees: RDMA ports where there are any, and otherwise network interfaces.

mod interfaces;
mod ports;

use std::ffi::{CString, c_int};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use tiercoll::Settings;
use tiercoll::transport::{Identity, Network, Transport};

use crate::abi::{Code, HOST};
use crate::environment::flag;
use crate::log::{self, Result};

pub struct Device {
    pub name: CString,
    pub pci_path: Option<CString>,
    pub guid: u64,
    /// In megabits a second.
    pub speed: c_int,
    pub port: c_int,
    /// The kinds of memory that it takes.
    pub pointers: c_int,
    pub is_rdma: bool,
    /// Whether a receive into a GPU's memory is followed by a flush.
    pub flushes: bool,
    settings: Settings,
    /// Sets what a communicator's traffic class stands for, where the user has not.
    classify: fn(&mut Settings, u8),
    /// Its networks by traffic class. Each lasts as long as its comms, so no thread outlives the last.
    networks: Mutex<Vec<(Option<u8>, Weak<Network>)>>,
}

/// A file of the system's, without its newline.
fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().into()
}

impl Device {
    /// A device that takes main memory, whose folder in sysfs is `folder`.
    fn new(name: &str, folder: &Path, guid: u64, speed: Option<c_int>, settings: Settings) -> Self {
        let path = folder.join("device").canonicalize().ok();
        Self {
            name: CString::new(name).expect("a file's name has no zero"),
            pci_path: path.and_then(|path| CString::new(path.into_os_string().into_encoded_bytes()).ok()),
            guid,
            speed: speed.filter(|&speed| speed > 0).unwrap_or(10_000),
            port: 0,
            pointers: HOST,
            is_rdma: false,
            flushes: false,
            settings,
            classify: |_, _| {},
            networks: Mutex::default(),
        }
    }

    /// The engine's settings for using this device alone.
    pub fn settings(&self, class: Option<u8>) -> Settings {
        let mut settings = self.settings.clone();
        class.inspect(|&class| (self.classify)(&mut settings, class));
        settings
    }

    /// A network on this device. NCCL connects a process to itself too, which takes a second one: not `other`.
    pub fn network(&self, class: Option<u8>, other: Option<Identity>) -> Result<Arc<Network>> {
        let (mut networks, class) = (self.networks.lock().unwrap(), class.filter(|_| self.is_rdma));
        networks.retain(|(_, network)| network.strong_count() > 0);
        let mut live =
            networks.iter().filter(|(its, _)| *its == class).filter_map(|(_, network)| network.upgrade());
        if let Some(network) = live.find(|network| Some(network.address().identity()) != other) {
            return Ok(network);
        }
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| Code::SYSTEM.because(error))?;
        let opened = if self.is_rdma { Network::verbs } else { Network::tcp }(&self.settings(class), secret);
        let network =
            Arc::new(opened.map_err(|why| Code::SYSTEM.because(format!("cannot open {self}: {why}")))?);
        network.open_tags_on_arrival();
        network.never_stage_rdma();
        networks.push((class, Arc::downgrade(&network)));
        Ok(network)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name.to_string_lossy())
    }
}

fn discover() -> Result<Vec<Device>> {
    let settings = Settings::from_env().map_err(|why| Code::ARGUMENT.because(why))?;
    if flag("NCCL_IBEXT_DISABLE")? {
        log::info("not used: NCCL_IBEXT_DISABLE is set");
        return Err(Code::INTERNAL.because(""));
    }
    if let Some(filter) = &settings.log {
        filter.install(settings.rank);
    }
    let interfaces = interfaces::discover(&settings)?;
    let wants_tcp = flag("NCCL_IB_DISABLE")? || settings.transports.0.first() == Some(&Transport::Tcp);
    // Beside RDMA, the first interface carries the set-up.
    let base = Settings { connections: settings.connections, ..interfaces[0].settings.clone() };
    let ports = if wants_tcp { Vec::new() } else { ports::discover(Path::new("/sys"), &base)? };
    let devices = if ports.is_empty() { interfaces } else { ports };
    let describe = |(index, device): (usize, &Device)| {
        let transport = if device.is_rdma { "verbs" } else { "tcp" };
        format!(" [{index}]{device}/{transport}{}", if device.pointers == HOST { "" } else { "/GPUDirect" })
    };
    log::info(format_args!("using{}", devices.iter().enumerate().map(describe).collect::<String>()));
    Ok(devices)
}

/// All devices. They last for ever, since NCCL keeps pointers to their names.
pub fn all() -> Result<&'static [Device]> {
    static ALL: OnceLock<Result<Vec<Device>>> = OnceLock::new();
    ALL.get_or_init(discover).as_deref().map_err(Clone::clone)
}

pub fn get(index: c_int) -> Result<&'static Device> {
    all()?.get(index as usize).ok_or_else(|| Code::ARGUMENT.because(format!("there is no device {index}")))
}
