//! Scratch folders on disk or in memory. Volumes of files are built on them too.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{EmptyDirVolumeSource, Pod, Volume},
    apimachinery::pkg::api::resource::Quantity,
};
use podwright_core::{
    compute::Compute,
    pod::{PodExt, items, text},
    quantity,
};
use rustix::{io::Errno, mount::MountFlags};

use super::{
    disk::{At, make_dirs, set_mode},
    mount::{is_mounted, mount},
    paths::Plugin,
    tree,
};
use crate::Config;

#[derive(Clone, Copy)]
pub(super) enum Medium {
    Disk,
    /// A tmpfs of this many bytes, or of the kernel's default size for 0.
    Memory(i64),
}

impl Medium {
    pub(super) fn of(
        source: &EmptyDirVolumeSource,
        pod: &Pod,
        config: &Config,
    ) -> Result<Self, String> {
        match text(&source.medium) {
            "" => Ok(Self::Disk),
            "Memory" => Ok(Self::memory(source.size_limit.as_ref(), pod, config)),
            medium => Err(format!("unknown storage medium {medium:?}")),
        }
    }

    /// As large as the volume's limit, the pod's and the node's allow.
    pub(super) fn memory(size_limit: Option<&Quantity>, pod: &Pod, config: &Config) -> Self {
        let pod_limit = Compute::of_pod(pod).memory_limit;
        let bounds = [bytes(size_limit), Some(pod_limit), Some(config.allocatable().memory)];
        Self::Memory(bounds.into_iter().flatten().filter(|bytes| *bytes > 0).min().unwrap_or(0))
    }
}

fn bytes(quantity: Option<&Quantity>) -> Option<i64> {
    quantity::value(&quantity?.0).ok().filter(|bytes| *bytes > 0)
}

/// Makes the folder, unless it is ready: then even its mode is the pod's business.
pub(super) fn set_up(
    dir: &Path,
    marker_dir: &Path,
    medium: Medium,
    group: Option<u32>,
) -> Result<(), String> {
    let marker = marker_dir.join("ready");
    let exists = match medium {
        Medium::Disk => dir.is_dir(),
        Medium::Memory(_) => is_mounted(dir)?,
    };
    if exists && marker.exists() {
        return Ok(());
    }
    if !exists {
        // One from before a reboot must not vouch for work that a crash cuts short.
        let _ = fs::remove_file(&marker);
        make_dirs(dir, 0o755)?;
    }
    match medium {
        Medium::Disk => set_mode(dir, 0o777)?,
        Medium::Memory(size) if !exists => mount_tmpfs(dir, size).at("mount tmpfs at", dir)?,
        Medium::Memory(_) => {}
    }
    if let Some(group) = group {
        tree::share_with_group(dir, group)?;
    }
    make_dirs(marker_dir, 0o750)?;
    File::create(&marker).at("open", &marker).map(drop)
}

fn mount_tmpfs(dir: &Path, size: i64) -> Result<(), Errno> {
    let size = if size > 0 { format!("size={size},") } else { String::new() };
    let with = |options: &str| mount("tmpfs", dir, "tmpfs", MountFlags::empty(), options);
    match with(&format!("{size}noswap")) {
        // Linux before 6.4, or a user namespace.
        Err(Errno::INVAL) => with(size.trim_end_matches(',')),
        result => result,
    }
}

pub(crate) fn empty_dir_path(pod_dir: &Path, name: &str) -> PathBuf {
    Plugin::EmptyDir.volume_dir(pod_dir, name)
}

/// Whether the pod has an emptyDir whose size must be polled. A tmpfs bounds itself.
pub(crate) fn has_size_limits(pod: &Pod) -> bool {
    items(&pod.spec().volumes).iter().any(|volume| disk_limit(volume).is_some())
}

fn disk_limit(volume: &Volume) -> Option<(&str, u64)> {
    let source = volume.empty_dir.as_ref().filter(|source| text(&source.medium).is_empty())?;
    let limit = source.size_limit.as_ref()?;
    Some((&limit.0, bytes(Some(limit))?.unsigned_abs()))
}

/// The eviction message for the first emptyDir that has outgrown its limit.
pub(super) async fn over_limit(pod: &Arc<Pod>, config: &Config) -> Option<String> {
    let (pod, pod_dir) = (Arc::clone(pod), config.pod_dir(pod.uid()));
    // Out of turn: it only reads, and a large tree must not hold up the pod's other volumes.
    let measure = tokio::task::spawn_blocking(move || {
        items(&pod.spec().volumes).iter().find_map(|volume| {
            let ((limit, bytes), name) = (disk_limit(volume)?, &volume.name);
            (tree::disk_usage(&Plugin::EmptyDir.volume_dir(&pod_dir, name)).bytes > bytes)
                .then(|| format!("Usage of EmptyDir volume {name:?} exceeds the limit {limit:?}. "))
        })
    });
    measure.await.ok()?
}
