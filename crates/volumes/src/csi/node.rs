//! What all of a node's CSI volumes share.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use podwright_core::backoff::Backoff;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    api::CsiApi,
    drivers::{Driver, Drivers},
    operations::Operations,
    selinux::SeLinuxMount,
    table::Table,
};
use crate::error::Error;

/// A driver that registers ends the wait early.
pub(super) const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(250), max: Duration::from_secs(30) };

pub(super) struct Node {
    pub(super) name: String,
    pub(super) plugin_dir: PathBuf,
    pub(super) pods_dir: PathBuf,
    pub(super) selinux: SeLinuxMount,
    pub(super) api: Arc<dyn CsiApi>,
    pub(super) drivers: Arc<Drivers>,
    pub(super) table: Table,
    pub(super) operations: Operations,
    pub(super) started: Instant,
    /// Ends all work at once, as the end of the process would.
    pub(super) ended: CancellationToken,
}

impl Node {
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(work).in_current_span());
    }

    /// Waits after a failure, until it is time to try again or another driver has come.
    pub(super) async fn back_off(&self, failures: u32, driver: &str, seen: Option<Arc<Driver>>) {
        tokio::select! {
            () = sleep(BACKOFF.after(failures)) => {}
            () = self.drivers.changed(driver, seen) => {}
        }
    }

    /// The next multiple of `period`, so that all idle volumes share one wake-up.
    pub(super) fn next_tick(&self, period: Duration) -> Instant {
        let ticks = self.started.elapsed().as_secs() / period.as_secs() + 1;
        self.started + period * u32::try_from(ticks).unwrap_or(u32::MAX)
    }
}

/// It has no time limit, since nothing else may be done to the volume while it runs.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Panicked(error.into()))?
}

/// A path as a call carries it.
pub(super) fn wire(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

pub(super) async fn is_mounted(path: &Path) -> Result<bool, Error> {
    let path = path.to_owned();
    blocking(move || crate::mount::is_mounted(&path)).await
}
