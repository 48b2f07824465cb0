//! The settings of a process runtime.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
};

use podwright_supervisor::LogLimits;

/// Where the runtime keeps its records, and what it may use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The absolute path of the records. Only one runtime may use it at a time.
    pub state_dir: PathBuf,
    /// The program that calls [`supervise`](crate::supervise). By default this very program, even
    /// after its file has been replaced.
    pub supervisor: PathBuf,
    /// The addresses that pods report as theirs.
    pub node_ips: tokio::sync::watch::Receiver<Vec<IpAddr>>,
    /// A cgroup that is delegated to the runtime, such as `/podwright`. Without one, CPU and memory
    /// limits are not enforced.
    pub cgroup_root: Option<PathBuf>,
    /// The size in bytes at which a log is rotated. A container keeps what it was created with.
    pub log_max_size: u64,
    /// How many files a log may have, the live one included.
    pub log_max_files: usize,
}

impl Config {
    /// The default settings, with the records in `state_dir`.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
            supervisor: "/proc/self/exe".into(),
            node_ips: tokio::sync::watch::channel(vec![Ipv4Addr::LOCALHOST.into()]).1,
            cgroup_root: None,
            log_max_size: LogLimits::DEFAULT.size,
            log_max_files: LogLimits::DEFAULT.files,
        }
    }
}
