//! `--lock-file`, by which one agent hands a node over to another.

use std::path::PathBuf;

use super::keys::Keys;

const EXIT: &str = "--exit-on-lock-contention";

/// A file that the agent locks for as long as it runs.
#[derive(Debug, PartialEq, Eq)]
pub struct LockFile {
    /// It is created if need be.
    pub path: PathBuf,
    /// Whether the agent ends when another process opens the file.
    pub exits_on_contention: bool,
}

impl LockFile {
    pub(super) fn read(keys: &mut Keys) -> Option<Self> {
        let (path, exits_on_contention) =
            (keys.path("--lock-file"), keys.boolean(EXIT) == Some(true));
        if exits_on_contention && path.is_none() {
            keys.problem(EXIT, "it needs --lock-file");
        }
        Some(Self { path: path?, exits_on_contention })
    }
}
