//! The settings of a CRI runtime.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

pub use podwright_host::cgroup::Driver as CgroupDriver;

/// Where the runtime is, and the node's settings that shape its containers. The defaults are the
/// kubelet's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The runtime's socket.
    pub endpoint: Endpoint,
    /// The image service's socket, if it is another.
    pub image_endpoint: Option<Endpoint>,
    /// The cgroup that holds `kubepods`.
    pub cgroup_root: String,
    /// The cgroup driver, for a runtime that does not name its own.
    pub cgroup_driver: CgroupDriver,
    /// The time limit of a call. A stop gets its grace period on top, and a pull an hour.
    pub request_timeout: Duration,
    /// The size limit of a reply. The default is also the most that a runtime returns from an exec.
    pub max_reply_bytes: usize,
    /// Whether a container with no seccomp profile gets the runtime's default one.
    pub seccomp_default: bool,
    /// Whether pods may have user namespaces, where the runtime has them.
    pub user_namespaces: bool,
    /// Whether the runtime is told which handler an image is for.
    pub images_by_handler: bool,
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

impl Config {
    /// The default settings for the runtime at `unix:///PATH`, or at a bare absolute path.
    pub fn new(endpoint: &str) -> Result<Self, InvalidEndpoint> {
        Ok(Self {
            endpoint: endpoint.parse()?,
            image_endpoint: None,
            cgroup_root: "/".into(),
            cgroup_driver: CgroupDriver::Cgroupfs,
            request_timeout: Duration::from_secs(120),
            max_reply_bytes: 16 << 20,
            seccomp_default: false,
            user_namespaces: true,
            images_by_handler: false,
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
        })
    }
}

/// The path of a Unix socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(pub(crate) PathBuf);

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, InvalidEndpoint> {
        let path = PathBuf::from(text.strip_prefix("unix://").unwrap_or(text));
        if path.is_absolute() { Ok(Self(path)) } else { Err(InvalidEndpoint(text.to_owned())) }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unix://{}", self.0.display())
    }
}

/// The text names no Unix socket.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a runtime endpoint; write one such as unix:///run/containerd/containerd.sock"
)]
pub struct InvalidEndpoint(String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absolute_unix_paths_are_endpoints() {
        assert_eq!("/run/a.sock".parse::<Endpoint>().unwrap().to_string(), "unix:///run/a.sock");
        assert_eq!("unix:///run/a.sock".parse(), Ok(Endpoint("/run/a.sock".into())));
        for text in ["", "a.sock", "unix://run/a.sock", "tcp://127.0.0.1:1"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
