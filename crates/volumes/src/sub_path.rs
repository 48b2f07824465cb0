//! A part of a volume, bound where no container can swap it for a link.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat, readlinkat},
    sys::stat::{self, Mode, SFlag, fchmod, fstat, mkdirat},
};

use crate::{
    disk::{At, make_dirs},
    error,
    mount::{fd_path, is_mounted, mount_bind, pin, remove_mount_point},
    tree::{file_type, is_same_file},
};

const MAX_LINKS: usize = 40;
/// Each level holds a descriptor while the path is resolved.
const MAX_DEPTH: usize = 128;

/// The sticky bit, which no key can have, marks a file that is only there to be mounted on.
pub(crate) const MOUNT_POINT_BIT: u32 = 0o1000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The volume itself cannot be opened.
    #[error(transparent)]
    Volume(error::Error),
    /// A missing folder cannot be made.
    #[error(transparent)]
    Create(io::Error),
    #[error(transparent)]
    Prepare(io::Error),
}

impl From<Errno> for Error {
    fn from(error: Errno) -> Self {
        Self::Prepare(error.into())
    }
}

fn refused(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Prepare(io::Error::other(why))
}

/// Binds what `sub_path` leads to now at `target`, in place of what it led to before.
pub(crate) fn bind(volume: &Path, sub_path: &Path, target: &Path) -> Result<(), Error> {
    let source = open(volume, sub_path, Some(true))?;
    let stat = fstat(&source)?;
    let attach = || {
        if is_mounted(target)? && stat::stat(target).is_ok_and(|old| is_same_file(&old, &stat)) {
            return Ok(());
        }
        remove_mount_point(target)?;
        if file_type(&stat) == SFlag::S_IFDIR {
            make_dirs(target, 0o750)?;
        } else {
            make_dirs(target.parent().unwrap_or(target), 0o750)?;
            File::create(target).at("open", target)?;
        }
        mount_bind(&fd_path(source.as_fd()), target).at("bind at", target)
    };
    attach().map_err(refused)
}

/// Resolves `sub_path` one name at a time. With `make`, missing folders are made with the
/// volume's mode, and it says whether the last name becomes one too, or a file.
///
/// The kernel follows no link and no `..` for us: each step opens one entry of a folder that is
/// already held, so no rename can lead the walk out of the volume.
pub(crate) fn open(volume: &Path, sub_path: &Path, make: Option<bool>) -> Result<OwnedFd, Error> {
    let is_dir = make == Some(true);
    let volume = volume.canonicalize().at("stat", volume).map_err(Error::Volume)?;
    let root = pin(AT_FDCWD, &volume)?;
    let mode = Mode::from_bits_truncate(fstat(&root)?.st_mode);
    let escapes = || refused("it leads out of the volume");

    let mut held: Vec<OwnedFd> = Vec::new();
    let mut own_names = sub_path.iter().peekable();
    // The names that links have led to, in reverse. They come before the rest of `own_names`.
    let mut linked_names: Vec<OsString> = Vec::new();
    let mut links = 0;
    loop {
        let (name, may_create) = match linked_names.pop() {
            Some(name) => (name, false),
            None => match own_names.next() {
                Some(name) => (name.to_owned(), make.is_some()),
                None => return Ok(held.pop().unwrap_or(root)),
            },
        };
        match name.as_bytes() {
            b"." => continue,
            b"/" => return Err(escapes()),
            b".." => {
                held.pop().ok_or_else(escapes)?;
                continue;
            }
            _ if held.len() == MAX_DEPTH => return Err(Errno::ENAMETOOLONG.into()),
            _ => {}
        }
        let (dir, name) = (held.last().unwrap_or(&root).as_fd(), Path::new(&name));
        let entry = match pin(dir, name) {
            Err(Errno::ENOENT) if may_create && (is_dir || own_names.peek().is_some()) => {
                make_dir(dir, name, mode)
            }
            Err(Errno::ENOENT) if may_create => {
                let flags = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                openat(dir, name, flags, Mode::from_bits_truncate(MOUNT_POINT_BIT | 0o644))
            }
            result => result,
        };
        let entry = entry.map_err(|error| Error::Create(error.into()))?;
        if file_type(&fstat(&entry)?) != SFlag::S_IFLNK {
            held.push(entry);
            continue;
        }

        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::ELOOP.into());
        }
        let link = readlinkat(&entry, "")?;
        let mut link = Path::new(&link);
        if let Ok(inside) = link.strip_prefix(&volume) {
            held.clear();
            link = inside;
        }
        linked_names.extend(link.iter().rev().map(OsStr::to_owned));
    }
}

fn make_dir(parent: BorrowedFd<'_>, name: &Path, mode: Mode) -> Result<OwnedFd, Errno> {
    match mkdirat(parent, name, mode) {
        // Another pod that shares the volume was quicker.
        Err(Errno::EEXIST) => return pin(parent, name),
        result => result?,
    }
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let dir = openat(parent, name, flags, Mode::empty())?;
    fchmod(&dir, mode)?;
    Ok(dir)
}
