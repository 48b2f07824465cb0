//! The limit on what one pull unpacks.

use std::{
    io::{self, ErrorKind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Shared by the threads of a pull.
pub(crate) struct Budget {
    limit: u64,
    left: AtomicU64,
}

impl Budget {
    pub(crate) fn new(limit: u64) -> Self {
        Self { limit, left: limit.into() }
    }

    pub(crate) fn spend(&self, bytes: u64) -> io::Result<()> {
        self.left.try_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).map(drop).map_err(
            |_| {
                let why =
                    format!("the image unpacks to more than the limit of {} MiB", self.limit >> 20);
                io::Error::new(ErrorKind::FileTooLarge, why)
            },
        )
    }

    /// Stops the threads at their next read.
    pub(crate) fn revoke(&self) {
        self.left.store(0, Relaxed);
    }
}
