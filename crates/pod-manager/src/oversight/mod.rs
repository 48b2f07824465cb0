//! What the manager does for the node as a whole.

mod shutdown;
mod tenants;

use std::convert::Infallible;

use podwright_core::backoff::Backoff;
pub use shutdown::Shutdown;
pub(crate) use tenants::{Tenancy, Tenant, Tenants, priority};
use tokio::sync::watch;

use crate::{Housekeeper, context::NodeContext, eviction, eviction::Pressure};

const PREPARE_BACKOFF: Backoff = Backoff::from_secs(1, 60);

/// The state of the node, as far as it bears on every pod. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Oversight {
    pub(crate) tenants: Tenants,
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
