//! Mount points: telling one, and getting rid of it. It all blocks.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open, openat},
    libc,
    mount::{self, MntFlags, MsFlags},
    sys::stat::Mode,
};
use podwright_core::file::found;
use rustix::{
    fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx},
    mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree},
};

/// A handle on the entry itself, be it a link, a device or the root of a dead mount.
pub fn pin(dir: BorrowedFd<'_>, name: &Path) -> Result<OwnedFd, Errno> {
    openat(dir, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

/// A handle on a folder whose path is trusted, so that links are followed.
pub fn pin_dir(path: &Path) -> Result<OwnedFd, Errno> {
    open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())
}

/// A path that leads to what `fd` holds, whatever is renamed meanwhile.
pub fn fd_path(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Runs `work` with a handle on the folder that holds `path`, and its name there. `None` if the
/// folder or the entry is missing.
pub fn in_parent<T>(
    path: &Path,
    work: impl FnOnce(BorrowedFd<'_>, &Path) -> io::Result<T>,
) -> io::Result<Option<T>> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let Some(parent) = found(pin_dir(parent))? else { return Ok(None) };
    found(work(parent.as_fd(), name.as_ref()))
}

/// Whether `entry`, opened in `dir`, is the root of a mount. Bind mounts count, and no file server
/// is asked.
pub fn is_mount_root(dir: BorrowedFd<'_>, entry: BorrowedFd<'_>) -> io::Result<bool> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    match statx(entry, "", flags, StatxFlags::empty()) {
        Ok(stat) if stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            Ok(stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        }
        // Linux before 5.8, or a file system too broken to answer.
        _ => Ok(mount_id(dir)? != mount_id(entry)?),
    }
}

/// The kernel's line about the mount that a handle is in.
pub fn mount_id(fd: BorrowedFd<'_>) -> io::Result<String> {
    // Never "not found", which callers take to be about their own path.
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()));
    let id = info.iter().flat_map(|info| info.lines()).find(|line| line.starts_with("mnt_id:"));
    id.map(str::to_owned).ok_or_else(|| io::Error::other("/proc shows no mount ID"))
}

/// Whether something is mounted at a path. One that is missing has nothing.
pub fn is_mounted(path: &Path) -> io::Result<bool> {
    Ok(in_parent(path, |dir, name| is_mount_root(dir, pin(dir, name)?.as_fd()))? == Some(true))
}

/// Unmounts all that is stacked on an entry.
pub fn unmount_at(dir: BorrowedFd<'_>, name: &Path) -> io::Result<()> {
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

/// Changes the flags or the propagation of a mount.
pub fn change(target: &Path, flags: MsFlags) -> Result<(), Errno> {
    mount::mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
}

/// A read-only bind mount of a path, which is not attached anywhere.
pub fn read_only_copy(path: &Path) -> io::Result<OwnedFd> {
    copy(path, libc::MOUNT_ATTR_RDONLY, 0)
}

/// Binds `source` at `target`, where its files' owners are as a user namespace maps them. Later
/// mounts reach the copy, but none goes back.
pub fn bind_id_mapped(source: &Path, target: &Path, users: BorrowedFd<'_>) -> io::Result<()> {
    let copy = copy(source, libc::MOUNT_ATTR_IDMAP, users.as_raw_fd() as _)?;
    move_mount(copy, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    Ok(change(target, MsFlags::MS_SLAVE | MsFlags::MS_REC)?)
}

fn copy(path: &Path, attr_set: u64, userns_fd: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let copy = open_tree(CWD, path, flags | OpenTreeFlags::AT_RECURSIVE)?;
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd };
    let (fd, size) = (copy.as_raw_fd(), size_of_val(&attributes));
    #[expect(unsafe_code, reason = "mount_setattr has no wrapper")]
    // SAFETY: it reads an empty C string, and a `mount_attr` of the size that it is told.
    let result = unsafe {
        let (name, flags) = (c"".as_ptr(), libc::AT_EMPTY_PATH);
        libc::syscall(libc::SYS_mount_setattr, fd, name, flags, &raw const attributes, size)
    };
    Errno::result(result)?;
    Ok(copy)
}

/// Whether the mount that a path is in has this kind of propagation: `shared` or `master`.
pub fn propagates(path: &Path, kind: &str) -> io::Result<bool> {
    let id = mount_id(open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?.as_fd())?;
    let table = fs::read("/proc/self/mountinfo")?;
    Ok(String::from_utf8_lossy(&table).lines().any(|line| {
        let mut fields = line.split(' ');
        fields.next() == id.split_whitespace().last()
            && fields.skip(5).take_while(|it| *it != "-").any(|it| it.starts_with(kind))
    }))
}
