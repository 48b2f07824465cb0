//! What the manager does for the node as a whole.

use std::{convert::Infallible, future::pending};

use crate::{context::NodeContext, time::Backoff};

const PREPARE_BACKOFF: Backoff = Backoff::from_secs(1, 60);

pub(crate) async fn run(node: &NodeContext) -> Infallible {
    prepare(node).await;
    pending().await
}

/// Pods may use more than a lowered limit allows, until some of them have been evicted.
async fn prepare(node: &NodeContext) {
    let mut failures = 0_u32;
    while let Err(error) = node.runtime.prepare_node().await {
        if failures == 0 {
            tracing::warn!("cannot enforce the node's reservations, and will keep trying: {error}");
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(PREPARE_BACKOFF.after(failures)).await;
    }
}
