//! Folders for work under way. Each is locked by its worker, so a crash frees it at once.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use podwright_core::file::{at, found};
use podwright_host::tree::{self, OnMount};

/// A lock on a file or a folder, which holds among threads as among processes.
pub(crate) struct Lock(File);

impl Lock {
    pub(super) fn shared(path: &Path) -> io::Result<Self> {
        File::open(path).and_then(|file| file.lock_shared().map(|()| Self(file))).map_err(at(path))
    }

    pub(super) fn exclusive(path: &Path) -> io::Result<Self> {
        File::open(path).and_then(|file| file.lock().map(|()| Self(file))).map_err(at(path))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is yet to `exec` has a copy.
        let _ = self.0.unlock();
    }
}

/// Dropping it deletes the folder, and blocks.
pub(crate) struct Work {
    pub(crate) path: PathBuf,
    _lock: Lock,
}

impl Work {
    /// An empty folder, unless another worker has it.
    pub(super) fn claim(path: PathBuf) -> io::Result<Option<Self>> {
        match fs::create_dir(&path) {
            Ok(()) => Self::adopt(path),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Self::adopt(path).map(|_abandoned| None)
            }
            Err(error) => Err(at(&path)(error)),
        }
    }

    /// What is there, unless a worker has it.
    pub(super) fn adopt(path: PathBuf) -> io::Result<Option<Self>> {
        let Some(file) = found(File::open(&path)).map_err(at(&path))? else { return Ok(None) };
        let lock = match file.try_lock() {
            Ok(()) => Lock(file),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(at(&path)(error)),
        };
        // Its last worker may have deleted it since it was opened.
        let is_there = lock.0.metadata()?.nlink() > 0;
        Ok(is_there.then(|| Self { path, _lock: lock }))
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if let Err(error) = tree::remove(&self.path, OnMount::Fail) {
            tracing::warn!("cannot delete {}: {error}", self.path.display());
        }
    }
}
