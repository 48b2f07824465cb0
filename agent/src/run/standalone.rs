//! What a node without an API server does with its pods' reports.

use pod_manager::{Event, Report, Severity};
use tokio::sync::mpsc;
use tracing::{debug, info, warn};

use crate::logging::printable;

/// Logs the events, which `kubectl describe` would show in a cluster.
pub(super) async fn log_events(mut reports: mpsc::Receiver<Report>) {
    while let Some(report) = reports.recv().await {
        let Report::Event(Event { pod, severity, reason, message, .. }) = report else { continue };
        let [namespace, name] =
            [&pod.metadata.namespace, &pod.metadata.name].map(|it| it.as_deref().unwrap_or(""));
        let line = printable(&format!("{namespace}/{name}: {reason}: {message:.1024}"));
        match severity {
            // Every pod would get it, since `ClusterFirst` is the default and there is no cluster.
            _ if reason == "MissingClusterDNS" => debug!("{line}"),
            Severity::Normal => info!("{line}"),
            Severity::Warning => warn!("{line}"),
        }
    }
}
