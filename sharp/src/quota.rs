//! What one node lends to its jobs.
//!
//! A group gets all that it will ever need when it is opened. So no operation waits for another job's, and running
//! out is a refusal at set-up, on which a team can agree.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Place;

/// The most operations of one group: enough to keep a link busy while a fragment is reduced.
const WINDOW: usize = 8;

/// A node's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    /// The groups of one job.
    pub groups: usize,
    /// The outstanding operations of one job, each on one fragment.
    pub operations: usize,
    /// The bytes of one job's buffers.
    pub job_memory: usize,
    /// The bytes of all jobs' buffers.
    pub memory: usize,
}

/// Why a node does not open a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// See [`Quotas::groups`].
    Groups,
    /// See [`Quotas::operations`].
    Operations,
    /// See [`Quotas::job_memory`] and [`Quotas::memory`].
    Memory,
    /// The request cannot be read, or makes no sense.
    Request,
}

/// What a group holds.
#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    /// Its job.
    pub job: u64,
    /// Its outstanding operations.
    pub window: usize,
    /// The bytes of its buffers.
    pub memory: usize,
}

/// What a job holds and has done, or all jobs together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// The groups that are open.
    pub groups: usize,
    /// The outstanding operations that they may have.
    pub operations: usize,
    /// The bytes of their buffers.
    pub memory: usize,
    /// The vectors aggregated so far.
    pub vectors: u64,
    /// Their bytes.
    pub bytes: u64,
}

/// A node's accounts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// Its limits.
    pub quotas: Quotas,
    /// The jobs that have a group.
    pub jobs: BTreeMap<u64, Share>,
    /// Their sum, with the work of jobs that have ended.
    pub total: Share,
    /// The most memory that was lent at one time.
    pub peak_memory: usize,
    /// The groups opened since the start.
    pub opened: u64,
    /// Those refused for a quota.
    pub refused: u64,
}

impl Ledger {
    /// The accounts of a node with no jobs.
    pub fn new(quotas: Quotas) -> Self {
        Self { quotas, jobs: BTreeMap::new(), total: Share::default(), peak_memory: 0, opened: 0, refused: 0 }
    }

    /// Lends a group of `job` the largest window that the quotas have left.
    pub fn admit(&mut self, job: u64, place: &Place) -> Result<Grant, Refusal> {
        let window = self.window(job, place).inspect_err(|_| self.refused += 1)?;
        let memory = place.memory(window);
        for share in [self.jobs.entry(job).or_default(), &mut self.total] {
            share.groups += 1;
            share.operations += window;
            share.memory += memory;
        }
        self.opened += 1;
        self.peak_memory = self.peak_memory.max(self.total.memory);
        Ok(Grant { job, window, memory })
    }

    fn window(&self, job: u64, place: &Place) -> Result<usize, Refusal> {
        let (quotas, held) = (self.quotas, self.jobs.get(&job).copied().unwrap_or_default());
        let memory = (quotas.job_memory - held.memory).min(quotas.memory - self.total.memory);
        match WINDOW.min(quotas.operations - held.operations) {
            _ if held.groups == quotas.groups => Err(Refusal::Groups),
            0 => Err(Refusal::Operations),
            most => (1..=most).rfind(|&window| place.memory(window) <= memory).ok_or(Refusal::Memory),
        }
    }

    /// Counts a vector of `len` bytes for `job`.
    pub fn count(&mut self, job: u64, len: usize) {
        for share in self.jobs.get_mut(&job).into_iter().chain([&mut self.total]) {
            share.vectors += 1;
            share.bytes = share.bytes.saturating_add(len as u64);
        }
    }

    /// Takes back what a group held. A job with no group is forgotten.
    pub fn release(&mut self, Grant { job, window, memory }: Grant) {
        for share in self.jobs.get_mut(&job).into_iter().chain([&mut self.total]) {
            share.groups -= 1;
            share.operations -= window;
            share.memory -= memory;
        }
        self.jobs.retain(|_, share| share.groups > 0);
    }
}
