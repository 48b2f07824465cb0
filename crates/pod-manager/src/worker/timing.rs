//! Times a pod's start and its syncs.
//!
//! The kubelet's sync is one call, which returns when the pod's containers have been started. Here
//! it lasts from the worker's waking until nothing is under way that should end soon.

use k8s_openapi::api::core::v1::PodStatus;
use podwright_core::pod::text;
use tokio::time::Instant;

use crate::Metrics;

pub(super) struct Timing {
    /// When a new pod was first seen, until it runs.
    arrived: Option<Instant>,
    /// The sync that is under way: its beginning, and its `operation_type`.
    sync: Option<(Instant, &'static str)>,
}

impl Timing {
    pub(super) fn new(is_new: bool) -> Self {
        let now = Instant::now();
        Self { arrived: is_new.then_some(now), sync: Some((now, "create")) }
    }

    /// The pod itself has changed.
    pub(super) fn updated(&mut self) {
        self.sync.get_or_insert_with(|| (Instant::now(), "update"));
    }

    pub(super) fn woke(&mut self) {
        self.sync.get_or_insert_with(|| (Instant::now(), "sync"));
    }

    pub(super) fn planned(&mut self, metrics: &Metrics, status: &PodStatus, is_busy: bool) {
        if let Some(arrived) = self.arrived.take_if(|_| text(&status.phase) == "Running") {
            metrics.pod_starts.observe(&[], arrived.elapsed());
        }
        if let Some((began, operation)) = self.sync.take_if(|_| !is_busy) {
            metrics.syncs.observe(&[operation], began.elapsed());
        }
    }
}
