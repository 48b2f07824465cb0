//! What `/metrics` shows of the parts that the node's API does not know.

use std::sync::Arc;

use node_api::{
    Exposition,
    Kind::{Counter, Gauge},
    Stats,
};
use node_sync::credentials;
use pod_source::{Handle, Health};

pub(super) fn add(stats: Stats, client: Option<Arc<credentials::Metrics>>, pods: Handle) -> Stats {
    stats.with_metrics(move |page| {
        page.family("podwright_build_info", Gauge, "podwright's own version, as a label")
            .sample(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        sources(page, pods.health());
        if let Some(client) = &client {
            client.for_each(|metric| page.metric(metric));
        }
    })
}

/// Those of the watch have the observer's names, so that one rule serves for both.
fn sources(page: &mut Exposition, Health { api, manifests, .. }: Health) {
    let rejected = manifests.iter().filter(|problem| problem.is_rejection).map(|it| &it.path);
    let rejected = std::collections::BTreeSet::from_iter(rejected).len();
    page.family("podwright_manifests_rejected", Gauge, "Static pods' files that cannot be used")
        .sample(&[], rejected as f64);
    let Some(watch) = api else { return };
    for (name, kind, help, value) in [
        (
            "podwright_pods_unreadable",
            Gauge,
            "Pods that cannot be decoded",
            watch.unreadable as u64,
        ),
        (
            "podwright_pod_watch_up",
            Gauge,
            "Whether the watch on pods is open",
            watch.watching.into(),
        ),
        ("podwright_pod_watch_events_total", Counter, "Changes that it has seen", watch.events),
        ("podwright_pod_watch_relists_total", Counter, "Its lists after the first", watch.relists),
        ("podwright_pod_watch_errors_total", Counter, "Its failed attempts", watch.errors),
    ] {
        page.family(name, kind, help).sample(&[], value as f64);
    }
}
