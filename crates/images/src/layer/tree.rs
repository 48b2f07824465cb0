//! Writes a layer's entries into a folder, in the form that overlayfs wants.
//!
//! The kernel never follows a link for us: each call takes a folder that `openat2` found beneath
//! the root, and one name in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::File,
    io::{self, BufRead},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
};

use podwright_core::{file::about, usage::FsUsage};
use podwright_host::{
    mount::fd_path,
    tree::{self, OnMount, SET_GID},
};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
    process::{getegid, geteuid},
};
use tar::EntryType;

use super::{
    attributes::{Attributes, Target, modified, times},
    budget::Budget,
    lower,
    paths::{MAX_PATH, clean, is_whiteout, kind, open_dir, stat},
    tar::{Entry, Reader, invalid},
};
use crate::error::excerpt;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
const MAX_LINKS: usize = 40;
const MAX_ENTRIES: u64 = 4 << 20;
/// For the paths that wait for the lower layers.
const MAX_DEFERRED: usize = 16 << 20;
const DISK_BLOCK: u64 = 4096;

pub(crate) struct Tree {
    root: OwnedFd,
    attributes: Attributes,
    /// The owner of what this process creates.
    creator: (u32, u32),
    /// Folders that have had no entry of their own.
    implied: BTreeSet<PathBuf>,
    /// Hard links to files that this layer lacks.
    lower_links: BTreeMap<PathBuf, PathBuf>,
    deferred: usize,
    used: FsUsage,
}

/// A folder that is being filled. It gets its time back afterwards.
struct Parent {
    fd: OwnedFd,
    /// With no link in it.
    path: PathBuf,
    stat: Stat,
}

impl Drop for Parent {
    fn drop(&mut self) {
        let _ = fs::futimens(&self.fd, &times(modified(&self.stat)));
    }
}

impl Tree {
    pub(super) fn create(path: &Path, rootless: bool) -> io::Result<Self> {
        std::fs::create_dir(path)?;
        let root = OwnedFd::from(File::open(path)?);
        fs::fchmod(&root, Mode::from_raw_mode(0o755))?;
        Ok(Self {
            root,
            attributes: Attributes { rootless },
            creator: (geteuid().as_raw(), getegid().as_raw()),
            implied: BTreeSet::new(),
            lower_links: BTreeMap::new(),
            deferred: 0,
            used: FsUsage { bytes: DISK_BLOCK, inodes: 1 },
        })
    }

    pub(super) fn fill(
        &mut self,
        tar: &mut Reader<impl BufRead>,
        budget: &Budget,
    ) -> io::Result<()> {
        // Entries come folder by folder, so most need no lookup.
        let mut last: Option<Parent> = None;
        while let Some(entry) = tar.next()? {
            let mut add = || {
                let path = clean(&entry.path)?;
                // The root's own attributes are the container's to choose.
                let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
                    return Ok(());
                };
                let known = last.take().filter(|it| it.path.as_os_str() == dir.as_os_str());
                let parent = known.map_or_else(|| self.enter(dir), Ok)?;
                if entry.extents.is_some() {
                    budget.spend(entry.size)?;
                }
                self.add(last.insert(parent), name, &entry, tar)
            };
            add().map_err(|error| about(excerpt(&String::from_utf8_lossy(&entry.path)))(error))?;
        }
        Ok(())
    }

    fn enter(&mut self, path: &Path) -> io::Result<Parent> {
        let (fd, path) = match open_dir(&self.root, path) {
            Ok(fd) => (fd, path.into()),
            Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => {
                self.walk(path, true)?.ok_or(Errno::NOTDIR)?
            }
            Err(Errno::NOSYS) => return Err(invalid("unpacking needs Linux 5.6, for openat2")),
            Err(error) => return Err(error.into()),
        };
        Ok(Parent { stat: fs::fstat(&fd)?, fd, path })
    }

    /// Follows this layer's links as if its root were `/`, and may create the folders on the way.
    fn walk(&mut self, path: &Path, create: bool) -> io::Result<Option<(OwnedFd, PathBuf)>> {
        let parts = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
        let (mut pending, mut links) = (parts(path), 0);
        let (mut dir, mut real) = (self.root.try_clone()?, PathBuf::new());
        while let Some(name) = pending.pop() {
            match name.as_bytes() {
                b"." => continue,
                b"/" | b".." => {
                    if name == "/" || !real.pop() {
                        real.clear();
                    }
                    dir = open_dir(&self.root, &real)?;
                    continue;
                }
                _ if real.as_os_str().len() + name.len() >= MAX_PATH => Err(Errno::NAMETOOLONG)?,
                _ => {}
            }
            match stat(&dir, &name)? {
                Some(found) if kind(&found) == FileType::Directory => {}
                Some(found) if kind(&found) == FileType::Symlink => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(Errno::LOOP.into());
                    }
                    let target = fs::readlinkat(&dir, &name, Vec::new())?;
                    pending.extend(parts(OsStr::from_bytes(target.as_bytes()).as_ref()));
                    continue;
                }
                found if create && found.as_ref().is_none_or(is_whiteout) => {
                    let parent =
                        Parent { stat: fs::fstat(&dir)?, fd: dir.try_clone()?, path: real.clone() };
                    fs::fchmod(self.make_dir(&parent, &name)?, Mode::from_raw_mode(0o755))?;
                    let path = self.defer(real.join(&name))?;
                    self.implied.insert(path);
                }
                _ => return Ok(None),
            }
            dir = open_dir(&dir, name.as_ref())?;
            real.push(name);
        }
        Ok(Some((dir, real)))
    }

    fn defer(&mut self, path: PathBuf) -> io::Result<PathBuf> {
        self.deferred += path.as_os_str().len() + 64;
        if self.deferred > MAX_DEFERRED {
            return Err(invalid("too many entries lack their folder or the target of their link"));
        }
        Ok(path)
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.used = self.used + FsUsage { bytes: bytes.next_multiple_of(DISK_BLOCK), inodes: 1 };
        if self.used.inodes > MAX_ENTRIES {
            return Err(invalid("the layer has more than 4,194,304 entries"));
        }
        Ok(())
    }

    fn add(
        &mut self,
        parent: &Parent,
        name: &OsStr,
        entry: &Entry,
        tar: &mut Reader<impl BufRead>,
    ) -> io::Result<()> {
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            return self.white_out(parent, hidden);
        }
        if !(self.implied.is_empty() && self.lower_links.is_empty()) {
            let path = parent.path.join(name);
            self.implied.remove(&path);
            self.lower_links.remove(&path);
        }
        let (dir, private) = (parent.fd.as_fd(), Mode::from_raw_mode(0o600));
        let owner = (parent.stat.st_mode & SET_GID == 0).then_some(self.creator);
        match entry.kind {
            EntryType::Directory => {
                let fd = self.make_dir(parent, name)?;
                self.attributes.set(Target::Open(fd.as_fd()), entry, None)
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(put(parent, name, || fs::openat(dir, name, flags, private))?);
                self.count(write_content(&file, entry, tar)?)?;
                self.attributes.set(Target::Open(file.as_fd()), entry, owner)
            }
            EntryType::Symlink => {
                put(parent, name, || fs::symlinkat(&entry.link[..], dir, name))?;
                self.count(0)?;
                self.attributes.set(Target::Link(dir, name), entry, owner)
            }
            EntryType::Link => self.link(parent, name, clean(&entry.link)?),
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                let (kind, device) = node(entry)?;
                match put(parent, name, || fs::mknodat(dir, name, kind, private, device)) {
                    Err(error) if self.attributes.rootless && is(&error, Errno::PERM) => Ok(()),
                    made => made
                        .and_then(|()| self.count(0))
                        .and_then(|()| self.attributes.set(Target::Node(dir, name), entry, owner)),
                }
            }
            _ => Err(invalid("the entry is of an unknown type")),
        }
    }

    /// A folder that is there keeps its entries.
    fn make_dir(&mut self, parent: &Parent, name: &OsStr) -> io::Result<OwnedFd> {
        let make = || fs::mkdirat(&parent.fd, name, Mode::from_raw_mode(0o700));
        let open = || open_dir(&parent.fd, name.as_ref());
        self.count(DISK_BLOCK)?;
        match make() {
            Err(Errno::EXIST) => open().or_else(|_| {
                // What it replaces had hidden the lower layers' folder.
                let fd = put(parent, name, make).and_then(|()| Ok(open()?))?;
                self.attributes.make_opaque(&fd).map(|()| fd)
            }),
            made => Ok(made.and_then(|()| open())?),
        }
    }

    /// A whiteout hides only what the lower layers hold.
    fn white_out(&mut self, parent: &Parent, hidden: &[u8]) -> io::Result<()> {
        match hidden {
            OPAQUE => return self.attributes.make_opaque(&parent.fd),
            b"" | b"." | b".." => return Err(invalid("the whiteout names no entry")),
            _ => self.count(0)?,
        }
        let name = OsStr::from_bytes(hidden);
        match fs::mknodat(&parent.fd, name, FileType::CharacterDevice, Mode::empty(), 0) {
            Err(Errno::EXIST) => open_dir(&parent.fd, name.as_ref())
                .map_or(Ok(()), |dir| self.attributes.make_opaque(dir)),
            made => Ok(made?),
        }
    }

    fn link(&mut self, parent: &Parent, name: &OsStr, target: PathBuf) -> io::Result<()> {
        let (dir, file) = target.parent().zip(target.file_name()).ok_or(Errno::ISDIR)?;
        self.count(0)?;
        let from = match open_dir(&self.root, dir) {
            Ok(fd) => Some(fd),
            Err(_) => self.walk(dir, false)?.map(|(fd, _)| fd),
        };
        let lower = self.lower_links.get(&target).cloned();
        match from {
            Some(from) if lower.is_none() && stat(&from, file)?.is_some() => {
                // Replacing it by itself would lose it.
                let inode = |dir, name| stat(dir, name).map(|found| found.map(|it| it.st_ino));
                if inode(&from, file)? == inode(&parent.fd, name)? {
                    return Ok(());
                }
                put(parent, name, || fs::linkat(&from, file, &parent.fd, name, AtFlags::empty()))
            }
            _ => {
                let path = self.defer(parent.path.join(name))?;
                let target = self.defer(lower.unwrap_or(target))?;
                self.lower_links.insert(path, target);
                Ok(())
            }
        }
    }

    /// Takes what the layer left unsaid from those below it, of which the top one comes first.
    pub(crate) fn finish(mut self, lower: &[PathBuf]) -> io::Result<FsUsage> {
        for (path, target) in std::mem::take(&mut self.lower_links) {
            let missing = || invalid("the target of the hard link is in no layer");
            let mut link = || {
                let (from, file) =
                    lower::entry(lower, &target, self.attributes)?.ok_or_else(missing)?;
                let (dir, name) = path.parent().zip(path.file_name()).ok_or_else(missing)?;
                let parent = self.enter(dir)?;
                put(&parent, name, || fs::linkat(&from, file, &parent.fd, name, AtFlags::empty()))
            };
            link().map_err(about(excerpt(&path.to_string_lossy())))?;
        }
        for path in &self.implied {
            // A later entry may have replaced it.
            if let Ok(ours) = open_dir(&self.root, path)
                && let Some(theirs) = lower::folder(lower, path)?
            {
                self.attributes.copy(theirs, ours)?;
            }
        }
        Ok(self.used)
    }
}

/// Returns how much it wrote, which leaves out the holes.
fn write_content(file: &File, entry: &Entry, tar: &mut Reader<impl BufRead>) -> io::Result<u64> {
    let mut written = 0;
    for &(mut offset, length) in entry.extents.as_deref().unwrap_or(&[(0, entry.size)]) {
        tar.copy(length, |bytes| {
            file.write_all_at(bytes, offset).map(|()| offset += bytes.len() as u64)
        })?;
        written += length;
    }
    if written != entry.size {
        file.set_len(entry.size)?;
    }
    Ok(written)
}

fn node(entry: &Entry) -> io::Result<(FileType, fs::Dev)> {
    let kind = match entry.kind {
        EntryType::Char => FileType::CharacterDevice,
        EntryType::Block => FileType::BlockDevice,
        _ => return Ok((FileType::Fifo, 0)),
    };
    match (entry.header.device_major(), entry.header.device_minor()) {
        (Ok(Some(major)), Ok(Some(minor))) => Ok((kind, fs::makedev(major, minor))),
        _ => Err(invalid("the device has no number")),
    }
}

/// Creates an entry, in place of any earlier one.
fn put<T>(parent: &Parent, name: &OsStr, make: impl Fn() -> Result<T, Errno>) -> io::Result<T> {
    match make() {
        Err(Errno::EXIST) => {
            tree::remove(&fd_path(parent.fd.as_fd()).join(name), OnMount::Fail)?;
            Ok(make()?)
        }
        made => Ok(made?),
    }
}

fn is(error: &io::Error, errno: Errno) -> bool {
    Errno::from_io_error(error) == Some(errno)
}
