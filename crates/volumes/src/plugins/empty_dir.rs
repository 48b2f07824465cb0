//! Scratch folders on disk or in memory. Volumes of files are built on them too.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use k8s_openapi::{
    api::core::v1::{Pod, Volume},
    apimachinery::pkg::api::resource::Quantity,
};
use nix::{errno::Errno, mount::MsFlags};
use podwright_core::{
    compute::Compute,
    pod::{PodExt, items, text},
    quantity,
    usage::FsUsage,
};
use podwright_host::Disk;

use super::huge_pages;
use crate::{
    disk::{At, make_dirs, set_mode},
    error::Error,
    host::VolumeHost,
    mount::{is_mounted, mount},
    paths::{EMPTY_DIR, markers_dir, volume_dir},
    plugin::{Context, Ownership, Ready, SetUp, Source, Spec, VolumePlugin},
    pod::fs_group,
    tree::{self, OnMount},
};

pub(super) struct EmptyDir;

#[async_trait]
impl VolumePlugin for EmptyDir {
    fn folder(&self) -> &'static str {
        EMPTY_DIR
    }

    /// A volume with no source is one too.
    fn supports(&self, source: Source<'_>) -> bool {
        let Source::Inline(volume) = source else { return false };
        volume.empty_dir.is_some()
            || *volume == Volume { name: volume.name.clone(), ..Volume::default() }
    }

    fn fields(&self) -> &'static [(&'static str, &'static str)] {
        &[("volumes", "emptyDir"), ("emptyDir", "medium mode sizeLimit")]
    }

    fn unsupported_value<'a>(&self, volume: &'a Volume) -> Option<(&'static str, &'a str)> {
        let medium = text(&volume.empty_dir.as_ref()?.medium);
        let is_known = matches!(medium, "" | "Memory") || huge_pages::is_medium(medium);
        (!is_known).then_some(("emptyDir.medium", medium))
    }

    fn ownership(&self) -> Ownership {
        Ownership::Pod
    }

    async fn prepare(&self, spec: &Spec<'_>, context: Context<'_>) -> Result<SetUp, Error> {
        let source = spec.volume.empty_dir.clone().unwrap_or_default();
        let medium = match text(&source.medium) {
            "" => Medium::Disk,
            "Memory" => Medium::memory(source.size_limit.as_ref(), spec.pod, context.host),
            it if huge_pages::is_medium(it) => {
                Medium::HugePages(huge_pages::page_size(it, spec.pod)?)
            }
            medium => return Err(Error::Invalid(format!("unknown storage medium {medium:?}"))),
        };
        Ok(Box::new(move |spec: &Spec<'_>| {
            set_up(spec, spec.name, medium)?;
            Ok(Ready { selinux_relabel: true, ..spec.ready() })
        }))
    }

    fn tear_down(&self, dir: &Path) -> Result<(), Error> {
        tree::remove(dir, OnMount::Unmount)
    }

    fn measure(&self, dir: &Path) -> Option<(Disk, FsUsage)> {
        Some((Disk::at(dir)?, tree::disk_usage(dir)))
    }

    fn is_ephemeral_storage(&self, volume: &Volume) -> bool {
        volume.empty_dir.as_ref().is_some_and(|source| text(&source.medium).is_empty())
    }
}

#[derive(Clone, Copy)]
pub(super) enum Medium {
    Disk,
    /// A tmpfs of this many bytes, or of the kernel's default size for 0.
    Memory(i64),
    /// A hugetlbfs with pages of this size.
    HugePages(i64),
}

impl Medium {
    /// As large as the volume's limit, the pod's and the node's allow.
    pub(super) fn memory(size_limit: Option<&Quantity>, pod: &Pod, host: &dyn VolumeHost) -> Self {
        let pod_limit = Compute::of_pod(pod).memory_limit;
        let bounds = [bytes(size_limit), Some(pod_limit), Some(host.node_info().memory)];
        Self::Memory(bounds.into_iter().flatten().filter(|bytes| *bytes > 0).min().unwrap_or(0))
    }
}

fn bytes(quantity: Option<&Quantity>) -> Option<i64> {
    quantity::value(&quantity?.0).ok().filter(|bytes| *bytes > 0)
}

/// Makes the folder, unless it is ready: then even its mode is the pod's business.
pub(super) fn set_up(spec: &Spec<'_>, marker_name: &str, medium: Medium) -> Result<(), Error> {
    let (dir, marker_dir) = (&spec.dir(), &markers_dir(spec.pod_dir).join(marker_name));
    let marker = marker_dir.join("ready");
    let exists = match medium {
        Medium::Disk => dir.is_dir(),
        Medium::Memory(_) | Medium::HugePages(_) => is_mounted(dir)?,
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
        Medium::HugePages(size) if !exists => {
            huge_pages::mount_hugetlbfs(dir, size).at("mount hugetlbfs at", dir)?
        }
        Medium::Memory(_) | Medium::HugePages(_) => {}
    }
    if let Some(mode) =
        podwright_core::since!(1.37, spec.volume.empty_dir.as_ref().and_then(|it| it.mode))
    {
        set_mode(dir, i32::cast_unsigned(mode) & 0o1777)?;
    }
    if let Some(group) = fs_group(spec.pod) {
        tree::share_with_group(dir, group)?;
    }
    make_dirs(marker_dir, 0o750)?;
    File::create(&marker).at("open", &marker).map(drop)
}

fn mount_tmpfs(dir: &Path, size: i64) -> Result<(), Errno> {
    let size = if size > 0 { format!("size={size},") } else { String::new() };
    let with = |options: &str| mount("tmpfs", dir, "tmpfs", MsFlags::empty(), options);
    match with(&format!("{size}noswap")) {
        // Linux before 6.4, or a user namespace.
        Err(Errno::EINVAL) => with(size.trim_end_matches(',')),
        result => result,
    }
}

/// Whether the pod has an emptyDir whose size must be polled. A tmpfs bounds itself.
pub fn has_size_limits(pod: &Pod) -> bool {
    items(&pod.spec().volumes).iter().any(|volume| disk_limit(volume).is_some())
}

fn disk_limit(volume: &Volume) -> Option<(&str, u64)> {
    let source = volume.empty_dir.as_ref().filter(|_| EmptyDir.is_ephemeral_storage(volume))?;
    let limit = source.size_limit.as_ref()?;
    Some((&limit.0, bytes(Some(limit))?.unsigned_abs()))
}

/// The eviction message for the first emptyDir that has outgrown its limit.
pub async fn over_limit(pod: &Arc<Pod>, pod_dir: PathBuf) -> Option<String> {
    let pod = Arc::clone(pod);
    // Out of turn: it only reads, and a large tree must not hold up the pod's other volumes.
    let measure = tokio::task::spawn_blocking(move || {
        items(&pod.spec().volumes).iter().find_map(|volume| {
            let ((limit, bytes), name) = (disk_limit(volume)?, &volume.name);
            (tree::disk_usage(&volume_dir(&pod_dir, EMPTY_DIR, name)).bytes > bytes)
                .then(|| format!("Usage of EmptyDir volume {name:?} exceeds the limit {limit:?}. "))
        })
    });
    measure.await.ok()?
}
