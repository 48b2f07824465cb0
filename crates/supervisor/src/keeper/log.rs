//! Writes a container's output in the CRI format: `TIME STREAM TAG CONTENT`.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use k8s_openapi::jiff::Timestamp;
use podwright_core::file::{at, found};

use crate::record::LogLimits;

/// A longer line is written in parts, tagged `P`, as containerd does.
const MAX_RECORD: usize = 16 << 10;

pub(super) struct Log {
    path: PathBuf,
    file: File,
    size: u64,
    limits: LogLimits,
}

impl Log {
    pub(super) fn open(path: PathBuf, limits: Option<LogLimits>) -> io::Result<Self> {
        let limits = limits.unwrap_or(LogLimits::DEFAULT);
        let file = File::options().append(true).create(true).mode(0o640).open(&path);
        let file = file.map_err(at(&path))?;
        Ok(Self { size: file.metadata().map_err(at(&path))?.len(), path, file, limits })
    }

    /// A full disk loses lines rather than stopping the container.
    fn append(&mut self, records: &[u8], now: Timestamp) {
        if self.size >= self.limits.size {
            let _tried_again_soon = self.rotate(now);
        }
        match self.file.write_all(records) {
            Ok(()) => self.size += records.len() as u64,
            // Half a record would spoil the next.
            Err(_) => drop(self.file.set_len(self.size)),
        }
    }

    /// The kubelet's names count seconds, so a file is rotated at most once in each.
    fn rotate(&mut self, now: Timestamp) -> io::Result<()> {
        let rotated = self.path.with_added_extension(now.strftime("%Y%m%d-%H%M%S").to_string());
        if rotated.try_exists()? {
            return Ok(());
        }
        found(fs::rename(&self.path, rotated))?;
        *self = Self::open(self.path.clone(), Some(self.limits))?;
        let folder = fs::read_dir(self.path.parent().unwrap_or(Path::new("/")))?;
        let paths = folder.flatten().map(|entry| entry.path());
        let mut old: Vec<_> = paths.filter(|it| it.file_stem() == self.path.file_name()).collect();
        old.sort_unstable();
        old.iter().rev().skip(self.limits.files.saturating_sub(1)).try_for_each(fs::remove_file)
    }
}

/// One of the container's two streams.
pub(super) struct Lines {
    stream: &'static str,
    unfinished: Vec<u8>,
}

impl Lines {
    pub(super) fn new(stream: &'static str) -> Self {
        Self { stream, unfinished: Vec::new() }
    }

    pub(super) fn write(&mut self, bytes: &[u8], log: &mut Log) {
        let now = Timestamp::now();
        log.append(&self.records(bytes, now), now);
    }

    pub(super) fn finish(&mut self, log: &mut Log) {
        if !self.unfinished.is_empty() {
            self.write(b"\n", log);
        }
    }

    fn records(&mut self, bytes: &[u8], now: Timestamp) -> Vec<u8> {
        let (header, mut records) = (format!("{now:.9} {} ", self.stream), Vec::new());
        let mut add = |tag: &[u8], content: &[u8]| {
            for part in [header.as_bytes(), tag, content, b"\n"] {
                records.extend_from_slice(part);
            }
        };
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let whole = piece.strip_suffix(b"\n");
            self.unfinished.extend_from_slice(whole.unwrap_or(piece));
            while self.unfinished.len() > MAX_RECORD {
                add(b"P ", self.unfinished.drain(..MAX_RECORD).as_slice());
            }
            if whole.is_some() {
                add(b"F ", &self.unfinished);
                self.unfinished.clear();
            }
        }
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_do_not_depend_on_how_the_output_arrives() {
        let long = "x".repeat(MAX_RECORD);
        let output = format!("a\n\n{long}\n{long}y\r\nrest");
        let expected: String = ["F a", "F ", &format!("F {long}"), &format!("P {long}"), "F y\r"]
            .map(|record| format!("1970-01-01T00:00:00.000000000Z stdout {record}\n"))
            .concat();
        for size in [1, 7, MAX_RECORD, output.len()] {
            let mut lines = Lines { stream: "stdout", unfinished: Vec::new() };
            let chunks = output.as_bytes().chunks(size);
            let records = chunks.flat_map(|chunk| lines.records(chunk, Timestamp::UNIX_EPOCH));
            assert!(records.eq(expected.bytes()), "in pieces of {size}");
            assert_eq!(lines.unfinished, b"rest");
        }
    }

    #[test]
    fn rotation_keeps_the_newest_files_and_overwrites_none() {
        let folder = tempfile::tempdir().unwrap();
        let limits = Some(LogLimits { size: 1, files: 5 });
        let mut log = Log::open(folder.path().join("0.log"), limits).unwrap();
        for (second, text) in [0, 1, 2, 3, 4, 5, 6, 6].into_iter().zip('a'..) {
            log.append(&[text as u8], Timestamp::from_second(second).unwrap());
        }
        let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 5);
        let files = ["0.log.19700101-000003", "0.log.19700101-000006", "0.log"];
        assert_eq!(files.map(read), ["c", "f", "gh"]);
    }
}
