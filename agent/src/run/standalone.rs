//! What a node without an API server does with its pods' reports.

use pod_manager::{Event, Report, Severity};
use podwright_core::text::printable;
use tokio::sync::mpsc;
use tracing::info;

/// Logs the events, which `kubectl describe` would show in a cluster. The manager has logged
/// the warnings.
pub(super) async fn log_events(mut reports: mpsc::Receiver<Report>) {
    while let Some(report) = reports.recv().await {
        let Report::Event(Event { pod, severity: Severity::Normal, reason, message, .. }) = report
        else {
            continue;
        };
        let [namespace, name] =
            [&pod.metadata.namespace, &pod.metadata.name].map(|it| it.as_deref().unwrap_or(""));
        info!("{}", printable(&format!("{namespace}/{name}: {reason}: {message:.1024}")));
    }
}
