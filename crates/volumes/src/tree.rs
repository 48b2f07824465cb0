//! Walks over trees that a pod has written: no link is followed and no mount is entered.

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

use podwright_core::usage::FsUsage;
use rustix::{
    fs::{self, AtFlags, Dir, FileType, Gid, IFlags, Mode, OFlags, Stat},
    io::Errno,
};

use crate::{
    disk::{At, found},
    error::Error,
    mount::{fd_path, in_parent, is_mount_root, pin, pin_dir, unmount_at},
};

pub(crate) const SET_GID: u32 = 0o2000;

/// What a walk does with a mount.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnMount {
    Skip,
    Fail,
    Unmount,
}

struct Entry<'a> {
    dir: BorrowedFd<'a>,
    name: &'a Path,
    fd: BorrowedFd<'a>,
    stat: &'a Stat,
}

/// A folder that a walk is inside.
struct Level {
    name: PathBuf,
    stat: Stat,
    /// The identity of its parent, and the entries there that are yet to be seen.
    parent: Stat,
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
            let stat = fs::fstat(&fd)?;
            if file_type(&stat) == FileType::Directory {
                let entries = found(list(fd.as_fd()))?.unwrap_or_default();
                let siblings = std::mem::replace(&mut pending, entries);
                levels.push(Level { name, stat, parent: fs::fstat(&dir)?, siblings });
                dir = fd;
            } else {
                found(visit(Entry { dir: dir.as_fd(), name: &name, fd: fd.as_fd(), stat: &stat }))?;
            }
        } else if let Some(Level { name, stat, parent, siblings }) = levels.pop() {
            let above = pin(dir.as_fd(), Path::new(".."))?;
            if !is_same_file(&fs::fstat(&above)?, &parent) {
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
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut names = Vec::new();
    for entry in Dir::new(fs::openat(dir, ".", flags, Mode::empty())?)? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).into()),
        }
    }
    Ok(names)
}

pub(crate) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

/// Deletes a tree, if it is there.
pub(crate) fn remove(path: &Path, on_mount: OnMount) -> Result<(), Error> {
    let mut unlink = |entry: Entry<'_>| {
        let is_dir = file_type(entry.stat) == FileType::Directory;
        let flags = if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let unlink = || fs::unlinkat(entry.dir, entry.name, flags);
        Ok(unlink().or_else(|error| match error {
            Errno::PERM => {
                // Opening a device or a pipe could have effects.
                let is_plain = is_dir || file_type(entry.stat) == FileType::RegularFile;
                let _ = make_mutable(entry.dir);
                let _ = is_plain.then(|| make_mutable(entry.fd));
                unlink()
            }
            error => Err(error),
        })?)
    };
    in_parent(path, |dir, name| walk(dir, name, on_mount, &mut unlink)).at("remove", path).map(drop)
}

/// Undoes a privileged container's `chattr +i` or `+a`.
fn make_mutable(entry: BorrowedFd<'_>) -> Result<(), Errno> {
    let file = fs::open(fd_path(entry), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    fs::ioctl_setflags(&file, fs::ioctl_getflags(&file)? - IFlags::IMMUTABLE - IFlags::APPEND)
}

/// What a tree takes on disk, as far as it could be read. Its root may be a mount.
pub(crate) fn disk_usage(path: &Path) -> FsUsage {
    let mut used = FsUsage::default();
    let mut linked = BTreeSet::new();
    let mut count = |Entry { stat, .. }: Entry<'_>| {
        let has_twins = stat.st_nlink > 1 && file_type(stat) != FileType::Directory;
        if !has_twins || linked.insert(stat.st_ino) {
            used = used + FsUsage { bytes: stat.st_blocks as u64 * 512, inodes: 1 };
        }
        Ok(())
    };
    let measured = in_parent(path, |dir, name| {
        let root = pin(dir, name)?;
        count(Entry { dir, name, fd: root.as_fd(), stat: &fs::fstat(&root)? })?;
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
pub(crate) fn share_with_group(root: &Path, group: u32) -> Result<(), Error> {
    let mut share = |Entry { fd, stat, .. }: Entry<'_>| {
        let bits = match file_type(stat) {
            FileType::Symlink => None,
            FileType::Directory => Some(SET_GID | 0o770),
            _ => Some(0o660),
        };
        fs::chownat(fd, "", None, Some(Gid::from_raw(group)), AtFlags::EMPTY_PATH)?;
        if let Some(bits) = bits {
            fs::chmod(fd_path(fd), Mode::from_raw_mode(stat.st_mode | bits))?;
        }
        Ok(())
    };
    let mut run = || {
        let fd = pin_dir(root)?;
        for name in list(fd.as_fd())? {
            walk(fd.as_fd(), &name, OnMount::Skip, &mut share)?;
        }
        share(Entry { dir: fd.as_fd(), name: root, fd: fd.as_fd(), stat: &fs::fstat(&fd)? })
    };
    run().at("chown", root)
}
