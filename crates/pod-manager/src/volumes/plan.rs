//! One volume, with all that the cluster had to say about it, ready to be put on disk.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{HostPathVolumeSource, NFSVolumeSource, Pod};

use super::{
    atomic::{self, DATA, Payload},
    content::Failure,
    empty_dir::{self, Medium},
    host_path,
    identity::fs_group,
    local::Local,
    mounts::nested_mount_points,
    nfs,
    paths::Plugin,
    tree::SET_GID,
};
use crate::pod::PodExt;

pub(super) struct Plan {
    /// The volume's name in the pod or, for a claim, that of its persistent volume.
    pub(super) name: String,
    pub(super) source: Source,
    pub(super) read_only: bool,
}

pub(super) enum Source {
    EmptyDir(Medium),
    Files(Plugin, Medium, Result<Payload, Failure>),
    HostPath(HostPathVolumeSource),
    Local(Local),
    /// With its mount options.
    Nfs(NFSVolumeSource, Vec<String>),
}

/// A volume that containers can mount.
#[derive(Clone)]
pub(super) struct Ready {
    /// As in its plan.
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) read_only: bool,
    pub(super) selinux_relabel: bool,
}

/// A `FailedMount` message.
pub(super) fn failed(step: &str, volume: &str, why: &str) -> String {
    format!("MountVolume.{step} failed for volume {volume:?} : {why}")
}

impl Plan {
    /// Blocks. The error is a `FailedMount` message.
    pub(super) fn set_up(self, pod: &Pod, pod_dir: &Path) -> Result<Ready, String> {
        let Self { name, source, read_only } = self;
        let dir = |plugin: Plugin| plugin.volume_dir(pod_dir, &name);
        let scratch = |plugin: Plugin, medium| {
            let marker_dir = plugin.marker_dir(pod_dir, &name);
            empty_dir::set_up(&dir(plugin), &marker_dir, medium, fs_group(pod))
        };
        let (path, selinux_relabel, result) = match source {
            Source::EmptyDir(medium) => {
                (dir(Plugin::EmptyDir), true, scratch(Plugin::EmptyDir, medium))
            }
            Source::Files(plugin, medium, payload) => {
                let dir = dir(plugin);
                let result = match payload {
                    Ok(payload) => scratch(plugin, medium)
                        .and_then(|()| write_files(&dir, &payload, pod, &name)),
                    Err(failure) => keep_files(&dir, failure, pod),
                };
                (dir, true, result)
            }
            Source::HostPath(source) => {
                (source.path.clone().into(), false, host_path::set_up(&source))
            }
            Source::Local(local) => {
                let root = local
                    .inspect()
                    .map_err(|why| failed("NewMounter initialization", &name, &why))?;
                (
                    dir(Plugin::Local),
                    !read_only,
                    local.set_up(&root, pod, pod_dir, &name, read_only),
                )
            }
            Source::Nfs(source, options) => {
                let dir = dir(Plugin::Nfs);
                let result = nfs::set_up(&dir, &source, &options, read_only);
                (dir, false, result)
            }
        };
        result.map_err(|why| failed("SetUp", &name, &why))?;
        Ok(Ready { name, path, read_only, selinux_relabel })
    }
}

fn write_files(dir: &Path, payload: &Payload, pod: &Pod, volume: &str) -> Result<(), String> {
    let group = fs_group(pod);
    // A runtime cannot make a mount point inside a read-only mount.
    for nested in nested_mount_points(pod, volume) {
        atomic::make_visible_dirs(dir, nested, 0o755 | group.map_or(0, |_| SET_GID))?;
    }
    atomic::write(dir, payload, group)
}

/// While the cluster cannot be asked, the files of an earlier agent are good enough to restart on.
fn keep_files(dir: &Path, failure: Failure, pod: &Pod) -> Result<(), String> {
    let Failure { message, unanswered } = failure;
    if !unanswered || !dir.join(DATA).exists() {
        return Err(message);
    }
    tracing::warn!(pod = pod.describe(), ?dir, error = message, "keeping a volume's old files");
    Ok(())
}
