//! The folders of a pod's volumes, named as the kubelet names them.

use std::path::{Path, PathBuf};

pub(super) const VOLUMES: &str = "volumes";
pub(super) const PLUGINS: &str = "plugins";
pub(super) const SUB_PATHS: &str = "volume-subpaths";
pub(super) const DEVICES: &str = "volumeDevices";
/// In the root folder: where a kubelet mounts the local volumes that are block devices.
pub(super) const LOCAL_DEVICES: &str = "plugins/kubernetes.io/local-volume/mounts";

/// The kinds of volume that have a folder of ours. A hostPath has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plugin {
    EmptyDir,
    ConfigMap,
    Secret,
    DownwardApi,
    Projected,
    Local,
    Nfs,
}

impl Plugin {
    const ALL: [Self; 7] = [
        Self::EmptyDir,
        Self::ConfigMap,
        Self::Secret,
        Self::DownwardApi,
        Self::Projected,
        Self::Local,
        Self::Nfs,
    ];

    pub(super) fn from_folder(folder: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|plugin| folder.ends_with(plugin.folder()))
    }

    fn folder(self) -> &'static str {
        match self {
            Self::EmptyDir => "kubernetes.io~empty-dir",
            Self::ConfigMap => "kubernetes.io~configmap",
            Self::Secret => "kubernetes.io~secret",
            Self::DownwardApi => "kubernetes.io~downward-api",
            Self::Projected => "kubernetes.io~projected",
            Self::Local => "kubernetes.io~local-volume",
            Self::Nfs => "kubernetes.io~nfs",
        }
    }

    /// Whether the volume's data outlives the pod.
    pub(super) fn is_persistent(self) -> bool {
        matches!(self, Self::Local | Self::Nfs)
    }

    pub(super) fn volume_dir(self, pod_dir: &Path, name: &str) -> PathBuf {
        pod_dir.join(VOLUMES).join(self.folder()).join(name)
    }

    /// Holds the `ready` marker. To the kubelet, a volume of files wraps an emptyDir.
    pub(super) fn marker_dir(self, pod_dir: &Path, name: &str) -> PathBuf {
        let prefix = if self == Self::EmptyDir { "" } else { "wrapped_" };
        markers_dir(pod_dir).join(format!("{prefix}{name}"))
    }
}

pub(super) fn markers_dir(pod_dir: &Path) -> PathBuf {
    pod_dir.join(PLUGINS).join(Plugin::EmptyDir.folder())
}

pub(super) fn receipts_dir(pod_dir: &Path) -> PathBuf {
    pod_dir.join(PLUGINS).join("podwright.io~receipts")
}
