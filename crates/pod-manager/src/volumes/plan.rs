//! One volume, with all that the cluster had to say about it, ready to be put on disk.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{HostPathVolumeSource, NFSVolumeSource, Pod, Volume};
use podwright_core::pod::PodExt;

use super::{
    atomic::{self, DATA},
    content::{Content, Failure, Fingerprint, Inputs},
    empty_dir::{self, Medium},
    host_path,
    identity::fs_group,
    local::Local,
    nfs,
    paths::Plugin,
    visible,
};

pub(super) struct Plan {
    /// The volume's name in the pod or, for a claim, that of its persistent volume.
    pub(super) name: String,
    pub(super) source: Source,
    pub(super) read_only: bool,
}

pub(super) enum Source {
    EmptyDir(Medium),
    /// With what the volume was last written from.
    Files(Medium, Inputs, Option<Arc<Fingerprint>>),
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
    pub(super) kind: Kind,
    /// What its files were written from, if they are up to date.
    pub(super) written: Option<Arc<Fingerprint>>,
    /// A `FailedMount` message, if it serves on with its old files.
    pub(super) stale: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Files,
    EmptyDir,
    /// Its data is not the pod's: a host path, a claim or an NFS export.
    External,
}

impl Kind {
    pub(super) fn of(volume: &Volume) -> Self {
        let Volume { host_path, nfs, persistent_volume_claim: claim, ephemeral, .. } = volume;
        if Content::of(volume).is_some() {
            Self::Files
        } else if host_path.is_some() || nfs.is_some() || claim.is_some() || ephemeral.is_some() {
            Self::External
        } else {
            Self::EmptyDir
        }
    }
}

/// A `FailedMount` message.
pub(super) fn failed(step: &str, volume: &str, why: &str) -> String {
    format!("MountVolume.{step} failed for volume {volume:?} : {why}")
}

impl Plan {
    /// Blocks. The error is a `FailedMount` message.
    pub(super) fn set_up(
        self,
        pod: &Pod,
        volume: &Volume,
        pod_dir: &Path,
    ) -> Result<Ready, String> {
        let Self { name, source, read_only } = self;
        let dir = |plugin: Plugin| plugin.volume_dir(pod_dir, &name);
        let scratch = |plugin: Plugin, medium| {
            let marker_dir = plugin.marker_dir(pod_dir, &name);
            empty_dir::set_up(&dir(plugin), &marker_dir, medium, fs_group(pod))
        };
        let (mut written, mut stale) = (None, None);
        let (path, selinux_relabel, result) = match source {
            Source::EmptyDir(medium) => {
                (dir(Plugin::EmptyDir), true, scratch(Plugin::EmptyDir, medium))
            }
            Source::Files(medium, inputs, before) => {
                let content = Content::of(volume).ok_or("the volume has no files")?;
                let (dir, now) = (dir(content.plugin), inputs.fingerprint().map(Arc::new));
                let has_files = dir.join(DATA).exists();
                let write = || {
                    let payload = content.payload(&inputs, pod)?;
                    scratch(content.plugin, medium)?;
                    Ok::<_, Failure>(atomic::write(&dir, &payload, fs_group(pod))?)
                };
                let is_current = has_files && now.is_some() && now == before;
                let result = match if is_current { Ok(()) } else { write() } {
                    Ok(()) => {
                        written = now;
                        Ok(())
                    }
                    Err(failure) if has_files => {
                        stale =
                            worth_telling(failure, &dir, pod).map(|it| failed("SetUp", &name, &it));
                        // An earlier agent may have ended halfway through an update.
                        visible::publish(&dir)
                    }
                    Err(failure) => Err(failure.message),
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
        Ok(Ready { name, path, read_only, selinux_relabel, kind: Kind::of(volume), written, stale })
    }
}

/// Why containers restart on the files that they had, unless the cluster is merely away.
fn worth_telling(failure: Failure, dir: &Path, pod: &Pod) -> Option<String> {
    let Failure { message, unanswered } = failure;
    if !unanswered {
        return Some(message);
    }
    tracing::debug!(pod = pod.describe(), ?dir, error = message, "keeping a volume's old files");
    None
}
