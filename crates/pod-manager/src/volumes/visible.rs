//! The names by which a container sees the files under `..data`.
//!
//! Most are links. A mount point cannot be one, since the mount would land in a version that the
//! next edit deletes. So it is a real file or folder, as are the folders above it, and the keys
//! that these would hide from the pod's other containers are shown in them.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::{MetadataExt, lchown, symlink},
    path::{Path, PathBuf},
};

use super::{
    atomic::{DATA, is_hidden, make_visible_dirs, write_private},
    disk::{At, children, found, set_mode},
    tree::{self, OnMount, SET_GID},
};

/// Makes the volume at `dir` show all that its present version holds, and no more.
pub(super) fn publish(dir: &Path) -> Result<(), String> {
    let names = |folder: PathBuf| {
        let paths = children(&folder)?.into_iter();
        Ok::<_, String>(BTreeSet::from_iter(
            paths.filter_map(|it| Some(it.file_name()?.to_owned())),
        ))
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
pub(super) fn copy_in_place(key: &Path, point: &Path) -> Result<(), String> {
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
pub(super) fn make_mount_point(
    dir: &Path,
    relative: &Path,
    is_dir: bool,
    is_shared: impl Fn() -> bool,
) -> Result<(), String> {
    let dir_mode = 0o755 | fs::metadata(dir).at("stat", dir)?.mode() & SET_GID;
    let (mut parent, mut names) = (dir.to_owned(), relative.iter().peekable());
    while let Some(name) = names.next() {
        let (path, is_dir) = (parent.join(name), is_dir || names.peek().is_some());
        let present = found(fs::symlink_metadata(&path)).at("stat", &path)?;
        let real = present.filter(|entry| !entry.is_symlink());
        if real.as_ref().is_none_or(|entry| entry.is_dir() != is_dir) {
            if real.is_some() && is_shared() {
                return Err(format!(
                    "{relative:?} in a volume cannot be the mount point of a file and, in another \
                     container, that of a folder"
                ));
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
