//! Blocking reads of a container's log, across its rotations.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use k8s_openapi::jiff::Timestamp;
use pod_manager::rotated::{self, Part};
use podwright_core::file::found;

use super::{
    backlog::{Backlog, CHUNK},
    decode::Decoder,
    options::Options,
    tail::Tail,
};

/// How much of a file's beginning, with the times of its records, tells it from all others.
const HEAD: usize = 4 << 10;

pub(super) struct LogFile {
    path: PathBuf,
    /// What comes before `file`.
    backlog: Backlog,
    /// The time of the newest part that is known to be older than `file`.
    passed: Option<Timestamp>,
    /// It may have been renamed or deleted since it was at `path`.
    file: File,
    offset: u64,
    /// Where to stop, so that a busy container cannot keep a plain read going.
    end: Option<u64>,
    decoder: Decoder,
}

pub(super) enum Progress {
    /// Some of the log was read, of which this much is wanted.
    Read(Vec<u8>),
    /// Nothing more has been written.
    End,
    /// The file is read to its present end, and the log goes on in others.
    Rotated(Successors),
}

pub(super) struct Successors {
    passed: Option<Timestamp>,
    /// There are some if the client has fallen behind.
    parts: Vec<Part>,
    live: File,
}

impl LogFile {
    pub(super) fn open(path: PathBuf, options: Options) -> io::Result<Self> {
        // For a moment during a rotation, there is only the renamed file.
        let file = File::open(&path).or_else(|error| match rotated::parts(&path)?.pop() {
            Some(newest) if newest.path.extension().is_some_and(|it| it != "gz") => {
                File::open(newest.path)
            }
            _ => Err(error),
        })?;
        let (len, mut parts) = (file.metadata()?.len(), parts_before(&path, &file)?);
        let passed = parts.last().map(|part| part.time);
        parts.retain(|part| options.since.is_none_or(|since| !ends_before(part, since)));
        let (offset, backlog) = match options.tail_lines.map(Tail::new) {
            None => (0, Backlog { reading: None, parts: parts.into() }),
            Some(mut tail) => match tail.in_file(&file, len)? {
                Some(offset) => (offset, Backlog::default()),
                None => (0, tail.in_parts(parts)?),
            },
        };
        let end = (!options.follow).then_some(len);
        Ok(Self { path, backlog, passed, file, offset, end, decoder: Decoder::new(options) })
    }

    pub(super) fn read(&mut self) -> io::Result<Progress> {
        if let Some(input) = self.read_backlog()? {
            return Ok(self.decode(&input));
        }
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
            return Ok(self.decode(&input[..count]));
        }
        let next = if self.end.is_none() { self.successors(metadata.ino())? } else { None };
        Ok(next.map_or(Progress::End, Progress::Rotated))
    }

    fn read_backlog(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            if let Some(reader) = &mut self.backlog.reading {
                let mut input = Vec::with_capacity(CHUNK);
                if reader.take(CHUNK as u64).read_to_end(&mut input)? > 0 {
                    return Ok(Some(input));
                }
                self.backlog.reading = None;
                self.decoder.restart();
            }
            let Some(part) = self.backlog.parts.pop_front() else { return Ok(None) };
            self.backlog.reading = part.open()?.map(|file| Box::new(file) as _);
        }
    }

    fn decode(&mut self, input: &[u8]) -> Progress {
        let mut output = Vec::with_capacity(input.len());
        self.decoder.decode(input, &mut output);
        Progress::Read(output)
    }

    pub(super) fn continue_in(&mut self, Successors { passed, parts, live }: Successors) {
        (self.passed, self.backlog.parts, self.file) = (passed, parts.into(), live);
        self.rewind();
    }

    fn rewind(&mut self) {
        self.offset = 0;
        self.decoder.restart();
    }

    fn successors(&self, inode: u64) -> io::Result<Option<Successors>> {
        // It is opened before the listing, so that a rotation in between skips no file.
        let Some(live) = found(File::open(&self.path))? else { return Ok(None) };
        if live.metadata()?.ino() == inode {
            return Ok(None);
        }
        let mut parts = parts_before(&self.path, &live)?;
        let passed = parts.last().map(|part| part.time).max(self.passed);
        parts.retain(|part| Some(part.time) > self.passed);
        // Files are removed oldest first: ours is the first of these, unless it is gone.
        if let Some(first) = parts.first()
            && (has_inode(first, inode) || begins_as(first, &self.file)?)
        {
            parts.remove(0);
        }
        Ok(Some(Successors { passed, parts, live }))
    }
}

/// `file` was the live one, and may have been rotated since.
fn parts_before(path: &Path, file: &File) -> io::Result<Vec<Part>> {
    let (mut parts, inode) = (rotated::parts(path)?, file.metadata()?.ino());
    parts.truncate(parts.iter().position(|part| has_inode(part, inode)).unwrap_or(usize::MAX));
    Ok(parts)
}

fn has_inode(part: &Part, inode: u64) -> bool {
    fs::metadata(&part.path).is_ok_and(|file| file.ino() == inode)
}

/// Whether the part is `file`, compressed.
fn begins_as(part: &Part, file: &File) -> io::Result<bool> {
    // One that has just been removed is skipped either way.
    let Some(part) = part.open()? else { return Ok(true) };
    let (mut own, mut other) = ([0; HEAD], Vec::new());
    let count = file.read_at(&mut own, 0)?;
    part.take(HEAD as u64).read_to_end(&mut other)?;
    Ok(own[..count] == other)
}

/// The time in its name will not do, since its zone is not known.
fn ends_before(part: &Part, time: Timestamp) -> bool {
    /// A file's time is coarser than a record's.
    const SLACK_SECONDS: i64 = 2;
    fs::metadata(&part.path).is_ok_and(|file| file.mtime() + SLACK_SECONDS < time.as_second())
}
