//! Makes and removes the mounts of volumes.

use std::{fs, io, path::Path};

use nix::{
    errno::Errno,
    mount::{self, MsFlags},
};
pub(crate) use podwright_host::mount::{change, fd_path, pin};
use podwright_host::mount::{in_parent, unmount_at};

use crate::{
    disk::{At, found},
    error::Error,
};

/// Blocks. Whether something is mounted at a path. One that is missing has nothing.
pub fn is_mounted(path: &Path) -> Result<bool, Error> {
    podwright_host::mount::is_mounted(path).at("stat", path)
}

/// Unmounts and removes a mount point. What is found beneath is data, and is not deleted.
pub(crate) fn remove_mount_point(path: &Path) -> Result<(), Error> {
    in_parent(path, unmount_at).at("unmount", path)?;
    let removed = match fs::remove_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => fs::remove_file(path),
        result => result,
    };
    found(removed).at("remove", path).map(drop)
}

pub(crate) fn mount(
    source: &str,
    target: &Path,
    file_system: &str,
    flags: MsFlags,
    data: &str,
) -> Result<(), Errno> {
    mount::mount(Some(source), target, Some(file_system), flags, Some(data))
}

pub(crate) fn mount_bind(source: &Path, target: &Path) -> Result<(), Errno> {
    mount::mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
}

/// Splits `mountOptions` into the kernel's flags and the file system's own options, and drops
/// those that speak to mount(8) alone.
pub(crate) fn parse_options(options: &[String], read_only: bool) -> (MsFlags, Vec<&str>) {
    let mut flags = if read_only { MsFlags::MS_RDONLY } else { MsFlags::empty() };
    let mut rest = Vec::new();
    for option in options.iter().flat_map(|options| options.split(',')).map(str::trim) {
        match option {
            "ro" => flags |= MsFlags::MS_RDONLY,
            "nosuid" => flags |= MsFlags::MS_NOSUID,
            "nodev" => flags |= MsFlags::MS_NODEV,
            "noexec" => flags |= MsFlags::MS_NOEXEC,
            "noatime" => flags |= MsFlags::MS_NOATIME,
            "nodiratime" => flags |= MsFlags::MS_NODIRATIME,
            "relatime" => flags |= MsFlags::MS_RELATIME,
            "strictatime" => flags |= MsFlags::MS_STRICTATIME,
            "sync" => flags |= MsFlags::MS_SYNCHRONOUS,
            "dirsync" => flags |= MsFlags::MS_DIRSYNC,
            "" | "defaults" | "rw" | "suid" | "dev" | "exec" | "atime" | "diratime" | "async"
            | "auto" | "noauto" | "nofail" | "_netdev" => {}
            _ if option.starts_with("x-") => {}
            _ => rest.push(option),
        }
    }
    (flags, rest)
}
