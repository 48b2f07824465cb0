//! What a layer takes from those below it. Of `layers`, the top one comes first.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FileType, Mode, ResolveFlags, openat2},
    io::Errno,
};

use super::{
    attributes::Attributes,
    paths::{FOLDER, is_whiteout, kind, open_dir, stat},
};

/// The model for a folder that has no entry. As under containerd, that is the first thing that the
/// path leads to within one layer, if it is a folder.
pub(super) fn folder(layers: &[PathBuf], path: &Path) -> io::Result<Option<OwnedFd>> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV;
    for layer in layers {
        let root = File::open(layer)?;
        // The kernel gives up on `..` if anything on the machine is renamed meanwhile.
        let mut tries = (0..1000).map(|_| openat2(&root, path, FOLDER, Mode::empty(), resolve));
        match tries.find(|it| !matches!(it, Err(Errno::AGAIN))).ok_or(Errno::AGAIN)? {
            Ok(folder) => return Ok(Some(folder)),
            Err(Errno::NOENT) => {}
            Err(Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}

/// The folder and the name of what an overlay of the layers shows at a path.
pub(super) fn entry<'a>(
    layers: &[PathBuf],
    path: &'a Path,
    attributes: Attributes,
) -> io::Result<Option<(OwnedFd, &'a OsStr)>> {
    for layer in layers {
        let (mut dir, mut hides_rest) = (OwnedFd::from(File::open(layer)?), false);
        let mut names = path.iter().peekable();
        while let Some(name) = names.next() {
            let Some(found) = stat(&dir, name)? else { break };
            if names.peek().is_none() {
                return Ok((!is_whiteout(&found)).then_some((dir, name)));
            }
            if kind(&found) != FileType::Directory {
                return Ok(None);
            }
            dir = open_dir(&dir, name.as_ref())?;
            hides_rest |= attributes.is_opaque(&dir);
        }
        if hides_rest {
            break;
        }
    }
    Ok(None)
}
