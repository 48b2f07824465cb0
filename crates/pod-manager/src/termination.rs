//! What a container leaves as its last words. It all blocks.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use podwright_core::file::{at, is_missing};

use crate::rotated::{self, Opened};

const MAX_MESSAGE_BYTES: u64 = 4096;
const MAX_LOG_TAIL_BYTES: usize = 2048;
const MAX_LOG_TAIL_LINES: usize = 80;
/// Enough for the most lines, at the length that a runtime splits them at, not to matter.
const LOG_WINDOW: u64 = 64 << 10;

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
    use std::fs;

    use super::*;
    use crate::files::create_termination_log;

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
}
