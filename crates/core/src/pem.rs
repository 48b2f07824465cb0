//! Files that hold keys and certificates.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::file;

const MAX_FILE: u64 = 1 << 20;

/// A PEM file could not be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {path}")]
pub struct ReadError {
    path: PathBuf,
    source: io::Error,
}

/// The file's text, however an editor saved it.
pub fn read(path: &Path) -> Result<Vec<u8>, ReadError> {
    let content = file::read_bounded(path, MAX_FILE);
    let mut content = content.map_err(|source| ReadError { path: path.into(), source })?;
    // PEM is ASCII, so this removes byte-order marks and the zeros of UTF-16, and nothing else.
    content.retain(|byte| (1..128).contains(byte));
    Ok(content)
}

/// Creates the folder too. The file appears whole or not at all, and never has a wider mode.
pub fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    file::replace(path, content, mode)
}
