//! Tells the runtime how much memory each QoS class requests, whenever that changes.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use podwright_core::{backoff::Backoff, compute::Compute, resources::qos_class};
use tokio::time::Instant;

use crate::{context::NodeContext, time::until};

const BACKOFF: Backoff = Backoff::from_secs(1, 60);
/// Each look is at every pod, so those of a burst are taken together.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn follow(node: &NodeContext) {
    if !node.config.protects_memory {
        return;
    }
    let mut membership = node.state.active_pods.changes();
    let (mut told, mut failures, mut retry_at) = (None, 0_u32, None);
    loop {
        membership.mark_unchanged();
        let pods = node.state.active_pods.list().into_iter();
        let mut pods = Vec::from_iter(pods.map(|pod| pod.context.snapshots.subscribe()));
        let requests = ["Guaranteed", "Burstable"].map(|class| {
            let pods = pods.iter().map(|snapshots| snapshots.borrow().pod.clone());
            let of_class = pods.filter(|pod| qos_class(pod) == class);
            of_class.map(|pod| Compute::of_pod(&pod).memory_request).fold(0, i64::saturating_add)
        });
        if told != Some(requests) || retry_at.is_some_and(|time| time <= Instant::now()) {
            told = Some(requests);
            match node.runtime.protect_memory(requests[0], requests[1]).await {
                Ok(()) => (failures, retry_at) = (0, None),
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!(
                            "cannot protect the pods' memory, and will keep trying: {error}"
                        );
                    }
                    failures = failures.saturating_add(1);
                    retry_at = Some(Instant::now() + BACKOFF.after(failures));
                }
            }
        }
        // A pod may be resized.
        let mut changes = FuturesUnordered::from_iter(pods.iter_mut().map(|pod| pod.changed()));
        tokio::select! {
            _ = membership.changed() => {}
            Some(_) = changes.next() => {}
            () = until(retry_at) => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
}
