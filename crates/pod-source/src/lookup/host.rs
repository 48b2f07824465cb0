//! Where the node's files are.

use std::path::{Path, PathBuf};

/// Where lookups find the node's files. They only read them.
///
/// ```
/// let mut paths = pod_source::HostPaths::under("/host");
/// paths.container_logs = "/var/log/containers".into();
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostPaths {
    /// The `/proc` that numbers the PIDs to look up.
    pub proc: PathBuf,
    /// The node's `/sys/fs/cgroup`.
    pub cgroups: PathBuf,
    /// The node's `/var/log/containers`. The targets of its links need not be there.
    pub container_logs: PathBuf,
    /// Folders in which containerd or CRI-O has a folder for each container, named by its ID.
    pub bundles: Vec<PathBuf>,
}

impl HostPaths {
    /// The usual paths, with the node's root mounted at `root`.
    pub fn under(root: impl AsRef<Path>) -> Self {
        let bundles = [
            "run/containerd/io.containerd.runtime.v2.task/k8s.io",
            "run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io",
            "run/k0s/containerd/io.containerd.runtime.v2.task/k8s.io",
            "run/containers/storage/overlay-containers",
        ];
        let at = |path| root.as_ref().join(path);
        Self {
            proc: at("proc"),
            cgroups: at("sys/fs/cgroup"),
            container_logs: at("var/log/containers"),
            bundles: bundles.map(at).into(),
        }
    }
}

impl Default for HostPaths {
    fn default() -> Self {
        Self::under("/")
    }
}
