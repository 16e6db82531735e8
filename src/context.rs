//! What a process has once: settings, shared memory, and the requests under way.

use std::sync::Arc;

use tiercoll_algorithms::Location;

use crate::offload::Trees;
use crate::report::Report;
use crate::scratch::Spares;
use crate::settings::warn_of_unknown_variables;
use crate::shm::SharedMemory;
use crate::status::Watchdog;
use crate::symmetric::Heap;
use crate::team::{Accord, Requests, Rosters, Shelf};
use crate::transport::{Network, Networks};
use crate::wait::Crowding;
use crate::{Reason, Settings, topology};

/// The library that tiercoll is loaded into.
pub trait Host: Send + Sync {
    /// Lets the host advance its own messages, which a peer may need before it can join our call.
    fn progress(&self);

    /// Whether it gives the core away whenever it polls in vain, as it does when it has more ranks than cores.
    fn yields(&self) -> bool {
        false
    }

    /// Whether this thread has polled it in vain since this was last asked.
    fn was_polled(&self) -> bool {
        false
    }

    /// Whether a thread of ours may call the host at any time.
    fn is_thread_safe(&self) -> bool;
}

/// One process's share of the engine.
pub struct Context {
    /// How the user set this process up. For the job-wide settings, see [`Team::settings`](crate::Team::settings).
    pub settings: Settings,
    /// What has run.
    pub report: Report,
    pub(crate) host: Option<Box<dyn Host>>,
    pub(crate) location: Location,
    pub(crate) shared: Result<SharedMemory, Reason>,
    pub(crate) accord: Accord,
    pub(crate) networks: Networks,
    pub(crate) trees: Trees,
    pub(crate) rosters: Rosters,
    pub(crate) shelf: Shelf,
    pub(crate) requests: Requests,
    pub(crate) spares: Spares,
    pub(crate) symmetric: Heap,
    pub(crate) crowding: Crowding,
    watchdog: Watchdog,
}

impl Context {
    /// Starts the engine, inside `host` if there is one. What is missing makes teams fall back later.
    pub fn new(settings: Settings, host: Option<Box<dyn Host>>) -> Arc<Self> {
        let location = topology::locate(settings.host_id.as_deref());
        Self::at(location, settings, host)
    }

    /// Like [`new`](Self::new), for a process that is said to be at `location`.
    pub fn at(location: Location, settings: Settings, host: Option<Box<dyn Host>>) -> Arc<Self> {
        warn_of_unknown_variables(&settings);
        if let Some(filter) = &settings.log {
            filter.install(settings.rank);
        }
        let (shared, mut watchdog) = (SharedMemory::new(), Watchdog::default());
        if let Ok(SharedMemory { pool, .. }) = &shared {
            pool.introduce(settings.rank, !settings.watchdog.is_zero());
            if !settings.watchdog.is_zero() {
                watchdog = Watchdog::start(pool.clone(), settings.watchdog);
            }
        }
        let context = Arc::new(Self {
            report: Report::new(&settings),
            accord: Accord::new(&settings),
            settings,
            crowding: Crowding::new(host.as_ref().is_some_and(|host| host.yields())),
            host,
            location,
            shared,
            watchdog,
            networks: Networks::default(),
            trees: Trees::default(),
            rosters: Rosters::default(),
            shelf: Shelf::default(),
            requests: Requests::default(),
            spares: Spares::default(),
            symmetric: Heap::default(),
        });
        if context.settings.progress_thread {
            context.start_progress_thread();
        }
        context
    }

    /// The networks of tiercoll's own that this process has opened.
    #[inline]
    pub fn networks(&self) -> impl Iterator<Item = &Network> {
        self.networks.opened().map(Arc::as_ref)
    }

    /// Stops the only thread that may call the host. Calls still work afterwards.
    pub fn stop_progress_thread(&self) {
        self.requests.stop_thread();
    }

    /// Drops the teams that were [shelved](crate::Team::shelve), and shelves no more.
    pub fn clear_shelf(&self) {
        self.shelf.close();
    }

    /// Stops the threads and the networks, after the last call.
    pub fn shut_down(&self) {
        self.stop_progress_thread();
        self.clear_shelf();
        self.watchdog.stop();
        self.take_leave();
        self.networks().for_each(Network::shut_down);
        self.symmetric.hang_up();
        self.trees.shut_down();
    }
}
