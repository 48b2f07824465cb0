//! The lock on the folder that holds a node's state.

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Result, anyhow, bail};
use tracing::warn;

/// Keeps a second agent out of the root folder for as long as the file is open.
pub(crate) fn lock(root_dir: &Path) -> Result<File> {
    let path = root_dir.display();
    let created = DirBuilder::new().recursive(true).mode(0o750).create(root_dir);
    let folder = created.and_then(|()| File::open(root_dir)).map_err(|error| {
        anyhow!("cannot open the root folder {path}: {error}; run as root, or change --root-dir")
    })?;
    match folder.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            bail!("another podwright is using {path}; stop it, or change --root-dir")
        }
        Err(TryLockError::Error(error)) => warn!("cannot lock {path}: {error}"),
    }
    Ok(folder)
}
