//! `--lock-file` and `--exit-on-lock-contention`.

use std::{
    fs::{File, TryLockError},
    future, io,
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result};
use inotify::{Inotify, WatchMask};
use podwright_config::LockFile;
use tokio::task::spawn_blocking;
use tracing::info;

/// Holds the lock until it is dropped.
#[derive(Default)]
pub(super) struct Held {
    _file: Option<File>,
    opens: Option<Inotify>,
}

impl Held {
    /// Waits for as long as another process has the lock.
    pub(super) async fn acquire(lock: Option<LockFile>) -> Result<Self> {
        let Some(LockFile { path, exits_on_contention }) = lock else { return Ok(Self::default()) };
        let context = format!("cannot lock {path:?}, which --lock-file names");
        let acquire = move || {
            let file = File::options().append(true).create(true).mode(0o600).open(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    info!("waiting for another process to unlock {path:?}");
                    file.lock()?;
                }
                outcome => outcome?,
            }
            let watch = || {
                let inotify = Inotify::init()?;
                inotify.watches().add(&path, WatchMask::OPEN)?;
                io::Result::Ok(inotify)
            };
            let opens = exits_on_contention.then(watch).transpose()?;
            io::Result::Ok(Self { _file: Some(file), opens })
        };
        spawn_blocking(acquire).await?.context(context)
    }

    /// Ends when the agent is to give way.
    pub(super) async fn contended(&mut self) {
        let Some(mut opens) = self.opens.take() else { return future::pending().await };
        let _event =
            spawn_blocking(move || opens.read_events_blocking(&mut [0; 256]).is_ok()).await;
        info!("another process has opened the lock file");
    }
}
