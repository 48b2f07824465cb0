//! A pod's logs and termination messages on disk. All functions but `blocking` block.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::{DirBuilderExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use crate::{Config, runtime::FoundPod};

const MAX_MESSAGE_BYTES: u64 = 4096;
const MAX_LOG_TAIL_BYTES: usize = 2048;
const MAX_LOG_TAIL_LINES: usize = 80;

/// Runs file work where a hung disk stalls only its caller.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Adds the path to an error, which the standard library leaves out.
pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub(crate) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(crate) fn create_dir(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path).map_err(at(path))
}

pub(crate) fn remove_dir(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_dir_all(path)).map_err(at(path))
}

pub(crate) fn remove_file(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map_err(at(path))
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
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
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
    let found = |uid: String| {
        let names = log_dirs
            .iter()
            .find_map(|dir| dir.strip_suffix(&uid)?.strip_suffix('_')?.split_once('_'));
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
        // Enough for the most lines, at the length that a runtime splits them at, not to matter.
        Some(log) if message.is_empty() => last_output(&tail(&log, 64 * 1024)?),
        _ => message,
    };
    Ok(String::from_utf8_lossy(&message).into_owned())
}

fn tail(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
        file.take(limit).read_to_end(&mut bytes).map(drop)
    });
    unless_missing(read).map_err(at(path))?;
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
}
