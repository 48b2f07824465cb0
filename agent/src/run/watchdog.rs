//! What `podwright run` checks before it tells systemd that it is alive.

use std::{future::pending, sync::Arc, time::Duration};

use pod_manager::{Heartbeat, Pods, Report, runtime::Runtime};
use pod_source::Handle;
use tokio::{sync::mpsc::WeakSender, time::timeout};

use crate::systemd;

const RUNTIME_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Watchdog {
    pub(super) node: String,
    pub(super) manager: Heartbeat,
    pub(super) pods: Pods,
    pub(super) reports: WeakSender<Report>,
    pub(super) source: Handle,
    pub(super) runtime: Arc<dyn Runtime>,
}

impl Watchdog {
    /// The status line. It comes only if the manager's loop turns and its reports are being taken.
    /// Neither depends on the API server or the runtime, which a restart would not bring back.
    pub(super) async fn check(&self) -> String {
        let reports_are_taken = match self.reports.upgrade() {
            Some(reports) => reports.reserve().await.is_ok(),
            None => false,
        };
        if !reports_are_taken || !self.manager.check().await {
            return pending().await;
        }
        let runtime = match timeout(RUNTIME_TIMEOUT, self.runtime.status()).await {
            Ok(Ok(status)) if status.fault.is_some() => "; the container runtime is not ready",
            Ok(Ok(status)) if status.network_fault.is_some() => "; the pod network is not ready",
            Ok(Ok(_)) => "",
            _ => "; waiting for the container runtime",
        };
        let mut health = self.source.health();
        // The source counts a static pod twice, with its mirror.
        health.pods = self.pods.list().len();
        systemd::describe(&self.node, &health) + runtime
    }
}
