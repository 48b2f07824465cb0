//! Mount points: telling one, and getting rid of it.

use std::{
    ffi::CString,
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, StatxAttributes, StatxFlags, openat, statx},
    io::Errno,
    mount::{self, MountFlags, MountPropagationFlags, UnmountFlags},
};

use crate::{
    disk::{At, found},
    error::Error,
};

/// A handle on the entry itself, be it a link, a device or the root of a dead mount.
pub(crate) fn pin(dir: BorrowedFd<'_>, name: &Path) -> Result<OwnedFd, Errno> {
    openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// A handle on a folder whose path is trusted, so that links are followed.
pub(crate) fn pin_dir(path: &Path) -> Result<OwnedFd, Errno> {
    openat(CWD, path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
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
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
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
        match mount::unmount(&path, UnmountFlags::NOFOLLOW) {
            // Detaching takes the mounts below along. Unless they are private, it would also take
            // their peers, which may be the host's own.
            Err(Errno::BUSY) => {
                let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
                mount::mount_change(fd_path(pin(dir, name)?.as_fd()), private)?;
                mount::unmount(&path, UnmountFlags::NOFOLLOW | UnmountFlags::DETACH)?;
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
    flags: MountFlags,
    data: &str,
) -> Result<(), Errno> {
    let data = CString::new(data).map_err(|_| Errno::INVAL)?;
    mount::mount(source, target, file_system, flags, data.as_c_str())
}

/// Splits `mountOptions` into the kernel's flags and the file system's own options, and drops
/// those that speak to mount(8) alone.
pub(crate) fn parse_options(options: &[String], read_only: bool) -> (MountFlags, Vec<&str>) {
    let mut flags = if read_only { MountFlags::RDONLY } else { MountFlags::empty() };
    let mut rest = Vec::new();
    for option in options.iter().flat_map(|options| options.split(',')).map(str::trim) {
        match option {
            "ro" => flags |= MountFlags::RDONLY,
            "nosuid" => flags |= MountFlags::NOSUID,
            "nodev" => flags |= MountFlags::NODEV,
            "noexec" => flags |= MountFlags::NOEXEC,
            "noatime" => flags |= MountFlags::NOATIME,
            "nodiratime" => flags |= MountFlags::NODIRATIME,
            "relatime" => flags |= MountFlags::RELATIME,
            "strictatime" => flags |= MountFlags::STRICTATIME,
            "sync" => flags |= MountFlags::SYNCHRONOUS,
            "dirsync" => flags |= MountFlags::DIRSYNC,
            "" | "defaults" | "rw" | "suid" | "dev" | "exec" | "atime" | "diratime" | "async"
            | "auto" | "noauto" | "nofail" | "_netdev" => {}
            _ if option.starts_with("x-") => {}
            _ => rest.push(option),
        }
    }
    (flags, rest)
}
