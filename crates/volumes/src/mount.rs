//! Mount points: telling one, and getting rid of it.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open, openat},
    mount::{self, MntFlags, MsFlags},
    sys::stat::Mode,
};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};

use crate::{
    disk::{At, found},
    error::Error,
};

/// A handle on the entry itself, be it a link, a device or the root of a dead mount.
pub(crate) fn pin(dir: BorrowedFd<'_>, name: &Path) -> Result<OwnedFd, Errno> {
    openat(dir, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

/// A handle on a folder whose path is trusted, so that links are followed.
pub(crate) fn pin_dir(path: &Path) -> Result<OwnedFd, Errno> {
    open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())
}

/// A path that leads to what `fd` holds, whatever is renamed meanwhile.
pub(crate) fn fd_path(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Runs `work` with a handle on the folder that holds `path`, and its name there. `None` if the
/// folder or the entry is missing.
pub(crate) fn in_parent<T>(
    path: &Path,
    work: impl FnOnce(BorrowedFd<'_>, &Path) -> io::Result<T>,
) -> io::Result<Option<T>> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let Some(parent) = found(pin_dir(parent))? else { return Ok(None) };
    found(work(parent.as_fd(), name.as_ref()))
}

/// Whether `entry`, opened in `dir`, is the root of a mount. Bind mounts count, and no file server
/// is asked.
pub(crate) fn is_mount_root(dir: BorrowedFd<'_>, entry: BorrowedFd<'_>) -> io::Result<bool> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    match statx(entry, "", flags, StatxFlags::empty()) {
        Ok(stat) if stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            Ok(stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        }
        // Linux before 5.8, or a file system too broken to answer.
        _ => Ok(mount_id(dir)? != mount_id(entry)?),
    }
}

pub(crate) fn mount_id(fd: BorrowedFd<'_>) -> io::Result<String> {
    // Never "not found", which callers take to be about their own path.
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()));
    let id = info.iter().flat_map(|info| info.lines()).find(|line| line.starts_with("mnt_id:"));
    id.map(str::to_owned).ok_or_else(|| io::Error::other("/proc shows no mount ID"))
}

/// Blocks. Whether something is mounted at a path. One that is missing has nothing.
pub fn is_mounted(path: &Path) -> Result<bool, Error> {
    let mounted = in_parent(path, |dir, name| is_mount_root(dir, pin(dir, name)?.as_fd()));
    Ok(mounted.at("stat", path)? == Some(true))
}

/// Unmounts all that is stacked on an entry.
pub(crate) fn unmount_at(dir: BorrowedFd<'_>, name: &Path) -> io::Result<()> {
    let path = fd_path(dir).join(name);
    while is_mount_root(dir, pin(dir, name)?.as_fd())? {
        match mount::umount2(&path, MntFlags::UMOUNT_NOFOLLOW) {
            // Detaching takes the mounts below along. Unless they are private, it would also take
            // their peers, which may be the host's own.
            Err(Errno::EBUSY) => {
                change(&fd_path(pin(dir, name)?.as_fd()), MsFlags::MS_PRIVATE | MsFlags::MS_REC)?;
                mount::umount2(&path, MntFlags::UMOUNT_NOFOLLOW | MntFlags::MNT_DETACH)?;
            }
            result => result?,
        }
    }
    Ok(())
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

/// Changes the flags or the propagation of a mount.
pub(crate) fn change(target: &Path, flags: MsFlags) -> Result<(), Errno> {
    mount::mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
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
