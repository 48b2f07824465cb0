//! Owners, modes, times and extended attributes, within what this process may set.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io,
    os::fd::{AsFd, BorrowedFd},
};

use podwright_host::mount::fd_path;
use rustix::{
    fs::{self, AtFlags, Gid, Mode, Stat, Timespec, Timestamps, Uid, XattrFlags},
    io::Errno,
};

use super::tar::{Entry, invalid};

const SET_IDS: u32 = 0o6000;
/// The kernel's limit for an attribute's value, and for the list of a file's attributes.
const MAX_XATTR: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Open(BorrowedFd<'a>),
    /// A device or a pipe in a folder. Opening it could have effects.
    Node(BorrowedFd<'a>, &'a OsStr),
    Link(BorrowedFd<'a>, &'a OsStr),
}

#[derive(Clone, Copy)]
pub(super) struct Attributes {
    pub(super) rootless: bool,
}

impl Attributes {
    /// `present` is the owner that the target is known to have.
    pub(super) fn set(
        self,
        target: Target<'_>,
        entry: &Entry,
        present: Option<(u32, u32)>,
    ) -> io::Result<()> {
        // In this order, because a new owner clears capabilities and set-ID bits.
        let has_owner = present == Some(entry.owner) || self.set_owner(target, entry.owner)?;
        self.set_xattrs(target, &entry.xattrs)?;
        // A program must not become root's set-ID program for want of its owner.
        let lost = if has_owner || entry.kind.is_dir() { 0 } else { SET_IDS };
        let (mode, times) = (Mode::from_raw_mode(entry.mode & !lost), times(entry.modified));
        Ok(match target {
            Target::Open(fd) => fs::fchmod(fd, mode).and_then(|()| fs::futimens(fd, &times)),
            Target::Node(dir, name) => fs::chmodat(dir, name, mode, AtFlags::empty())
                .and_then(|()| fs::utimensat(dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)),
            Target::Link(dir, name) => fs::utimensat(dir, name, &times, AtFlags::SYMLINK_NOFOLLOW),
        }?)
    }

    /// Makes one folder like another.
    pub(super) fn copy(self, from: impl AsFd, to: impl AsFd) -> io::Result<()> {
        let (stat, target) = (fs::fstat(&from)?, Target::Open(to.as_fd()));
        self.set_owner(target, (stat.st_uid, stat.st_gid))?;
        let (mut names, mut value) = (vec![0; MAX_XATTR], vec![0; MAX_XATTR]);
        let listed = fs::flistxattr(&from, &mut names[..]).unwrap_or(0);
        let mut xattrs = BTreeMap::new();
        for name in names[..listed].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            let length = fs::fgetxattr(&from, name, &mut value[..])?;
            xattrs.insert(name.into(), value[..length].into());
        }
        self.set_xattrs(target, &xattrs)?;
        fs::fchmod(&to, Mode::from_raw_mode(stat.st_mode))?;
        Ok(fs::futimens(to, &times(modified(&stat)))?)
    }

    /// Whether it got both IDs.
    fn set_owner(self, target: Target<'_>, (user, group): (u32, u32)) -> io::Result<bool> {
        if user == u32::MAX || group == u32::MAX {
            return Err(invalid("the owner's ID is out of range"));
        }
        let chown = |user, group| {
            let (user, group) = (Some(Uid::from_raw(user)), Some(Gid::from_raw(group)));
            match target {
                Target::Open(fd) => fs::fchown(fd, user, group),
                Target::Node(dir, name) | Target::Link(dir, name) => {
                    fs::chownat(dir, name, user, group, AtFlags::SYMLINK_NOFOLLOW)
                }
            }
        };
        match chown(user, group) {
            Err(Errno::INVAL | Errno::PERM) if self.rootless => {
                let _ = chown(user, 0).or_else(|_| chown(0, group)).or_else(|_| chown(0, 0));
                Ok(false)
            }
            result => Ok(result.map(|()| true)?),
        }
    }

    fn set_xattrs(self, target: Target<'_>, xattrs: &BTreeMap<Vec<u8>, Vec<u8>>) -> io::Result<()> {
        // With these, an image could redirect overlayfs to files that are not its own.
        let steers = |name: &[u8]| {
            name.starts_with(b"trusted.") || (self.rootless && name.starts_with(b"user.overlay."))
        };
        for (name, value) in xattrs.iter().filter(|(name, _)| !steers(name)) {
            let flags = XattrFlags::empty();
            let result = match target {
                Target::Open(fd) => fs::fsetxattr(fd, &name[..], value, flags),
                // Only files and folders can have them.
                _ if name.starts_with(b"user.") => Ok(()),
                Target::Node(dir, entry) | Target::Link(dir, entry) => {
                    fs::lsetxattr(fd_path(dir).join(entry), &name[..], value, flags)
                }
            };
            match result {
                Err(Errno::NOTSUP) => {}
                Err(Errno::PERM | Errno::ACCESS | Errno::INVAL) if self.rootless => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn opaque(self) -> &'static str {
        if self.rootless { "user.overlay.opaque" } else { "trusted.overlay.opaque" }
    }

    /// Has a folder hide what the lower layers hold in it.
    pub(super) fn make_opaque(self, dir: impl AsFd) -> io::Result<()> {
        Ok(fs::fsetxattr(dir, self.opaque(), b"y", XattrFlags::empty())?)
    }

    pub(super) fn is_opaque(self, dir: impl AsFd) -> bool {
        fs::fgetxattr(dir, self.opaque(), &mut [0u8; 1]).is_ok()
    }
}

pub(super) fn modified(stat: &Stat) -> Timespec {
    Timespec { tv_sec: stat.st_mtime as _, tv_nsec: stat.st_mtime_nsec as _ }
}

pub(super) fn times(modified: Timespec) -> Timestamps {
    Timestamps { last_access: modified, last_modification: modified }
}
