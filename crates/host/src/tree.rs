//! Walks over trees that a pod has written: no link is followed and no mount is entered. It all
//! blocks, and an error does not name its path.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags, OFlag, open},
    sys::stat::{FchmodatFlags, FileStat, Mode, SFlag, fchmodat, fstat},
    unistd::{Gid, UnlinkatFlags, fchownat, unlinkat},
};
use podwright_core::{file::found, usage::FsUsage};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use crate::mount::{fd_path, in_parent, is_mount_root, pin, pin_dir, unmount_at};

/// The mode bit by which new entries get their folder's group.
pub const SET_GID: u32 = 0o2000;

/// What a walk does with a mount.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnMount {
    /// Passes over it.
    Skip,
    /// Ends with an error.
    Fail,
    /// Unmounts it, and visits what is beneath.
    Unmount,
}

struct Entry<'a> {
    dir: BorrowedFd<'a>,
    name: &'a Path,
    fd: BorrowedFd<'a>,
    stat: &'a FileStat,
}

/// A folder that a walk is inside.
struct Level {
    name: PathBuf,
    stat: FileStat,
    /// The identity of its parent, and the entries there that are yet to be seen.
    parent: FileStat,
    siblings: Vec<PathBuf>,
}

/// Visits `name` in `dir` and all below it, a folder after its entries.
///
/// It climbs back through `..`, so that no depth can exhaust the stack or the descriptors.
fn walk(
    dir: BorrowedFd<'_>,
    name: &Path,
    on_mount: OnMount,
    visit: &mut dyn FnMut(Entry<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut dir = dir.try_clone_to_owned()?;
    let mut pending = vec![name.to_owned()];
    let mut levels = Vec::new();
    loop {
        if let Some(name) = pending.pop() {
            let Some(fd) = open_entry(dir.as_fd(), &name, on_mount)? else { continue };
            let stat = fstat(&fd)?;
            if file_type(&stat) == SFlag::S_IFDIR {
                let entries = found(list(fd.as_fd()))?.unwrap_or_default();
                let siblings = std::mem::replace(&mut pending, entries);
                levels.push(Level { name, stat, parent: fstat(&dir)?, siblings });
                dir = fd;
            } else {
                found(visit(Entry { dir: dir.as_fd(), name: &name, fd: fd.as_fd(), stat: &stat }))?;
            }
        } else if let Some(Level { name, stat, parent, siblings }) = levels.pop() {
            let above = pin(dir.as_fd(), Path::new(".."))?;
            if !is_same_file(&fstat(&above)?, &parent) {
                return Err(io::Error::other("a folder was moved meanwhile"));
            }
            found(visit(Entry { dir: above.as_fd(), name: &name, fd: dir.as_fd(), stat: &stat }))?;
            (dir, pending) = (above, siblings);
        } else {
            return Ok(());
        }
    }
}

fn open_entry(dir: BorrowedFd<'_>, name: &Path, on_mount: OnMount) -> io::Result<Option<OwnedFd>> {
    loop {
        let Some(fd) = found(pin(dir, name))? else { return Ok(None) };
        if !is_mount_root(dir, fd.as_fd())? {
            return Ok(Some(fd));
        }
        drop(fd);
        match on_mount {
            OnMount::Skip => return Ok(None),
            OnMount::Fail => return Err(io::Error::other(format!("{name:?} is a mount point"))),
            OnMount::Unmount => unmount_at(dir, name)?,
        }
    }
}

fn list(dir: BorrowedFd<'_>) -> Result<Vec<PathBuf>, Errno> {
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let mut names = Vec::new();
    for entry in Dir::openat(dir, ".", flags, Mode::empty())? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).into()),
        }
    }
    Ok(names)
}

/// The type bits of its mode.
pub fn file_type(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

/// Whether both are one inode.
pub fn is_same_file(one: &FileStat, other: &FileStat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

/// Deletes a tree, if it is there.
pub fn remove(path: &Path, on_mount: OnMount) -> io::Result<()> {
    let mut unlink = |entry: Entry<'_>| {
        let is_dir = file_type(entry.stat) == SFlag::S_IFDIR;
        let flags = if is_dir { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        let unlink = || unlinkat(entry.dir, entry.name, flags);
        Ok(unlink().or_else(|error| match error {
            Errno::EPERM => {
                // Opening a device or a pipe could have effects.
                let is_plain = is_dir || file_type(entry.stat) == SFlag::S_IFREG;
                let _ = make_mutable(entry.dir);
                let _ = is_plain.then(|| make_mutable(entry.fd));
                unlink()
            }
            error => Err(error),
        })?)
    };
    in_parent(path, |dir, name| walk(dir, name, on_mount, &mut unlink)).map(drop)
}

/// Undoes a privileged container's `chattr +i` or `+a`.
fn make_mutable(entry: BorrowedFd<'_>) -> io::Result<()> {
    let file = open(&fd_path(entry), OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
    Ok(ioctl_setflags(&file, ioctl_getflags(&file)? - IFlags::IMMUTABLE - IFlags::APPEND)?)
}

/// What a tree takes on disk, as far as it could be read. Its root may be a mount.
pub fn disk_usage(path: &Path) -> FsUsage {
    let mut used = FsUsage::default();
    let mut linked = BTreeSet::new();
    let mut count = |Entry { stat, .. }: Entry<'_>| {
        let has_twins = stat.st_nlink > 1 && file_type(stat) != SFlag::S_IFDIR;
        if !has_twins || linked.insert(stat.st_ino) {
            used = used + FsUsage { bytes: stat.st_blocks as u64 * 512, inodes: 1 };
        }
        Ok(())
    };
    let measured = in_parent(path, |dir, name| {
        let root = pin(dir, name)?;
        count(Entry { dir, name, fd: root.as_fd(), stat: &fstat(&root)? })?;
        let names = list(root.as_fd())?;
        names.iter().try_for_each(|name| walk(root.as_fd(), name, OnMount::Skip, &mut count))
    });
    if let Err(error) = measured {
        tracing::debug!(?path, %error, "measured only a part of a tree");
    }
    used
}

/// Lets an `fsGroup` read and write all of a volume. The root comes last, so that a matching root
/// means that the work was finished.
pub fn share_with_group(root: &Path, group: u32) -> io::Result<()> {
    let mut share = |Entry { fd, stat, .. }: Entry<'_>| {
        let bits = match file_type(stat) {
            SFlag::S_IFLNK => None,
            SFlag::S_IFDIR => Some(SET_GID | 0o770),
            _ => Some(0o660),
        };
        fchownat(fd, "", None, Some(Gid::from_raw(group)), AtFlags::AT_EMPTY_PATH)?;
        if let Some(bits) = bits {
            let mode = Mode::from_bits_truncate(stat.st_mode | bits);
            fchmodat(AT_FDCWD, &fd_path(fd), mode, FchmodatFlags::FollowSymlink)?;
        }
        Ok(())
    };
    let fd = pin_dir(root)?;
    for name in list(fd.as_fd())? {
        walk(fd.as_fd(), &name, OnMount::Skip, &mut share)?;
    }
    share(Entry { dir: fd.as_fd(), name: root, fd: fd.as_fd(), stat: &fstat(&fd)? })
}
