//! What the manager does for the node as a whole.

mod active_pods;
mod shutdown;

use std::convert::Infallible;

pub(crate) use active_pods::{ActivePod, ActivePodGuard, ActivePods, priority};
use podwright_core::backoff::Backoff;
pub use shutdown::Shutdown;
use tokio::sync::watch;

use crate::{Housekeeper, context::NodeContext, eviction, eviction::Pressure};

const PREPARE_BACKOFF: Backoff = Backoff::from_secs(1, 60);

/// The state of the node, as far as it bears on every pod. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct NodeState {
    pub(crate) active_pods: ActivePods,
    /// `None` until the first measurement.
    pub(crate) pressure: watch::Sender<Option<Pressure>>,
    pub(crate) shutting_down: watch::Sender<bool>,
}

pub(crate) async fn run(node: &NodeContext, housekeeper: Option<Housekeeper>) -> Infallible {
    let records = node.pulls.records.follow(housekeeper.clone());
    let (.., never) = tokio::join!(
        prepare(node),
        shutdown::announce(node),
        records,
        eviction::run(node, housekeeper)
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
