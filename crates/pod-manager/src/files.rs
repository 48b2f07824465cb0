//! A pod's logs and termination messages on disk. All functions but `blocking` block.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::{DirBuilderExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use podwright_core::file::at;

use crate::{
    Config,
    rotated::{self, Opened},
    runtime::FoundPod,
};

const MAX_MESSAGE_BYTES: u64 = 4096;
const MAX_LOG_TAIL_BYTES: usize = 2048;
const MAX_LOG_TAIL_LINES: usize = 80;
/// Enough for the most lines, at the length that a runtime splits them at, not to matter.
const LOG_WINDOW: u64 = 64 << 10;

/// Runs file work where a hung disk stalls only its caller.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Whether the error says that nothing is at a path, or that nothing can be.
pub(crate) fn is_missing(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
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
    let parts = entry_names(folder)?
        .into_iter()
        .filter(|entry| entry.as_bytes().starts_with(name.as_encoded_bytes()));
    parts.into_iter().try_for_each(|part| remove_file(&folder.join(part)))
}

pub(crate) fn entry_names(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if is_missing(&error) => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| {
                entries
                    .filter_map(|entry| {
                        entry.map(|it| it.file_name().into_string().ok()).transpose()
                    })
                    .collect()
            })
            .map_err(at(folder)),
    }
}

/// The pods that have a folder, with their names where a log folder tells them.
pub(crate) fn pods_on_disk(config: &Config) -> io::Result<Vec<FoundPod>> {
    let log_dirs = entry_names(&config.pod_logs_dir)?;
    let by_uid = log_dirs.iter().filter_map(|dir| dir.rsplit_once('_'));
    let by_uid: HashMap<_, _> = by_uid.map(|(names, uid)| (uid, names)).collect();
    let found = |uid: String| {
        let names = by_uid.get(&*uid).and_then(|names| names.split_once('_'));
        let (namespace, name) = names.unwrap_or_default();
        FoundPod { namespace: namespace.into(), name: name.into(), uid, ..FoundPod::default() }
    };
    // The first is there if the folder is a file system of its own.
    let is_pod = |name: &String| name != "lost+found" && config.pod_dir(name).is_dir();
    Ok(entry_names(&config.pods_dir())?.into_iter().filter(is_pod).map(found).collect())
}

/// What a container wrote to its termination log or, failing that, the end of `fallback_log`.
pub(crate) fn termination_message(
    file: Option<PathBuf>,
    fallback_log: Option<PathBuf>,
) -> io::Result<String> {
    let message = file.map_or(Ok(Vec::new()), |file| tail(&file, MAX_MESSAGE_BYTES))?;
    let message = match fallback_log {
        Some(log) if message.is_empty() => last_output(&log_tail(&log)?),
        _ => message,
    };
    Ok(String::from_utf8_lossy(&message).into_owned())
}

fn tail(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    match File::open(path) {
        Err(error) if is_missing(&error) => Ok(Vec::new()),
        file => file.and_then(|file| last_bytes(Opened::Plain(file), limit)).map_err(at(path)),
    }
}

/// The end of a log, which may have been rotated just before it.
fn log_tail(log: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = tail(log, LOG_WINDOW)?;
    for part in rotated::parts(log)?.iter().rev() {
        let room = LOG_WINDOW - bytes.len() as u64;
        if room > 0
            && let Some(file) = part.open()?
        {
            bytes = [last_bytes(file, room).map_err(at(&part.path))?, bytes].concat();
        }
    }
    Ok(bytes)
}

fn last_bytes(mut file: Opened, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Opened::Plain(file) = &mut file {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
        file.take(limit).read_to_end(&mut bytes)?;
        return Ok(bytes);
    }
    while file.by_ref().take(LOG_WINDOW).read_to_end(&mut bytes)? > 0 {
        bytes.drain(..bytes.len().saturating_sub(limit as usize));
    }
    Ok(bytes)
}

/// The text of the last lines of a CRI log, whose lines are `TIME STREAM F|P TEXT`.
fn last_output(log: &[u8]) -> Vec<u8> {
    let lines: Vec<_> = log.split_inclusive(|byte| *byte == b'\n').collect();
    let mut output = Vec::new();
    for line in &lines[lines.len().saturating_sub(MAX_LOG_TAIL_LINES)..] {
        let mut fields = line.splitn(4, |byte| *byte == b' ').skip(2);
        match (fields.next(), fields.next()) {
            (Some(b"F"), Some(text)) => output.extend_from_slice(text),
            (Some(b"P"), Some(text)) => {
                output.extend_from_slice(text.strip_suffix(b"\n").unwrap_or(text))
            }
            _ => {}
        }
    }
    output.split_off(output.len().saturating_sub(MAX_LOG_TAIL_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_stands_in_for_an_empty_message() {
        let folder = tempfile::tempdir().unwrap();
        let (file, log) = (folder.path().join("app/message"), folder.path().join("0.log"));
        create_termination_log(&file).unwrap();
        fs::write(&log, "t stdout F one\nt stderr P tw\nt stderr F o words\nbroken\n").unwrap();
        let message = || termination_message(Some(file.clone()), Some(log.clone())).unwrap();
        assert_eq!(message(), "one\ntwo words\n");

        fs::write(&file, format!("{}end", "x".repeat(5000))).unwrap();
        assert_eq!(message(), format!("{}end", "x".repeat(4093)));
    }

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
    fn the_log_that_stands_in_reaches_into_rotated_files() {
        let folder = tempfile::tempdir().unwrap();
        let at = |suffix: &str| folder.path().join(format!("0.log{suffix}"));
        let packed = File::create(at(".20260101-000001.gz")).unwrap();
        let mut packed = flate2::write::GzEncoder::new(packed, flate2::Compression::fast());
        let old = "t stdout F old\n".repeat(10_000);
        io::Write::write_all(&mut packed, old.as_bytes()).unwrap();
        packed.finish().unwrap();
        fs::write(at(".20260101-000002"), "t stdout P la\n").unwrap();
        fs::write(at(""), "t stdout F st\n").unwrap();
        assert_eq!(termination_message(None, Some(at(""))).unwrap(), "old\n".repeat(78) + "last\n");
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
