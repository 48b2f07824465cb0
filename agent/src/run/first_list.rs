//! A look at a source's pods, by a command that does not go on to run them.

use std::time::Duration;

use pod_source::{Health, PodSource, PodUpdate};
use tokio::time::timeout;

/// The first update, unless it takes longer than `limit`, and how the source was faring by then.
pub(super) async fn first_list(source: PodSource, limit: Duration) -> (Option<PodUpdate>, Health) {
    let (mut updates, handle) = (source.subscribe(), source.handle());
    // On a task, where the run's own source is too, so that the binary has its code once.
    let task = tokio::spawn(source.run());
    let listed = (timeout(limit, updates.recv()).await.ok().flatten(), handle.health());
    task.abort();
    listed
}
