//! Where a pod's files are. The layout is the kubelet's, so that either can take over from the other.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Pod;

use crate::{Config, pod::PodExt};

/// Whether `name` can be one component of a path and no more.
///
/// A pod whose UID, namespace, name, container names or volume names fail this is refused before
/// any path is built from them.
pub(crate) fn is_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}

impl Config {
    pub(crate) fn pods_dir(&self) -> PathBuf {
        self.root_dir.join("pods")
    }

    /// Holds `volumes`, `volume-subpaths`, `plugins`, `containers`, `etc-hosts` and a static pod's
    /// last status.
    pub(crate) fn pod_dir(&self, uid: &str) -> PathBuf {
        self.pods_dir().join(uid)
    }

    pub(crate) fn pod_log_dir(&self, pod: &Pod) -> PathBuf {
        self.pod_logs_dir.join(format!("{}_{}_{}", pod.namespace(), pod.name(), pod.uid()))
    }

    pub(crate) fn container_log_link(&self, pod: &Pod, container: &str, id: &str) -> PathBuf {
        const MAX_STEM: usize = 255 - ".log".len();
        let stem = format!("{}_{}_{container}-{id}", pod.name(), pod.namespace());
        self.container_logs_dir.join(format!("{}.log", &stem[..stem.floor_char_boundary(MAX_STEM)]))
    }
}
