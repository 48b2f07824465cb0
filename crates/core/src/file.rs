//! The files that the agent stores. It all blocks, and each error names its path.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

/// The content of a file of at most `max_bytes`. A larger one is an error, and is not read further.
pub fn read_bounded(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        let why = match max_bytes % (1 << 20) {
            0 => format!("the file is larger than {} MiB", max_bytes >> 20),
            _ => format!("the file is larger than {max_bytes} bytes"),
        };
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(bytes)
}

/// A reader finds the old content or the new, even after a power cut, and never a wider mode.
/// The folder must exist, and the file must have one writer at a time.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    // A crash may have left it.
    let _absent = fs::remove_file(&draft);
    replace_by_way_of(&draft, path, bytes, mode)?;
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    let folder = folder.unwrap_or(".".as_ref());
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(at(folder))
}

/// As [`replace`], for writers that each name a draft of their own. A power cut may undo it.
pub fn replace_by_way_of(draft: &Path, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let created = File::options().write(true).create_new(true).mode(mode).open(draft);
    let replaced = created.and_then(|mut file| {
        let written = file.write_all(bytes).and_then(|()| file.sync_data());
        written.and_then(|()| fs::rename(draft, path)).inspect_err(|_| drop(fs::remove_file(draft)))
    });
    replaced.map_err(at(path))
}

/// For `map_err`: puts the path before an error's message, and keeps its kind.
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    about(path.display())
}

/// As [`at`], for any subject.
pub fn about(subject: impl Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{subject}: {error}"))
}

/// Turns "not found" into `None`. So is a name that is too long for anything to have.
pub fn found<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Where [`set_aside`] puts a file.
pub fn aside(path: &Path) -> PathBuf {
    path.with_added_extension("bad")
}

/// Moves a file that cannot be used out of the way, and says what became of it.
pub fn set_aside(path: &Path) -> String {
    let aside = aside(path);
    match fs::rename(path, &aside) {
        Ok(()) => format!("it is set aside as {aside:?}"),
        Err(error) => format!("it cannot be set aside: {error}"),
    }
}

/// Whether the error says that nothing is at a path, or that nothing can be.
pub fn is_missing(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_draft_that_a_crash_left_lends_neither_its_mode_nor_its_target() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["a.json", "other"].map(|name| folder.path().join(name));
        fs::write(&other, "kept").unwrap();
        std::os::unix::fs::symlink(&other, folder.path().join("a.json.tmp")).unwrap();
        replace(&path, b"new", 0o600).unwrap();
        assert_eq!([&path, &other].map(|it| fs::read_to_string(it).unwrap()), ["new", "kept"]);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_failure_names_the_file_once_keeps_its_kind_and_leaves_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("taken")).unwrap();
        for (name, kind) in
            [("no/a", io::ErrorKind::NotFound), ("taken", io::ErrorKind::IsADirectory)]
        {
            let path = folder.path().join(name);
            let error = replace(&path, b"new", 0o600).unwrap_err();
            assert_eq!(error.kind(), kind);
            assert_eq!(error.to_string().matches(path.to_str().unwrap()).count(), 1, "{error}");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "a draft is left");
        }
    }
}
