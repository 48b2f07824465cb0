//! The folders of a pod's volumes, named as the kubelet names them.

use std::path::{Component, Path, PathBuf};

pub(crate) const VOLUMES: &str = "volumes";
pub(crate) const PLUGINS: &str = "plugins";
pub(crate) const SUB_PATHS: &str = "volume-subpaths";
pub(crate) const DEVICES: &str = "volumeDevices";
pub(crate) const EMPTY_DIR: &str = "kubernetes.io~empty-dir";

pub(crate) fn volume_dir(pod_dir: &Path, folder: &str, name: &str) -> PathBuf {
    pod_dir.join(VOLUMES).join(folder).join(name)
}

/// Holds a folder for each scratch folder, with its `ready` marker.
pub(crate) fn markers_dir(pod_dir: &Path) -> PathBuf {
    pod_dir.join(PLUGINS).join(EMPTY_DIR)
}

pub(crate) fn receipts_dir(pod_dir: &Path) -> PathBuf {
    pod_dir.join(PLUGINS).join("podwright.io~receipts")
}

pub(crate) fn has_backsteps(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}
