//! Readiness and metrics.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text},
    metrics::MetricType,
    registry::Registry,
};
use tokio::sync::watch;

use crate::lock;

type Blockers = watch::Sender<Vec<&'static str>>;

/// How an [`Observer`](crate::Observer) is doing. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Status {
    pods: pod_source::Handle,
    blockers: Blockers,
    registry: Arc<Mutex<Registry>>,
    /// For the metrics that hooks name.
    pub(crate) unprefixed: Arc<Mutex<Registry>>,
}

impl Status {
    pub(crate) fn new(pods: pod_source::Handle) -> Self {
        let mut registry = Registry::with_prefix("podwright");
        registry.register_collector(Box::new(PodWatch(pods.clone())));
        let (blockers, unprefixed) = Default::default();
        Self { pods, blockers, registry: Arc::new(Mutex::new(registry)), unprefixed }
    }

    /// The names of what keeps the observer from being ready. It is ready if there are none.
    /// Once it has failed or been dropped, `stopped` is among them for good.
    pub fn blockers(&self) -> Vec<&'static str> {
        self.blockers.borrow().clone()
    }

    /// Waits until there are no [`blockers`](Self::blockers).
    pub async fn ready(&self) {
        // This cannot fail: we hold a sender.
        let _ = self.blockers.subscribe().wait_for(Vec::is_empty).await;
    }

    /// How the watch on the node's pods is doing.
    pub fn pods(&self) -> pod_source::Health {
        self.pods.health()
    }

    /// The metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode_registry(&mut page, &lock(&self.unprefixed));
        let _ = text::encode(&mut page, &self.registry());
        page
    }

    /// Waits until nothing of this name blocks.
    pub(crate) async fn cleared(&self, name: &str) {
        let _ = self.blockers.subscribe().wait_for(|names| !names.contains(&name)).await;
    }

    pub(crate) fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }

    pub(crate) fn block(&self, name: &'static str) -> Blocker {
        self.blockers.send_modify(|names| names.push(name));
        Blocker { name, blockers: self.blockers.clone() }
    }
}

/// Keeps the observer from being ready until it is dropped.
#[must_use]
pub(crate) struct Blocker {
    name: &'static str,
    blockers: Blockers,
}

impl Drop for Blocker {
    fn drop(&mut self) {
        self.blockers.send_modify(|names| {
            if let Some(index) = names.iter().position(|name| *name == self.name) {
                names.remove(index);
            }
        });
    }
}

/// Parts drop their blockers when they end, which must not pass for readiness.
pub(crate) struct Alive(pub(crate) Status);

impl Drop for Alive {
    fn drop(&mut self) {
        self.0.blockers.send_modify(|names| names.push("stopped"));
    }
}

/// The pod source's counters, read at each scrape.
#[derive(Debug)]
struct PodWatch(pod_source::Handle);

impl Collector for PodWatch {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let health = self.0.health();
        let watch = health.api.unwrap_or_default();
        for (name, help, value) in [
            ("pods", "The pods of this node.", health.pods as i64),
            ("pods_unreadable", "The pods that cannot be decoded.", watch.unreadable as i64),
            ("pod_watch_up", "Whether the watch on pods is open.", watch.watching.into()),
        ] {
            page.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        for (name, help, value) in [
            ("pod_watch_events", "Changes to pods that the server has sent.", watch.events),
            ("pod_watch_relists", "Lists of pods after the first.", watch.relists),
            ("pod_watch_errors", "Failed attempts to list or watch pods.", watch.errors),
        ] {
            page.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use pod_source::{PodSource, Source};

    use super::*;

    #[test]
    fn it_is_ready_once_every_blocker_has_gone_even_if_two_share_a_name() {
        let status = Status::new(PodSource::builder().by_hand(Source::Api).0.handle());
        let [first, second, third] = ["a", "b", "a"].map(|name| status.block(name));
        drop(first);
        assert_eq!(status.blockers(), ["b", "a"]);
        drop(second);
        assert!(status.ready().now_or_never().is_none());
        drop(third);
        assert!(status.ready().now_or_never().is_some());
    }

    #[tokio::test]
    async fn an_observer_that_has_failed_is_not_ready() {
        let builder = crate::Observer::builder(crate::context::silent_client(), "node");
        let observer = builder.hooks("/dev/null/hooks").build().unwrap();
        let status = observer.status();
        assert!(observer.run().await.to_string().starts_with("hooks: cannot read"));
        assert_eq!(status.blockers(), ["stopped"]);
    }
}
