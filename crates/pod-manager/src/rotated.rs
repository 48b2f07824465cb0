//! The rotated files of a container's log: `0.log.20260102-150405`, then the same with `.gz`.
//! It all blocks.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use k8s_openapi::jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use podwright_core::file::at;

use crate::files::entry_names;

pub(crate) const STAMP: &str = "%Y%m%d-%H%M%S";

/// A rotated file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Part {
    /// The time in its name, which orders the parts. A kubelet writes it in its own zone.
    pub time: Timestamp,
    /// Where it was when it was listed.
    pub path: PathBuf,
}

/// An open [`Part`], which reads as plain text.
pub enum Opened {
    /// It can be read from any offset.
    Plain(File),
    /// It can be read only from its beginning.
    Compressed(Box<dyn Read + Send>),
}

/// The parts of the log at this path, oldest first.
pub fn parts(log: &Path) -> io::Result<Vec<Part>> {
    let mut parts = with_leftovers(log)?;
    parts.retain(|part| !part.has_extension("tmp"));
    parts.dedup_by_key(|part| part.time);
    Ok(parts)
}

/// While a part is compressed, it has a `.tmp` or a `.gz` beside it, which comes after it here.
pub(crate) fn with_leftovers(log: &Path) -> io::Result<Vec<Part>> {
    let Some((folder, name)) = log.parent().zip(log.file_name()) else { return Ok(Vec::new()) };
    let prefix = format!("{}.", name.display());
    let part = |name: String| {
        let stamp = name.strip_prefix(&prefix)?.split('.').next()?;
        let time = TimeZone::UTC.to_timestamp(DateTime::strptime(STAMP, stamp).ok()?).ok()?;
        Some(Part { time, path: folder.join(name) })
    };
    let mut parts = Vec::from_iter(entry_names(folder)?.into_iter().filter_map(part));
    parts.sort_unstable();
    Ok(parts)
}

impl Part {
    pub(crate) fn has_extension(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|own| own == extension)
    }

    /// Finds it even if it has been compressed since it was listed. `None` if it has been removed.
    pub fn open(&self) -> io::Result<Option<Opened>> {
        match File::open(&self.path) {
            Ok(file) if self.has_extension("gz") => {
                Ok(Some(Opened::Compressed(Box::new(GzDecoder::new(file)))))
            }
            Ok(file) => Ok(Some(Opened::Plain(file))),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&self.path)(error)),
            Err(_) if self.has_extension("gz") => Ok(None),
            Err(_) => Self { path: self.path.with_added_extension("gz"), ..*self }.open(),
        }
    }
}

impl Read for Opened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read(buffer),
            // What can be read of a damaged file is all of it, so that newer ones are still read.
            Self::Compressed(reader) => reader.read(buffer).or_else(|error| match error.kind() {
                ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                    *reader = Box::new(io::empty());
                    Ok(0)
                }
                _ => Err(error),
            }),
        }
    }
}
