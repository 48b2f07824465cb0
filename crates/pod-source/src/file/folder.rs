//! Reads the manifest folder.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use podwright_core::file::read_bounded;

use super::{
    ManifestProblem,
    content::{Content, SETTLING, by_name},
    notify::Notifier,
    problem::FieldError,
};

const MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_ENTRIES: usize = 1024;
const MAX_TOTAL_SIZE: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Listing {
    pub(super) files: BTreeMap<PathBuf, Content>,
    /// Whether a file that is not listed does not exist.
    pub(super) is_complete: bool,
    pub(super) failure: Option<ManifestProblem>,
}

impl Listing {
    /// Distrusts what was read of the files that are being written.
    pub(super) fn hold(&mut self, notifier: &Notifier) {
        for content in self.files.values_mut() {
            if let Content::Read { real, bytes, .. } = content
                && (notifier.is_unsettled(real) || bytes.is_empty() && notifier.is_unclosed(real))
            {
                *content = Content::BeingWritten;
            }
        }
    }
}

/// Everything is watched before it is read, so that no change falls between the two.
pub(super) fn read(path: &Path, notifier: &mut Notifier) -> Listing {
    notifier.begin();
    let files = list(path, notifier);
    notifier.end();
    match files {
        Ok(files) => Listing { files, is_complete: true, failure: None },
        Err(error) => {
            let failure = FieldError::new("", format!("cannot be read: {error}")).rejects(path);
            Listing { failure: Some(failure), ..Listing::default() }
        }
    }
}

fn list(path: &Path, notifier: &mut Notifier) -> io::Result<BTreeMap<PathBuf, Content>> {
    let real = notifier.follow(path);
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => notifier.watch_entries(real),
        Ok(_) => return Ok([(path.into(), content(path, notifier))].into()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // Its target may be on a disk that is away. A final slash would hide a link.
            let mut on_the_way = path.components().as_path().ancestors();
            if let Some(link) = on_the_way.find(|it| it.is_symlink() && !it.exists()) {
                return Err(io::Error::other(format!("{} is a dangling link", link.display())));
            }
            return Ok([(path.into(), Content::Skipped("it does not exist yet"))].into());
        }
        Err(error) => return Err(error),
    }
    let (mut files, mut total_size) = (BTreeMap::new(), 0);
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        let content = by_name(&path).unwrap_or_else(|| content(&path, notifier));
        if let Content::Read { bytes, .. } = &content {
            total_size += bytes.len();
        }
        if files.len() == MAX_ENTRIES || total_size > MAX_TOTAL_SIZE {
            return Err(io::Error::other("it has more than 1024 entries, or more than 16 MiB"));
        }
        files.insert(path, content);
    }
    Ok(files)
}

fn content(path: &Path, notifier: &mut Notifier) -> Content {
    let real = notifier.follow(path);
    notifier.watch_writes(&real);
    let read = || {
        // Opening a pipe would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Ok(Content::Skipped("it is not a regular file"));
        }
        let bytes = read_bounded(path, MAX_FILE_SIZE)?;
        let is_fresh = fs::metadata(path)?.modified()?.elapsed().is_ok_and(|age| age < SETTLING);
        Ok(Content::Read { bytes, real, is_fresh })
    };
    read().unwrap_or_else(|error: io::Error| match error.kind() {
        // It has gone since it was listed, as the draft of `sed -i` does.
        ErrorKind::NotFound if !path.is_symlink() => Content::BeingWritten,
        ErrorKind::FileTooLarge => {
            Content::Unreadable("cannot be read: it is larger than 1 MiB".into())
        }
        _ => Content::Unreadable(format!("cannot be read: {error}")),
    })
}
