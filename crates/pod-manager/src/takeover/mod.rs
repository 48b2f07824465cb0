//! What to know before a manager takes over from a kubelet. All functions block.

mod attached;

use std::{collections::BTreeSet, io, path::Path};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use pod_source::{PodEntry, Source};
use podwright_core::names::is_file_name;

pub use self::attached::MountedVolumes;
use crate::{
    Config,
    admission::devices,
    files, plan,
    runtime::{Refusal, Runtime},
    worker::{self, status_file},
};

/// Why the pod, which runs, could not be started again.
pub fn refusal(pod: &PodEntry, source: Source, runtime: &dyn Runtime) -> Option<Refusal> {
    worker::refusal(&worker::without_ephemeral_containers(pod), source, runtime)
}

/// The resources that device plugins have given an agent on this node.
///
/// # Errors
/// If the kubelet's record of them cannot be read.
pub fn device_resources(root_dir: &Path) -> io::Result<BTreeSet<String>> {
    devices::plugin_resources(root_dir)
}

/// The volumes in the pod's folder that could not be set up again, each as `NAME (KIND)`. Only the
/// folder tells what is behind a claim without an API server.
///
/// # Errors
/// If the folder cannot be read.
pub fn unsupported_volumes(uid: &str, config: &Config) -> io::Result<Vec<String>> {
    podwright_volumes::unsupported_on_disk(&config.root_dir, &config.pods_dir(), uid)
        .map_err(io::Error::other)
}

/// Has the manager carry on from the status that another agent gave a static pod.
///
/// # Errors
/// If the pod's folder cannot be written.
pub fn inherit_status(uid: &str, status: PodStatus, config: &Config) -> io::Result<()> {
    if !is_file_name(uid) {
        return Ok(());
    }
    let status = plan::owned_part(&Pod { status: Some(status), ..Pod::default() });
    files::unless_missing(status_file::write(&config.pod_dir(uid), &status))
}
