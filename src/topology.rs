//! Where this process runs, as the system describes it.

use std::ffi::{CStr, c_int, c_void};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Mutex;

use rustix::thread::{CpuSet, sched_getaffinity};
use tiercoll_algorithms::Location;

/// The NUMA node or cache of a process that may run in several.
pub const UNBOUND: u32 = Location::UNKNOWN;
const CPUS: &str = "/sys/devices/system/cpu";

/// A hash that is equal in all processes of one build.
pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The CPUs that this thread may use.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// Those CPUs, with one thread of every core ahead of any core's second.
pub fn allowed_cpus_by_core() -> Vec<usize> {
    let is_second = |&cpu: &usize| {
        let siblings = Path::new(CPUS).join(format!("cpu{cpu}/topology/thread_siblings_list"));
        first_listed(&siblings).is_some_and(|first| cpu != first as usize)
    };
    let mut cpus = allowed_cpus();
    cpus.sort_by_cached_key(is_second);
    cpus
}

/// The first CPU of a sysfs list such as `4-7,12`.
fn first_listed(file: &Path) -> Option<u32> {
    fs::read_to_string(file).ok()?.trim().split([',', '-']).next()?.parse().ok()
}

/// The name of this host.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Where Slurm says that this host is.
pub fn slurm_address() -> Option<String> {
    std::env::var("SLURM_TOPOLOGY_ADDR").ok()
}

/// Finds this process's switch, host, NUMA node and last-level cache. `host_id` overrides the host.
pub fn locate(host_id: Option<&str>) -> Location {
    let (numa, cache) = domains_of(&allowed_cpus());
    let cache = if hides_caches() { UNBOUND } else { cache };
    // Processes in different process-id namespaces cannot reach each other's memory, so they count as two hosts.
    let system = || {
        digest((
            host_name(),
            fs::read("/proc/sys/kernel/random/boot_id").ok(),
            fs::read_link("/proc/self/ns/pid").ok(),
        ))
    };
    let address = slurm_address().unwrap_or_default();
    Location { switch: digest(switch_path(&address)), host: host_id.map_or_else(system, digest), numa, cache }
}

/// The NUMA node and the last-level cache that hold all of `cpus` on this host.
pub fn domains_of(cpus: &[usize]) -> (u32, u32) {
    domains(Path::new(CPUS), cpus)
}

/// Whether this is a virtual machine on an AMD processor. That has several last-level caches, between which the
/// hypervisor moves the cores, whatever it shows the guest.
fn hides_caches() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        __cpuid(0).ebx.to_le_bytes() == *b"Auth" && __cpuid(1).ecx >> 31 == 1
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Slurm names a host by the switches above it, outermost first: `core.leaf3.node17`.
fn switch_path(address: &str) -> &str {
    address.rsplit_once('.').map_or("", |(switches, _)| switches)
}

/// The NUMA node and the last-level cache (by its first CPU) that hold all of `cpus`, from a sysfs CPU folder.
fn domains(folder: &Path, cpus: &[usize]) -> (u32, u32) {
    let numbered = |folder: &Path, prefix: &str| {
        let names = fs::read_dir(folder).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names.filter_map(|name| name.strip_prefix(prefix)?.parse::<u32>().ok()).max()
    };
    let cache = |cpu: &Path| {
        let last = numbered(&cpu.join("cache"), "index")?;
        first_listed(&cpu.join(format!("cache/index{last}/shared_cpu_list")))
    };
    let common = |of: &dyn Fn(&Path) -> Option<u32>| {
        let mut each = cpus.iter().map(|cpu| of(&folder.join(format!("cpu{cpu}"))));
        each.next().flatten().filter(|&first| each.all(|other| other == Some(first))).unwrap_or(UNBOUND)
    };
    (common(&|cpu| numbered(cpu, "node")), common(&cache))
}

/// The GPU runtime that this process has loaded, if any; of several, not CUDA.
/// It is cheap while no library has been loaded since.
pub fn gpu_runtime() -> Option<&'static str> {
    const RUNTIMES: [(&str, &str); 5] = [
        ("libcuda.so", "CUDA"),
        ("libcudart", "CUDA"),
        ("libamdhip64", "ROCm"),
        ("libhsa-runtime64", "ROCm"),
        ("libze_loader", "Level Zero"),
    ];
    #[derive(Clone, Copy)]
    struct Scan {
        /// The loader's count of libraries ever loaded, when `found` was last brought up to date.
        loads: u64,
        found: Option<&'static str>,
        started: bool,
    }
    unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, scan: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record with a terminated name, and `scan` is the one given below.
        let (loads, path, scan) = unsafe {
            ((*library).dlpi_adds, CStr::from_ptr((*library).dlpi_name), &mut *scan.cast::<Scan>())
        };
        if !scan.started && scan.loads == loads {
            return 1;
        }
        (scan.loads, scan.started) = (loads, true);
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let runtime = RUNTIMES.iter().find(|(prefix, _)| file.starts_with(prefix.as_bytes()));
        scan.found =
            scan.found.filter(|&found| found != "CUDA").or(runtime.map(|&(_, name)| name)).or(scan.found);
        0
    }
    static LAST: Mutex<Scan> = Mutex::new(Scan { loads: 0, found: None, started: false });
    let mut scan = LAST.lock().unwrap();
    scan.started = false;
    // SAFETY: `visit` has the callback's signature, and `scan` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut *scan).cast()) };
    scan.found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_belongs_to_the_domains_that_hold_all_its_cpus() {
        // Two NUMA nodes of two caches of two CPUs.
        let folder = tempfile::tempdir().unwrap();
        for number in 0..8 {
            let cpu = folder.path().join(format!("cpu{number}"));
            fs::create_dir_all(cpu.join(format!("node{}", number / 4))).unwrap();
            for (index, sharers) in
                [(0, format!("{number}\n")), (3, format!("{}-{}\n", number & !1, number | 1))]
            {
                fs::create_dir_all(cpu.join(format!("cache/index{index}"))).unwrap();
                fs::write(cpu.join(format!("cache/index{index}/shared_cpu_list")), sharers).unwrap();
            }
        }
        assert_eq!(domains(folder.path(), &[7]), (1, 6));
        assert_eq!(domains(folder.path(), &[2, 3]), (0, 2));
        assert_eq!(domains(folder.path(), &[1, 2]), (0, UNBOUND));
        assert_eq!(domains(folder.path(), &[3, 4]), (UNBOUND, UNBOUND));
        assert_eq!(domains(folder.path(), &[99]), (UNBOUND, UNBOUND));
    }

    #[test]
    fn hosts_share_a_switch_when_slurm_gives_them_one_path() {
        assert_eq!(switch_path("core.leaf3.node17"), "core.leaf3");
        assert_eq!(switch_path("node17"), "");
    }
}
