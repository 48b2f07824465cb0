//! Reads the files that an administrator writes. It all blocks.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use podwright_core::{
    file::{at, found, read_bounded},
    text::{NotUnicode, decode},
};
use serde::de::DeserializeOwned;

const MAX_SIZE: u64 = 4 << 20;

/// A JSON file or, by its extension, a YAML file.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let parse = || {
        let text = decode(&read_bounded(path, MAX_SIZE)?).unwrap_or_else(NotUnicode::into_lossy);
        if path.extension().is_none_or(|it| it != "yaml") {
            return Ok(serde_json::from_str(&text)?);
        }
        let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
        let value =
            serde_saphyr::from_str_with_options(&text, options).map_err(io::Error::other)?;
        Ok(serde_json::from_value(value)?)
    };
    parse().map_err(at(path))
}

/// The files in a folder that have one of these extensions and are not hidden, by name.
pub(crate) fn list(folder: &Path, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
    let entries = found(fs::read_dir(folder)).map_err(at(folder))?.into_iter().flatten().flatten();
    let shown = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths = Vec::from_iter(shown.map(|entry| entry.path()).filter(|path| {
        path.extension().is_some_and(|it| extensions.iter().any(|wanted| it == *wanted))
            && path.is_file()
    }));
    paths.sort_unstable();
    Ok(paths)
}
