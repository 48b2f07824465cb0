//! Blocking reads of a container's log, across its rotations.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::{
    decode::{Decoder, Header, MAX_HEADER},
    options::Options,
};

const CHUNK: usize = 64 << 10;

pub(super) struct LogFile {
    path: PathBuf,
    /// It may have been renamed or deleted since it was at `path`.
    file: File,
    offset: u64,
    /// Where to stop, so that a busy container cannot keep a plain read going.
    end: Option<u64>,
    decoder: Decoder,
}

pub(super) enum Progress {
    /// Some of the file was read, of which this much is wanted.
    Read(Vec<u8>),
    /// Nothing more has been written.
    End,
    /// The file is read to its present end, and the log goes on in this one.
    Rotated(File),
}

impl LogFile {
    pub(super) fn open(path: PathBuf, options: Options) -> io::Result<Self> {
        // For a moment during a rotation, there is only the renamed file.
        let file = File::open(&path).or_else(|error| match rotated(&path).pop() {
            Some((newest, _)) => File::open(newest),
            None => Err(error),
        })?;
        let len = file.metadata()?.len();
        let offset = options.tail_lines.map_or(Ok(0), |lines| tail_start(&file, len, lines))?;
        let end = (!options.follow).then_some(len);
        Ok(Self { path, file, offset, end, decoder: Decoder::new(options) })
    }

    pub(super) fn read(&mut self) -> io::Result<Progress> {
        let metadata = self.file.metadata()?;
        if metadata.len() < self.offset && self.end.is_none() {
            // logrotate's `copytruncate` has emptied it.
            self.rewind();
        }
        let left = self.end.unwrap_or(metadata.len()).saturating_sub(self.offset);
        let mut input = vec![0; left.min(CHUNK as u64) as usize];
        let count = self.file.read_at(&mut input, self.offset)?;
        if count > 0 {
            self.offset += count as u64;
            let mut output = Vec::with_capacity(count);
            self.decoder.decode(&input[..count], &mut output);
            return Ok(Progress::Read(output));
        }
        let next = if self.end.is_none() { self.successor(metadata.ino())? } else { None };
        Ok(next.map_or(Progress::End, Progress::Rotated))
    }

    pub(super) fn continue_in(&mut self, file: File) {
        self.file = file;
        self.rewind();
    }

    fn rewind(&mut self) {
        self.offset = 0;
        self.decoder.restart();
    }

    /// The file after ours, which is not the live one if the client has fallen behind.
    fn successor(&self, inode: u64) -> io::Result<Option<File>> {
        // It is opened before the listing, so that a rotation in between skips no file.
        let Some(live) = open_if_present(&self.path)? else { return Ok(None) };
        if live.metadata()?.ino() == inode {
            return Ok(None);
        }
        // Files are removed oldest first: if ours is gone, all that are left are newer.
        let rotated = rotated(&self.path);
        let newer = rotated.iter().position(|(_, other)| *other == inode).map_or(0, |at| at + 1);
        for (path, _) in &rotated[newer..] {
            if let Some(file) = open_if_present(path)? {
                return Ok(Some(file));
            }
        }
        Ok(Some(live))
    }
}

fn open_if_present(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

/// The paths and inodes of `0.log.20260102-150405` and its like, oldest first.
fn rotated(path: &Path) -> Vec<(PathBuf, u64)> {
    let is_rotated = |other: &Path| {
        let suffix = other.extension().and_then(|suffix| suffix.to_str()).unwrap_or_default();
        other.file_stem() == path.file_name()
            && suffix.split_once('-').is_some_and(|(day, _)| day.parse::<u32>().is_ok())
    };
    let entries = path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
    let files =
        entries.flatten().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.ino())));
    let mut files: Vec<_> = files.filter(|(path, _)| is_rotated(path)).collect();
    files.sort_unstable();
    files
}

/// Where the last `lines` lines begin. The parts of a long line count as one.
fn tail_start(file: &File, len: u64, mut lines: u64) -> io::Result<u64> {
    let mut buffer = vec![0; CHUNK + MAX_HEADER];
    let (mut chunk_end, mut record_end) = (len, len);
    while chunk_end > 0 {
        let chunk_start = chunk_end.saturating_sub(CHUNK as u64);
        // Reading past the chunk gives the header of a record that begins at its very end.
        let size = ((chunk_end + MAX_HEADER as u64).min(len) - chunk_start) as usize;
        file.read_exact_at(&mut buffer[..size], chunk_start)?;
        let breaks = memchr::memrchr_iter(b'\n', &buffer[..(chunk_end - chunk_start) as usize]);
        let starts = breaks.map(|at| at + 1).chain((chunk_start == 0).then_some(0));
        for start in starts.filter(|start| *start < size) {
            let is_full = Header::parse(&buffer[start..size]).is_some_and(|head| !head.is_partial);
            if is_full || record_end == len {
                if lines == 0 {
                    return Ok(record_end);
                }
                lines -= 1;
            }
            record_end = chunk_start + start as u64;
        }
        chunk_end = chunk_start;
    }
    Ok(0)
}
