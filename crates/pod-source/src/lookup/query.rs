//! What a lookup asks about.

use std::{net::IpAddr, path::Path, time::Duration};

/// Something whose pod is wanted. See [`Reader::lookup`](crate::Reader::lookup).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lookup<'a> {
    /// The process or thread that has this ID now, in the [host's](crate::HostPaths) `/proc`.
    Pid(u32),
    /// The process that had a PID when an event saw it, and never one that got the PID later.
    Process {
        /// Its ID.
        pid: u32,
        /// When it was seen, by `CLOCK_BOOTTIME`, as from `bpf_ktime_get_boot_ns`.
        seen: Duration,
    },
    /// A cgroup's path, with or without the mount point, or a line of `/proc/PID/cgroup`.
    Cgroup(&'a str),
    /// A cgroup's ID on cgroup v2, as from `bpf_get_current_cgroup_id`.
    CgroupId(u64),
    /// A cgroup's ID on cgroup v1, where each hierarchy has its own.
    CgroupV1Id {
        /// The hierarchy's folder in `/sys/fs/cgroup`, such as `memory`.
        controller: &'a str,
        /// The inode number of the cgroup's folder.
        id: u64,
    },
    /// A container's or a sandbox's ID, or the start of one, with or without a scheme.
    Container(&'a str),
    /// A file in `/var/log/pods`, rotated or not, or a link in `/var/log/containers`.
    Log(&'a Path),
    /// The address of a pod that is alive, and not on the host's network.
    Ip(IpAddr),
    /// A pod's UID. A static pod has two: its own, which is on disk, and its mirror's.
    Uid(&'a str),
    /// A pod's name.
    Name {
        /// Its namespace.
        namespace: &'a str,
        /// Its name.
        name: &'a str,
    },
}

impl Lookup<'_> {
    pub(crate) fn process(self) -> Option<(u32, Option<Duration>)> {
        match self {
            Self::Pid(pid) => Some((pid, None)),
            Self::Process { pid, seen } => Some((pid, Some(seen))),
            _ => None,
        }
    }
}
