//! One rank has too little of something. The job gives right results, or else an error on every rank.

use std::fs;

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::ranks::{Ending, HASTY, Job, PATIENT, Transport, each, play_if_rank};

/// The rank that is short. Over TCP it leads the node of two.
const POOR: usize = 2;
const ROUNDS: u64 = 7;
const MIB: u64 = 1 << 20;

/// A lowered limit, until this is dropped.
struct Limit(Resource, Rlimit);

impl Limit {
    fn new(resource: Resource, most: u64) -> Self {
        let usual = getrlimit(resource);
        setrlimit(resource, Rlimit { current: Some(most), ..usual }).unwrap();
        Self(resource, usual)
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        setrlimit(self.0, self.1).unwrap();
    }
}

/// A size in this process's status, in bytes.
fn status(name: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix(" kB")).unwrap();
    value.trim().parse::<u64>().unwrap() << 10
}

/// Runs a job for each of the rising `allowances` of the poor rank, which `restrict` applies. The first must be too
/// little, and say so with `cause`, and the last enough.
fn sweep<T>(transport: Transport, allowances: &[u64], cause: &str, restrict: impl FnOnce(u64) -> T) {
    play_if_rank(ROUNDS, |rank, order| (rank == POOR).then(|| restrict(order.parse().unwrap())));
    each(allowances.iter(), |allowance| {
        let is_enough = allowances.last() == Some(allowance);
        let endings =
            Job::start(transport, &allowance.to_string(), if is_enough { PATIENT } else { HASTY }).endings();
        let finished = endings.iter().filter(|&ending| *ending == Ending::Finished).count();
        assert!(finished == 0 || finished == endings.len(), "with {allowance}: {endings:?}");
        if allowances.first() == Some(allowance) {
            assert!(format!("{:?}", endings[POOR]).contains(cause), "{endings:?}");
        }
        assert!(finished > 0 || !is_enough, "{endings:?}");
    });
}

fn spare_descriptors(spare: u64) -> Limit {
    // The listing shows its own descriptor.
    Limit::new(Resource::Nofile, fs::read_dir("/proc/self/fd").unwrap().count() as u64 - 1 + spare)
}

#[test]
fn descriptors_over_shm() {
    sweep(Transport::Shm, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 16], "Too many open files", spare_descriptors);
}

#[test]
fn descriptors_over_tcp() {
    sweep(Transport::Tcp, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 16], "Too many open files", spare_descriptors);
}

/// A segment spans 745 MiB of addresses, and the rank maps its own twice and its neighbour's once.
#[test]
fn addresses() {
    let spare_addresses = |spare| Limit::new(Resource::As, status("VmSize:") + spare * MIB);
    sweep(Transport::Tcp, &[200, 1000, 1800, 4000], "shared memory", spare_addresses);
}

/// Lowers the limit on locked memory, which binds root only once it has dropped a capability.
fn spare_locked_memory(spare: u64) -> Limit {
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets).unwrap();
    Limit::new(Resource::Memlock, spare)
}

#[test]
fn no_locked_memory_is_needed() {
    play_if_rank(ROUNDS, |_, _| spare_locked_memory(0));
    let endings = Job::start(Transport::Tcp, "", PATIENT).endings();
    assert!(endings.iter().all(|ending| *ending == Ending::Finished), "{endings:?}");
}

#[test]
fn a_program_that_locks_all_its_memory_under_a_limit() {
    play_if_rank(ROUNDS, |rank, _| {
        (rank == POOR).then(|| {
            mlockall(MlockAllFlags::FUTURE).unwrap();
            spare_locked_memory(8 * MIB)
        })
    });
    let endings = Job::start(Transport::Tcp, "", PATIENT).endings();
    let is_told = |ending: &Ending| matches!(ending, Ending::NotJoined(why) if why.contains("shared memory"));
    assert!(endings.iter().all(is_told), "{endings:?}");
}
