//! Files that hold keys and certificates.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result};

const MAX_FILE: u64 = 1 << 20;

pub(crate) fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE).read_to_end(&mut content))
        .with_context(|| format!("cannot read {}", path.display()))?;
    // PEM is ASCII, so this removes byte-order marks and the zeros of UTF-16, and nothing else.
    content.retain(|byte| (1..128).contains(byte));
    Ok(content)
}

/// Creates the folder too. The file appears whole or not at all, and never has a wider mode.
pub(crate) fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    podwright_core::file::replace(path, content, mode)
}
