//! Reads the whole runtime: at start, and then rarely, as the safety net under the exit signals.

use std::time::Duration;

use futures_util::future::OptionFuture;
use podwright_resources::Pinning;
use tokio::time::{Instant, sleep};

use crate::{
    context::NodeContext,
    files, layout,
    runtime::{FoundPod, RuntimeError},
    time::{RUNTIME_BACKOFF, retry},
};

const PERIOD: Duration = Duration::from_secs(60);

/// Pods wait for the network, so its coming should be seen soon.
const NETWORK_POLL: Duration = Duration::from_millis(500);

/// Waits for the runtime. Lists the pods that have a folder, then those that the runtime has.
pub(super) async fn first(node: &NodeContext) -> Vec<FoundPod> {
    let inventory = inventory(node).await;
    OptionFuture::from(node.allocators.pinning().map(Pinning::recover)).await;
    let config = node.config.clone();
    let mut found =
        files::blocking(move || layout::pods_on_disk(&config)).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot look for the folders of pods that are gone");
            Vec::new()
        });
    found.extend(inventory);
    found
}

pub(super) async fn next(node: &NodeContext) -> Vec<FoundPod> {
    let due = Instant::now() + PERIOD;
    while node.runtime_status.borrow().network_fault.is_some() && Instant::now() < due {
        sleep(NETWORK_POLL).await;
        let _retried_soon = refresh_status(node).await;
    }
    tokio::time::sleep_until(due).await;
    inventory(node).await
}

async fn inventory(node: &NodeContext) -> Vec<FoundPod> {
    let read = || async {
        refresh_status(node).await?;
        node.runtime.inventory().await
    };
    let timed = || node.config.metrics.relist(read());
    retry(RUNTIME_BACKOFF, "waiting for the container runtime", timed).await
}

async fn refresh_status(node: &NodeContext) -> Result<(), RuntimeError> {
    node.runtime_status.send_replace(node.runtime.status().await?);
    Ok(())
}
