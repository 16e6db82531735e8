//! Symmetric memory: allocations of one size on every rank of a team, which each node's ranks map.
//!
//! Large collectives on one node work on it in place. On a [`Kind::Window`], ranks also put, get and signal without
//! the target's taking part: by loads and stores within a node, and between nodes by messages that the target
//! applies in the order sent.

mod agreement;
mod endpoint;
mod mapping;
mod one_sided;
mod region;
mod server;
mod signal;
#[cfg(test)]
pub(crate) mod tests;
mod views;
mod vigil;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, RwLock};

use endpoint::Endpoint;
use region::Region;
use rustc_hash::FxHashMap;
pub use signal::{Comparison, Update};
pub(crate) use views::Views;

use crate::team::Roster;
use crate::transport::Network;
use crate::{Context, Span};

/// What other ranks may do to an allocation. All ranks ask for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// They touch it only during a collective that it is given to.
    Buffer,
    /// They may also put and get at any time.
    Window,
    /// Like a window, for words that are only ever used as signals.
    Signals,
}

/// This rank's part of a symmetric allocation. It starts on a page, and as zeroes.
///
/// Dropping it is local and waits for no peer. The pages go once the node's other ranks have dropped theirs too.
pub struct Allocation {
    context: Arc<Context>,
    /// The ranks of its team, which it does not keep.
    roster: Arc<Roster>,
    region: Arc<Region>,
    /// Present if ranks on other nodes may put and get.
    endpoint: Option<Arc<Endpoint>>,
}

impl Allocation {
    /// The memory.
    pub fn span(&self) -> Span {
        self.region.span()
    }

    /// The context that it belongs to, whose fence and quiet cover its puts.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut regions = self.context().symmetric.regions.write().unwrap();
        regions.by_address.remove(&self.span().address());
        regions.by_id.remove(&self.region.id);
    }
}

/// The `len` bytes from `offset` of `whole`, if it has them.
fn within(whole: Span, offset: usize, len: usize) -> Option<Span> {
    (offset.checked_add(len)? <= whole.len()).then(|| whole.part(offset, len))
}

#[derive(Default)]
struct Regions {
    by_address: BTreeMap<usize, Arc<Region>>,
    by_id: FxHashMap<u64, Arc<Region>>,
}

/// A process's symmetric memory.
#[derive(Default)]
pub(crate) struct Heap {
    regions: RwLock<Regions>,
    /// Whether it has ever had any, which spares other processes the lock.
    is_used: AtomicBool,
    /// One for each of the process's two networks, in the order of their first use.
    endpoints: [OnceLock<Arc<Endpoint>>; 2],
}

impl Heap {
    fn add(&self, region: &Arc<Region>) {
        let mut regions = self.regions.write().unwrap();
        regions.by_address.insert(region.span().address(), region.clone());
        regions.by_id.insert(region.id, region.clone());
        self.is_used.store(true, Relaxed);
    }

    /// The only region that could hold `address`.
    fn around(&self, address: usize) -> Option<Arc<Region>> {
        let regions = self.is_used.load(Relaxed).then(|| self.regions.read().unwrap())?;
        let (start, region) = regions.by_address.range(..=address).next_back()?;
        (address - start <= region.span().len()).then(|| region.clone())
    }

    fn named(&self, id: u64) -> Option<Arc<Region>> {
        self.regions.read().unwrap().by_id.get(&id).cloned()
    }

    fn endpoint(&self, network: &Arc<Network>) -> Arc<Endpoint> {
        let mut endpoints =
            self.endpoints.iter().map(|it| it.get_or_init(|| Arc::new(Endpoint::open(network))));
        endpoints.find(|it| Arc::ptr_eq(&it.network, network)).expect("a process has two networks").clone()
    }

    fn endpoints(&self) -> impl Iterator<Item = &Arc<Endpoint>> {
        self.endpoints.iter().map_while(OnceLock::get)
    }

    /// Whether ranks on other nodes may be waiting for [`serve`](Self::serve).
    #[inline]
    pub fn is_exposed(&self) -> bool {
        self.endpoints[0].get().is_some()
    }

    /// Applies what other nodes have asked for.
    #[inline]
    pub fn serve(&self) {
        if self.is_exposed() {
            self.serve_all();
        }
    }

    /// Comes after the networks have shut down, which a buffer may outlive by any time.
    pub fn hang_up(&self) {
        self.endpoints().for_each(|endpoint| endpoint.hang_up());
    }

    #[inline(never)]
    fn serve_all(&self) {
        self.endpoints().for_each(|endpoint| _ = endpoint.serve(self));
    }
}

impl Context {
    /// Tells the ranks that may be waiting for a signal that this process ends on purpose.
    pub(crate) fn take_leave(&self) {
        if !std::thread::panicking() {
            self.shared.iter().for_each(|shared| shared.pool.take_leave());
            self.symmetric.endpoints().for_each(|endpoint| endpoint.take_leave());
        }
    }
}
