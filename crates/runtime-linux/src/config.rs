//! The node's settings that shape its containers.

use std::path::PathBuf;

pub use podwright_host::cgroup::Driver as CgroupDriver;

/// The node's settings that shape its containers. The defaults are the kubelet's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The cgroup that holds `kubepods`.
    pub cgroup_root: String,
    /// The cgroup driver, for a runtime that does not name its own.
    pub cgroup_driver: CgroupDriver,
    /// Whether a container with no seccomp profile gets the runtime's default one.
    pub seccomp_default: bool,
    /// Whether pods may have user namespaces, where the runtime has them.
    pub user_namespaces: bool,
    /// The folder that `localhostProfile` paths start from.
    pub seccomp_profile_dir: PathBuf,
    /// Sysctls, by their dotted names, for each pod that has its own namespace for them.
    pub default_sysctls: Vec<(String, String)>,
    /// Whether CPU limits are enforced.
    pub cpu_cfs_quota: bool,
    /// The node's memory in bytes, which a Burstable container's OOM score is relative to.
    pub memory_capacity: i64,
    /// The bytes of swap that Burstable containers share, on cgroup v2. That is `LimitedSwap`.
    pub swap_capacity: i64,
    /// Whether, on cgroup v2, running out of memory kills one process and not its whole container.
    pub single_process_oom_kill: bool,
    /// How requests and limits are enforced.
    pub qos: crate::qos::Qos,
    /// How many processes and threads each pod may have.
    pub pod_pids_limit: Option<i64>,
    /// The limits of `kubepods`: of all pods together.
    pub pods_budget: Budget,
    /// Cgroups of the node's own services, which must exist, and the limits to give them.
    pub reserved_cgroups: Vec<(String, Budget)>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cgroup_root: "/".into(),
            cgroup_driver: CgroupDriver::Cgroupfs,
            seccomp_default: false,
            user_namespaces: true,
            seccomp_profile_dir: "/var/lib/kubelet/seccomp".into(),
            default_sysctls: Vec::new(),
            cpu_cfs_quota: true,
            memory_capacity: 0,
            swap_capacity: 0,
            single_process_oom_kill: false,
            qos: crate::qos::Qos::default(),
            pod_pids_limit: None,
            pods_budget: Budget::default(),
            reserved_cgroups: Vec::new(),
        }
    }
}

/// A cgroup's share of the node. What is `None` is left as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// Its weight when the CPUs are busy, in thousandths of a core.
    pub cpu_millis: Option<i64>,
    /// Its most memory, in bytes.
    pub memory: Option<i64>,
    /// Its most processes and threads.
    pub pids: Option<i64>,
}
