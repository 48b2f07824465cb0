//! What one entry of the manifest folder turns out to be.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

/// A file may be unfinished for this long after a write, though no writer is known to have it open:
/// a script appends piece by piece, or the writer began before the watch, or is on another machine.
pub(super) const SETTLING: Duration = Duration::from_secs(2);

/// How editors, patch and package managers end the names of their copies.
const LEFTOVERS: &str = "~ # .swp .swo .swx .bak .backup .old .orig .rej .save .tmp \
    .dpkg-dist .dpkg-new .dpkg-old .dpkg-tmp .rpmnew .rpmsave";

pub(super) enum Content {
    /// `real` is the file's path without links.
    Read {
        bytes: Vec<u8>,
        real: PathBuf,
        /// It was written to within the last [`SETTLING`].
        is_fresh: bool,
    },
    Unreadable(String),
    BeingWritten,
    /// It is no manifest, for this reason.
    Skipped(&'static str),
    /// It is a copy of this other file.
    Leftover(PathBuf),
}

/// What a file is, if its name says that it is no manifest.
pub(super) fn by_name(path: &Path) -> Option<Content> {
    let name = path.file_name()?.to_string_lossy();
    if name.starts_with('.') {
        return Some(Content::Skipped("its name starts with a dot"));
    }
    let lower_case = name.to_ascii_lowercase();
    let ending = LEFTOVERS.split_whitespace().find(|ending| lower_case.ends_with(ending))?;
    let original = name[..name.len() - ending.len()].trim_start_matches('#');
    Some(Content::Leftover(path.with_file_name(original)))
}
