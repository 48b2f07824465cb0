//! Volumes whose files all change at one instant.
//!
//! ```text
//! ..2030_01_31_12_00_00.123/key    the files
//! ..data -> ..2030_01_31_12_00_00.123
//! key -> ..data/key
//! ```
//!
//! Containers see these volumes read-only, so the links in them are ours and may be followed.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, lchown, symlink},
    path::{Component, Path, PathBuf},
};

use k8s_openapi::jiff::Timestamp;

use crate::{
    disk::{At, children, found, set_mode},
    error::Error,
    sub_path::MOUNT_POINT_BIT,
    tree::{self, OnMount, SET_GID},
    visible::{self, DATA, is_hidden, make_visible_dirs, write_private},
};

const NEXT_DATA: &str = "..data_tmp";

pub(crate) struct File<'a> {
    pub(crate) content: &'a [u8],
    pub(crate) mode: u32,
    pub(crate) owner: Option<u32>,
}

/// A volume's files, by paths that stay inside it.
#[derive(Default)]
pub(crate) struct Payload<'a>(BTreeMap<PathBuf, File<'a>>);

impl<'a> Payload<'a> {
    /// Adds a file, in place of any at the same path.
    pub(crate) fn insert(&mut self, path: &str, file: File<'a>) -> Result<(), Error> {
        self.0.insert(checked_path(path)?, file);
        Ok(())
    }
}

pub(crate) fn checked_path(path: &str) -> Result<PathBuf, Error> {
    let clean: PathBuf =
        Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
    let problem = if clean.as_os_str().is_empty() {
        format!("must not be empty: {path:?}")
    } else if clean.is_absolute() {
        format!("must be relative path: {path}")
    } else if path.len() > 4096 {
        "must be less than or equal to 4096 characters".to_owned()
    } else if clean.iter().any(|name| name == "..") {
        format!("must not contain '..': {path}")
    } else if clean.iter().any(|name| name.len() > 255) {
        "filenames must be less than or equal to 255 characters".to_owned()
    } else if is_hidden(&clean) {
        format!("must not start with '..': {path}")
    } else {
        return Ok(clean);
    };
    Err(Error::Invalid(format!("invalid path: {problem}")))
}

/// Makes `dir` show `payload`. If it does already, nothing is written; on a failure it still shows
/// what it did.
///
/// Nothing is synced to disk: what a power cut loses fails the comparison and is written again.
pub(crate) fn write(dir: &Path, payload: &Payload<'_>, group: Option<u32>) -> Result<(), Error> {
    let current = fs::read_link(dir.join(DATA)).ok();
    let current = match current.filter(|name| holds(&dir.join(name), payload)) {
        Some(name) => name,
        None => swap_in(dir, payload, group)?,
    };

    // Done on every call, which also finishes an update that a crash cut short.
    visible::publish(dir)?;
    for path in children(dir)? {
        let name = path.file_name().unwrap_or_default();
        if is_hidden(name.as_ref()) && name != DATA && name != current {
            tree::remove(&path, OnMount::Fail)?;
        }
    }
    Ok(())
}

/// Whether a folder has just these files, with this content.
fn holds(version: &Path, payload: &Payload<'_>) -> bool {
    let mut files = 0;
    let mut pending = vec![version.to_owned()];
    while let Some(path) = pending.pop() {
        match fs::symlink_metadata(&path) {
            Ok(entry) if entry.is_dir() => pending.extend(children(&path).unwrap_or_default()),
            Ok(entry) => files += usize::from(entry.mode() & MOUNT_POINT_BIT == 0),
            Err(_) => return false,
        }
    }
    files == payload.0.len()
        && payload.0.iter().all(|(path, file)| {
            fs::read(version.join(path)).is_ok_and(|content| content == file.content)
        })
}

fn swap_in(dir: &Path, payload: &Payload<'_>, group: Option<u32>) -> Result<PathBuf, Error> {
    let now = Timestamp::now();
    let time = format!("{now:.0}").trim_end_matches('Z').replace(['-', 'T', ':'], "_");
    let name = PathBuf::from(format!("..{time}.{}", now.subsec_nanosecond()));
    let (version, next) = (dir.join(&name), dir.join(NEXT_DATA));
    fs::create_dir(&version).at("mkdir", &version)?;
    let swapped = fill(&version, payload, group).and_then(|()| {
        found(fs::remove_file(&next)).at("remove", &next)?;
        symlink(&name, &next).at("symlink", &next)?;
        fs::rename(&next, dir.join(DATA)).at("rename", &next)
    });
    if swapped.is_err() {
        // Gives the space back now; the next update would sweep it up too.
        let _ = tree::remove(&version, OnMount::Fail);
    }
    swapped.map(|()| name)
}

/// With an `fsGroup` the volume's root is set-group-ID, so that all below inherits the group.
fn fill(version: &Path, payload: &Payload<'_>, group: Option<u32>) -> Result<(), Error> {
    let (dir_bits, file_bits) = if group.is_some() { (SET_GID, 0o440) } else { (0, 0) };
    set_mode(version, 0o755 | dir_bits)?;
    for (path, file) in &payload.0 {
        make_visible_dirs(version, path.parent().unwrap_or(Path::new("")), 0o755 | dir_bits)?;
        let path = version.join(path);
        write_private(&path, file.content).at("write", &path)?;
        if file.owner.is_some() {
            lchown(&path, file.owner, None).at("chown", &path)?;
        }
        set_mode(&path, file.mode | file_bits)?;
    }
    Ok(())
}
