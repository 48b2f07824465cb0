//! What the manager does for the node as a whole.

use std::convert::Infallible;

use futures_util::future::OptionFuture;
use podwright_core::backoff::Backoff;
use podwright_resources::Pinning;
use podwright_volumes::csi::Csi;

use crate::{Housekeeper, context::NodeContext, eviction_manager, shutdown, time::retry};

const PREPARE_BACKOFF: Backoff = Backoff::from_secs(1, 60);

pub(super) async fn run(node: &NodeContext, housekeeper: Option<Housekeeper>) -> Infallible {
    let records = node.pulls.records.follow(housekeeper.as_ref().map(Housekeeper::listed_images));
    let (.., never) = tokio::join!(
        OptionFuture::from(node.config.csi.as_ref().map(Csi::run)),
        prepare(node),
        super::memory_requests::follow(node),
        shutdown::announce(node),
        records,
        OptionFuture::from(node.allocators.pinning().map(Pinning::run)),
        eviction_manager::run(node, housekeeper)
    );
    never
}

/// Pods may use more than a lowered limit allows, until some of them have been evicted.
async fn prepare(node: &NodeContext) {
    let complaint = "cannot enforce the node's reservations, and will keep trying";
    retry(PREPARE_BACKOFF, complaint, || node.runtime.prepare_node()).await;
}
