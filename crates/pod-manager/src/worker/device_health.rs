//! Shows the health of a pod's devices in its status, as `allocatedResourcesStatus`.

use std::{future::pending, time::Duration};

use futures_util::future::select_all;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{context::PodContext, plan};

/// How long plugins have to report to a new agent before their devices are shown as `Unknown`.
const SETTLING_TIME: Duration = Duration::from_secs(10);

pub(super) struct DeviceHealth {
    /// Empty for a pod without devices.
    changes: Vec<watch::Receiver<()>>,
    settles_at: Option<Instant>,
}

impl DeviceHealth {
    pub(super) fn new(context: &PodContext, pod: &Pod, is_adopted: bool) -> Self {
        let changes = context.node.allocators.health_changes(pod);
        let is_settling = is_adopted && !changes.is_empty();
        Self { changes, settles_at: is_settling.then(|| Instant::now() + SETTLING_TIME) }
    }

    /// Once a pod has given up its devices, their last health stays, since it may explain a failure.
    pub(super) fn show(
        &self,
        context: &PodContext,
        pod: &Pod,
        last: &PodStatus,
        status: &mut PodStatus,
    ) {
        if self.changes.is_empty() {
            return;
        }
        for container in status.container_statuses.iter_mut().flatten() {
            let assigned = context.node.allocators.assigned(pod, &container.name);
            let now = Some(assigned.health()).filter(|it| !it.is_empty());
            let last = plan::find_status(last, &container.name)
                .and_then(|it| it.allocated_resources_status.clone());
            let is_premature = self.settles_at.is_some() && !assigned.is_health_known();
            container.allocated_resources_status =
                if is_premature { last.or(now) } else { now.or(last) };
        }
    }

    /// Cancel-safe.
    pub(super) async fn changed(&mut self) {
        if self.changes.is_empty() {
            return pending().await;
        }
        let any = select_all(self.changes.iter_mut().map(|changes| {
            Box::pin(async {
                if changes.changed().await.is_err() {
                    pending().await
                }
            })
        }));
        let Some(time) = self.settles_at else { return drop(any.await) };
        // Boxed, so that a pod without devices does not hold a timer's memory.
        if Box::pin(timeout_at(time, any)).await.is_err() {
            self.settles_at = None;
        }
    }
}
