//! The small text files of `/proc`, `/sys` and `/etc`.

use std::fs;

/// The text of the first of these files that can be read, or nothing.
pub(crate) fn first_of(paths: &[&str]) -> String {
    let text = paths.iter().find_map(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    text.trim_end_matches(['\0', '\n']).to_owned()
}
