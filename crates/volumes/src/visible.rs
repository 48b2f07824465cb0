//! The names by which a container sees the files under `..data`.
//!
//! Most are links. A mount point cannot be one, since the mount would land in a version that the
//! next edit deletes. So it is a real file or folder, as are the folders above it, and the keys
//! that these would hide from the pod's other containers are shown in them.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use crate::{
    disk::{At, children, found, set_mode},
    error::Error,
    tree::{self, OnMount, SET_GID},
};

pub(crate) const DATA: &str = "..data";

/// Makes the volume at `dir` show all that its present version holds, and no more.
pub(crate) fn publish(dir: &Path) -> Result<(), Error> {
    let names = |folder: PathBuf| {
        let paths = children(&folder)?.into_iter();
        Ok::<_, Error>(BTreeSet::from_iter(paths.filter_map(|it| Some(it.file_name()?.to_owned()))))
    };
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let mut missing = names(dir.join(DATA).join(&folder))?;
        for name in names(dir.join(&folder))? {
            let (is_key, relative) = (missing.remove(&name), folder.join(name));
            if is_hidden(&relative) {
                continue;
            }
            let path = dir.join(&relative);
            let kind = fs::symlink_metadata(&path).at("stat", &path)?.file_type();
            if kind.is_dir() {
                folders.push(relative);
            } else if kind.is_file() {
                copy_in_place(&dir.join(DATA).join(relative), &path)?;
            } else if !is_key {
                fs::remove_file(&path).at("remove", &path)?;
            }
        }
        let root = PathBuf::from_iter(folder.iter().map(|_| ".."));
        for relative in missing.into_iter().map(|name| folder.join(name)) {
            let link = dir.join(&relative);
            symlink(root.join(DATA).join(relative), &link).at("symlink", &link)?;
        }
    }
    Ok(())
}

/// A rename over a mount point would detach the mount in every container.
pub(crate) fn copy_in_place(key: &Path, point: &Path) -> Result<(), Error> {
    let mut content = Vec::new();
    if let Some(access) = fs::metadata(key).ok().filter(fs::Metadata::is_file) {
        content = fs::read(key).at("read", key)?;
        lchown(point, Some(access.uid()), Some(access.gid())).at("chown", point)?;
        set_mode(point, access.mode())?;
    }
    if fs::read(point).at("read", point)? != content {
        fs::write(point, content).at("write", point)?;
    }
    Ok(())
}

/// Makes a mount point, to be followed by [`publish`]. One of the other kind, as a kubelet leaves
/// for a file, is replaced unless it `is_shared` with another container's mount.
pub(crate) fn make_mount_point(
    dir: &Path,
    relative: &Path,
    is_dir: bool,
    is_shared: impl Fn() -> bool,
) -> Result<(), Error> {
    let dir_mode = 0o755 | fs::metadata(dir).at("stat", dir)?.mode() & SET_GID;
    let (mut parent, mut names) = (dir.to_owned(), relative.iter().peekable());
    while let Some(name) = names.next() {
        let (path, is_dir) = (parent.join(name), is_dir || names.peek().is_some());
        let present = found(fs::symlink_metadata(&path)).at("stat", &path)?;
        let real = present.filter(|entry| !entry.is_symlink());
        if real.as_ref().is_none_or(|entry| entry.is_dir() != is_dir) {
            if real.is_some() && is_shared() {
                return Err(Error::Invalid(format!(
                    "{relative:?} in a volume cannot be the mount point of a file and, in another \
                     container, that of a folder"
                )));
            }
            tree::remove(&path, OnMount::Fail)?;
            if is_dir {
                make_visible_dirs(&parent, name.as_ref(), dir_mode)?;
            } else {
                write_private(&path, b"").at("open", &path)?;
            }
        }
        parent = path;
    }
    Ok(())
}

pub(crate) fn is_hidden(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"..")
}

/// A new version can be read before the swap, so its files start out closed.
pub(crate) fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(content)
}

/// Creates what is missing of `relative` in `base`, with `mode` whatever the umask.
pub(crate) fn make_visible_dirs(base: &Path, relative: &Path, mode: u32) -> Result<(), Error> {
    let mut path = base.to_owned();
    for name in relative {
        path.push(name);
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result.at("mkdir", &path).and_then(|()| set_mode(&path, mode))?,
        }
    }
    Ok(())
}
