//! The bound on watches, and the wait for the first list, which both protocols share.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use pod_source::{Handle, Unavailable};
use tokio::{sync::Semaphore, task::coop::consume_budget, time::timeout};

/// Each may hold a backlog with every pod. The other connections stay free for short requests.
pub(super) const MAX_WATCHES: usize = 64;
/// Enough for a source that the request itself has started.
const SYNC_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("there are {MAX_WATCHES} watches already")]
pub(super) struct TooManyWatches;

#[derive(Debug)]
pub(super) struct Watches(Arc<Semaphore>);

impl Default for Watches {
    fn default() -> Self {
        Self(Semaphore::new(MAX_WATCHES).into())
    }
}

impl Watches {
    /// The stream counts as a watch until it is dropped.
    pub(super) fn admit<T>(
        &self,
        open: impl FnOnce() -> BoxStream<'static, T>,
    ) -> Result<BoxStream<'static, T>, TooManyWatches>
    where
        T: Send + 'static,
    {
        let permit = self.0.clone().try_acquire_owned().map_err(|_| TooManyWatches)?;
        let paced = open().then(async |item| {
            // Encoding a long list must not keep the thread from its other work.
            consume_budget().await;
            item
        });
        Ok(paced
            .inspect(move |_| {
                let _held = &permit;
            })
            .boxed())
    }
}

/// No client may take a part of the pods for all of them.
pub(super) async fn synced(pods: &Handle) -> Result<(), Unavailable> {
    timeout(SYNC_WAIT, pods.synced()).await.unwrap_or(Err(Unavailable::NotSynced))
}
