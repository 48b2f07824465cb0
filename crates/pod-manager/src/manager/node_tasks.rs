//! What the manager does for the node as a whole.

use std::convert::Infallible;

use futures_util::future::OptionFuture;
use podwright_core::backoff::Backoff;
use podwright_volumes::csi::Csi;

use crate::{Housekeeper, context::NodeContext, eviction_manager, shutdown};

const PREPARE_BACKOFF: Backoff = Backoff::from_secs(1, 60);

pub(super) async fn run(node: &NodeContext, housekeeper: Option<Housekeeper>) -> Infallible {
    let records = node.pulls.records.follow(housekeeper.as_ref().map(Housekeeper::listed_images));
    let (.., never) = tokio::join!(
        OptionFuture::from(node.config.csi.as_ref().map(Csi::run)),
        prepare(node),
        shutdown::announce(node),
        records,
        eviction_manager::run(node, housekeeper)
    );
    never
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
