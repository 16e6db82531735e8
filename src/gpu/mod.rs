//! Collectives on the memory of NVIDIA GPUs.
//!
//! Where a buffer is, only its rank knows. Any rank can mirror its device buffers in pinned memory and run the
//! same algorithm as the others, so that needs no agreement. Large calls agree first, and then go through NCCL or
//! through a pipeline of mirrors. A team with no member that has CUDA loaded never gets here.

mod device;
mod driver;
mod enqueue;
mod library;
mod lookout;
mod mirror;
mod nccl;
mod node;
mod staging;
mod typed;
mod work;

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock, OnceLock};

use driver::Driver;
pub use enqueue::Enqueued;
pub(crate) use enqueue::run_gated;
use lookout::Lookout;
pub use typed::DeviceRange;
pub(crate) use work::Work;

use crate::rules::{Rule, Selector};
use crate::team::Roster;
use crate::topology::gpu_runtime;
use crate::{Context, Reason, Settings};

/// The report's names for the two ways.
const NCCL: &str = "nccl";
const STAGED: &str = "staged";

/// What a process has loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runtime {
    None,
    Cuda,
    /// Another vendor's runtime, or a CUDA driver that cannot be used. Its memory cannot be told from the host's.
    Unserved,
}

impl Runtime {
    pub fn of_process(settings: &Settings) -> Self {
        match gpu_runtime().filter(|_| !settings.host_buffers_only) {
            None => Self::None,
            Some("CUDA") if Driver::find().is_some() => Self::Cuda,
            Some(_) => Self::Unserved,
        }
    }
}

/// A team's state for calls on devices. Only its current call touches the cells.
pub(crate) struct Gpu {
    /// Whether all ranks have this state, so that calls can agree.
    agreed: bool,
    /// Whether this process may yet load CUDA.
    watchful: bool,
    /// On watch while this process has no CUDA.
    lookout: Lookout,
    rules: Option<Selector>,
    nccl: OnceLock<Result<Arc<nccl::Communicator>, Reason>>,
    /// How many of the calls under way wait for a stream.
    gated: AtomicUsize,
    /// The algorithm and the transport of the latest call, if they are not the plan's and the team's.
    pub way: Cell<Option<(&'static str, &'static str)>>,
}

impl Gpu {
    /// The state of a team, of whose members `any` had CUDA loaded when they joined.
    ///
    /// An MPI library that takes device buffers loads CUDA as it starts. A program without MPI may do so at any
    /// time, so on a machine with a GPU its teams keep a lookout.
    pub fn new(context: &Context, roster: &Roster, any: bool) -> Result<Option<Box<Self>>, Reason> {
        static EQUIPPED: LazyLock<bool> = LazyLock::new(|| {
            let visible = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| !list.is_empty());
            visible || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists())
        });
        // The host must get a call before its ranks can agree on where the buffers are.
        let leaves = |rule: &Rule| {
            rule.is_for_devices() && rule.plan.is_none() && rule.limits_anywhere(&roster.shape).is_some()
        };
        if any && context.host.is_some() && roster.settings.rules.iter().any(leaves) {
            return Err("a rule leaves GPU buffers to the host, and a rank has CUDA loaded");
        }
        let watchful = !context.settings.host_buffers_only && (any || context.host.is_none() && *EQUIPPED);
        Ok((any || watchful).then(|| {
            let (agreed, rules) =
                (any && roster.shape.ranks > 1, Selector::for_devices(&roster.settings, &roster.shape));
            Box::new(Self {
                agreed,
                watchful,
                rules,
                nccl: OnceLock::new(),
                lookout: Lookout::default(),
                gated: 0.into(),
                way: None.into(),
            })
        }))
    }

    /// Whether a call can run as it would on a machine with no GPU.
    #[inline]
    pub fn is_dormant(&self) -> bool {
        !self.agreed && self.lookout.is_quiet()
    }

    fn driver(&self) -> Option<&'static Driver> {
        if !self.watchful || self.lookout.is_quiet() {
            return None;
        }
        // The watch begins before the search, so that no library comes between them unseen.
        if Driver::known().is_none() {
            self.lookout.watch();
        }
        Driver::find().inspect(|_| self.lookout.stand_down())
    }
}
