//! The node's own part of a raw block volume. All of it blocks.

use std::{
    fs::{self, File},
    os::unix::fs::{FileTypeExt, symlink},
    path::Path,
    process::{Command, Stdio},
};

use super::layout::Target;
use crate::{
    disk::{At, children, make_dirs},
    error::Error,
    mount::{is_mounted, mount_bind, remove_mount_point},
};

/// The pod's link to the device is also its record, so it is made before the device is there.
pub(super) fn link(target: &Target, plugin_dir: &Path) -> Result<(), Error> {
    let (link, device) = (target.entry(), target.publish_path(plugin_dir));
    [&link, &device].iter().filter_map(|it| it.parent()).try_for_each(|it| make_dirs(it, 0o750))?;
    if link.is_symlink() { Ok(()) } else { symlink(&device, &link).at("symlink", &link) }
}

pub(super) fn map(target: &Target, plugin_dir: &Path) -> Result<(), Error> {
    let (device, map) = (target.publish_path(plugin_dir), target.map_path(plugin_dir));
    if !fs::metadata(&device).at("stat", &device)?.file_type().is_block_device() {
        return Err(Error::Invalid(format!("{} is no block device", device.display())));
    }
    if is_mounted(&map)? {
        return Ok(());
    }
    make_dirs(map.parent().unwrap_or(&map), 0o750)?;
    File::create(&map).at("create", &map)?;
    mount_bind(&device, &map).at("bind", &device)
}

pub(super) fn unmap(target: &Target, plugin_dir: &Path) -> Result<(), Error> {
    let map = target.map_path(plugin_dir);
    // A kubelet holds the device open by way of a loop device, which would keep it busy.
    for block in children("/sys/block".as_ref())? {
        let backing = fs::read_to_string(block.join("loop/backing_file")).unwrap_or_default();
        if Path::new(backing.trim_end().trim_end_matches(" (deleted)")) == map {
            detach(&Path::new("/dev").join(block.file_name().unwrap_or_default()))?;
        }
    }
    remove_mount_point(&map)
}

fn detach(device: &Path) -> Result<(), Error> {
    let mut losetup = Command::new("losetup");
    let status = losetup.arg("-d").arg(device).stdin(Stdio::null()).status();
    match status.at("losetup -d", device)? {
        status if status.success() => Ok(()),
        status => Err(Error::Invalid(format!("losetup -d {}: {status}", device.display()))),
    }
}
