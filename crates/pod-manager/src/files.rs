//! A pod's logs and other files on disk. All functions but `blocking` block.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::fs::{DirBuilderExt, PermissionsExt, symlink},
    path::Path,
};

use podwright_core::file::{at, is_missing, set_aside};
use serde_json::Value;

/// Runs file work where a hung disk stalls only its caller.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

pub(crate) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if is_missing(&error) { Ok(()) } else { Err(error) })
}

pub(crate) fn create_dir(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path).map_err(at(path))
}

/// Removes a tree, or a file that stands in its place.
pub(crate) fn remove_dir(path: &Path) -> io::Result<()> {
    let removed = match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(path),
        removed => removed,
    };
    unless_missing(removed).map_err(at(path))
}

/// Removes a file, or a tree that stands in its place.
pub(crate) fn remove_file(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => remove_dir(path),
        removed => unless_missing(removed).map_err(at(path)),
    }
}

/// An empty file that a container can write as any user.
pub(crate) fn create_termination_log(path: &Path) -> io::Result<()> {
    create_dir(path.parent().unwrap_or(path), 0o750)?;
    File::create(path)
        .and_then(|file| file.set_permissions(Permissions::from_mode(0o666)))
        .map_err(at(path))
}

pub(crate) fn link_log(log: &Path, link: &Path) -> io::Result<()> {
    create_dir(link.parent().unwrap_or(link), 0o755)?;
    remove_file(link)?;
    symlink(log, link).map_err(at(link))
}

/// Removes a log and its rotated parts, whose names extend its own.
pub(crate) fn remove_log(log: &Path) -> io::Result<()> {
    let Some((folder, name)) = log.parent().zip(log.file_name()) else { return Ok(()) };
    let is_part = |entry: &String| entry.as_bytes().starts_with(name.as_encoded_bytes());
    let mut parts = entry_names(folder)?.into_iter().filter(is_part);
    parts.try_for_each(|part| remove_file(&folder.join(part)))
}

pub(crate) fn entry_names(folder: &Path) -> io::Result<Vec<String>> {
    let entries: io::Result<Vec<_>> = match fs::read_dir(folder) {
        Err(error) if is_missing(&error) => return Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect),
    };
    let entries = entries.map_err(at(folder))?;
    Ok(entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

/// What `decode` makes of one of the agent's own JSON files. One that cannot be used is set aside.
pub(crate) fn read_versioned<T>(
    path: &Path,
    version: u64,
    max_size: u64,
    decode: fn(&mut Value) -> Option<T>,
) -> io::Result<T> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_size).read_to_end(&mut bytes)?;
    // serde's own message may quote a container's output.
    let mut saved: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let why = match saved["version"].as_u64() {
        Some(found) if found != version => {
            format!("it has format version {found}, and this release reads version {version}")
        }
        Some(_) if let Some(decoded) = decode(&mut saved) => return Ok(decoded),
        _ => "it is damaged".into(),
    };
    Err(io::Error::other(format!("{why}; {}", set_aside(path))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_goes_with_its_rotated_parts_only() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["1.log", "1.log.20260101-000000.gz", "10.log"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        remove_log(&folder.path().join("1.log")).unwrap();
        assert_eq!(entry_names(folder.path()).unwrap(), ["10.log"]);
    }

    #[test]
    fn no_removal_fails_for_ever_over_a_name_or_a_kind() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::write(at("file"), "").unwrap();
        fs::create_dir_all(at("0.log.folder/inner")).unwrap();
        for absent in [at(&"n".repeat(256)), at("file/below")] {
            remove_dir(&absent).unwrap();
            remove_file(&absent).unwrap();
            remove_log(&absent.join("0.log")).unwrap();
        }
        remove_dir(&at("file")).unwrap();
        remove_log(&at("0.log")).unwrap();
        assert_eq!(entry_names(folder.path()).unwrap(), [""; 0]);
    }
}
