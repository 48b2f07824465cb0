//! A watch's health and counters.

use std::{
    sync::{Arc, Mutex},
    time::SystemTime,
};

use crate::{Error, lock};

/// A snapshot of how a watch is doing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Health {
    /// A first list is complete. This never turns false again.
    pub synced: bool,
    /// The server is sending changes: no attempt has failed since a watch last opened.
    pub watching: bool,
    /// When the server last gave a good answer, an event or a bookmark.
    pub last_contact: Option<SystemTime>,
    /// The latest failure, which may be long over: see `watching`.
    pub last_error: Option<Error>,
    /// Changes that the server has sent, not counting lists and bookmarks.
    pub events: u64,
    /// Complete lists after the first.
    pub relists: u64,
    /// Failed attempts.
    pub errors: u64,
    /// Objects whose present state cannot be decoded.
    pub unreadable: usize,
}

/// Reads a watch's [`Health`] from anywhere. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Mutex<Health>>);

impl Monitor {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// The health as of now.
    pub fn health(&self) -> Health {
        lock(&self.0).clone()
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Health) -> R) -> R {
        change(&mut lock(&self.0))
    }

    pub(crate) fn contact(&self) {
        self.update(|health| health.last_contact = Some(SystemTime::now()));
    }
}
