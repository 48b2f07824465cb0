//! Local persistent volumes: a folder of the node, bound into the pod's.

use std::{
    fs::{self, Metadata},
    path::Path,
};

use async_trait::async_trait;
use nix::{
    mount::MsFlags,
    sys::statvfs::{FsFlags, statvfs},
};
use podwright_core::pod::items;

use crate::{
    disk::{At, children, found, make_dirs},
    error::Error,
    mount::{change, is_mounted, mount_bind, parse_options},
    paths::{has_backsteps, volume_dir},
    plugin::{Context, Ready, SetUp, Source, Spec, VolumePlugin},
    pod::{fs_group, needs_fs_group},
    tree,
};

/// In the root folder: where a kubelet mounts the local volumes that are block devices.
const DEVICES: &str = "plugins/kubernetes.io/local-volume/mounts";

pub(super) struct Local;

#[async_trait]
impl VolumePlugin for Local {
    fn folder(&self) -> &'static str {
        "kubernetes.io~local-volume"
    }

    fn supports(&self, source: Source<'_>) -> bool {
        local(source).is_some()
    }

    async fn prepare(&self, spec: &Spec<'_>, context: Context<'_>) -> Result<SetUp, Error> {
        let (path, options) = local(context.source).unwrap_or_default();
        let (flags, _) = parse_options(options, spec.is_claimed_read_only());
        let path = path.to_owned();
        Ok(Box::new(move |spec: &Spec<'_>| {
            let path = Path::new(&path);
            let root =
                inspect(path).map_err(|why| why.during("NewMounter initialization", spec.name))?;
            set_up(path, &root, flags, spec)?;
            Ok(Ready { selinux_relabel: !spec.is_claimed_read_only(), ..spec.ready() })
        }))
    }

    fn unsupported_on_disk(&self, root_dir: &Path, name: &str) -> Option<&'static str> {
        root_dir.join(DEVICES).join(name).exists().then_some("a local block device")
    }
}

/// The folder's path, and the volume's `mountOptions`.
fn local(source: Source<'_>) -> Option<(&str, &[String])> {
    let Source::Persistent(volume) = source else { return None };
    Some((&volume.local.as_ref()?.path, items(&volume.mount_options)))
}

fn inspect(path: &Path) -> Result<Metadata, Error> {
    if has_backsteps(path) {
        return Err(Error::Invalid(format!(
            "invalid path: {} must not contain '..'",
            path.display()
        )));
    }
    match found(fs::metadata(path)).at("stat", path)? {
        Some(metadata) if metadata.is_dir() => Ok(metadata),
        Some(_) => Err(Error::Invalid(format!(
            "local path {path:?} is not a directory; no other is supported"
        ))),
        None => Err(Error::Invalid(format!("path {path:?} does not exist"))),
    }
}

/// `root` is what `inspect` gave.
fn set_up(path: &Path, root: &Metadata, mut flags: MsFlags, spec: &Spec<'_>) -> Result<(), Error> {
    let (pod, dir) = (spec.pod, spec.dir());
    if !is_mounted(&dir)? {
        // Before the mount, which then vouches for it.
        if let Some(group) = fs_group(pod).filter(|_| !flags.contains(MsFlags::MS_RDONLY))
            && needs_fs_group(pod, root, group)
            && !is_in_use(spec)?
        {
            tree::share_with_group(path, group)?;
        }
        make_dirs(&dir, 0o750)?;
        mount_bind(path, &dir).at("bind", path)?;
    }
    if flags.is_empty() {
        return Ok(());
    }
    // A bind takes flags only from a remount, which would drop those that it inherited.
    let inherited = statvfs(&dir).at("statfs", &dir)?.flags();
    for (has, keep) in [
        (FsFlags::ST_RDONLY, MsFlags::MS_RDONLY),
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ] {
        if inherited.contains(has) {
            flags |= keep;
        }
    }
    change(&dir, flags | MsFlags::MS_REMOUNT | MsFlags::MS_BIND).at("remount", &dir)
}

/// Whether another pod has the volume, and would be locked out by a change of group.
fn is_in_use(Spec { pod_dir, name, .. }: &Spec<'_>) -> Result<bool, Error> {
    let pods = children(pod_dir.parent().unwrap_or(pod_dir))?;
    Ok(pods.iter().any(|pod| is_mounted(&volume_dir(pod, Local.folder(), name)).unwrap_or(false)))
}
