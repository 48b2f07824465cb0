//! Local persistent volumes: a folder of the node, bound into the pod's.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Pod;
use rustix::{
    fs::{StatVfsMountFlags, statvfs},
    mount::{MountFlags, mount_bind, mount_remount},
};

use super::{
    disk::{At, children, found, make_dirs},
    identity::{fs_group, trusts_matching_root},
    mount::{is_mounted, parse_options},
    paths::Plugin,
    sub_path::has_backsteps,
    tree::{self, SET_GID},
};

pub(super) struct Local {
    pub(super) path: PathBuf,
    pub(super) options: Vec<String>,
}

impl Local {
    pub(super) fn inspect(&self) -> Result<Metadata, String> {
        let path = &self.path;
        if has_backsteps(path) {
            return Err(format!("invalid path: {} must not contain '..'", path.display()));
        }
        match found(fs::metadata(path)).at("stat", path)? {
            Some(metadata) if metadata.is_dir() => Ok(metadata),
            Some(_) => {
                Err(format!("local path {path:?} is not a directory; no other is supported"))
            }
            None => Err(format!("path {path:?} does not exist")),
        }
    }

    /// `root` is what `inspect` gave.
    pub(super) fn set_up(
        &self,
        root: &Metadata,
        pod: &Pod,
        pod_dir: &Path,
        name: &str,
        read_only: bool,
    ) -> Result<(), String> {
        let dir = Plugin::Local.volume_dir(pod_dir, name);
        let (mut flags, _) = parse_options(&self.options, read_only);
        if !is_mounted(&dir)? {
            // Before the mount, which then vouches for it.
            if let Some(group) = fs_group(pod).filter(|_| !flags.contains(MountFlags::RDONLY)) {
                let bits = SET_GID | 0o770;
                let matches = root.gid() == group && root.mode() & bits == bits;
                let is_done = matches && trusts_matching_root(pod);
                if !is_done && !is_in_use(pod_dir, name)? {
                    tree::share_with_group(&self.path, group)?;
                }
            }
            make_dirs(&dir, 0o750)?;
            mount_bind(&self.path, &dir).at("bind", &self.path)?;
        }
        if flags.is_empty() {
            return Ok(());
        }
        // A bind takes flags only from a remount, which would drop those that it inherited.
        let inherited = statvfs(&dir).at("statfs", &dir)?.f_flag;
        for (has, keep) in [
            (StatVfsMountFlags::RDONLY, MountFlags::RDONLY),
            (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
            (StatVfsMountFlags::NODEV, MountFlags::NODEV),
            (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
        ] {
            if inherited.contains(has) {
                flags |= keep;
            }
        }
        mount_remount(&dir, flags | MountFlags::BIND, "").at("remount", &dir)
    }
}

/// Whether another pod has the volume, and would be locked out by a change of group.
fn is_in_use(pod_dir: &Path, name: &str) -> Result<bool, String> {
    let pods = children(pod_dir.parent().unwrap_or(pod_dir))?;
    Ok(pods.iter().any(|pod| is_mounted(&Plugin::Local.volume_dir(pod, name)) == Ok(true)))
}
