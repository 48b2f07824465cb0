//! What all pods share, and what the actions of one pod share.

mod active_pods;
mod log;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use pod_source::Source;
use podwright_core::{
    containers,
    pod::{CRITICAL_PRIORITY, PodExt, priority},
};
use podwright_volumes::Volumes;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use self::active_pods::{ActivePod, ActivePodGuard};
use self::{active_pods::ActivePods, log::RecentTroubles};
use crate::{
    Cluster, Config, Event, PodSnapshot, Report, Severity,
    eviction::Pressure,
    pulls::Pulls,
    references::References,
    resources::Allocators,
    runtime::{Runtime, RuntimeStatus},
};

pub(crate) struct NodeContext {
    pub(crate) config: Arc<Config>,
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) runtime_status: watch::Sender<RuntimeStatus>,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) reports: mpsc::Sender<Report>,
    pub(crate) allocators: Allocators,
    pub(crate) state: NodeState,
    pub(crate) pulls: Pulls,
    /// Lets one pod at a time change the records of user namespaces. It holds whether they have
    /// been compared with the runtime since the agent's start.
    pub(crate) user_namespace_turn: Arc<tokio::sync::Mutex<bool>>,
    /// One for each pod that may set up its volumes and sandbox at once.
    pub(crate) start_slots: Arc<Semaphore>,
}

/// The state of the node, as far as it bears on every pod. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct NodeState {
    pub(crate) active_pods: ActivePods,
    /// `None` until the first measurement.
    pub(crate) pressure: watch::Sender<Option<Pressure>>,
    pub(crate) shutting_down: watch::Sender<bool>,
    pub(crate) size_records: crate::actuated_state::SizeRecords,
}

impl NodeContext {
    pub(crate) async fn report(&self, report: Report) {
        // Pods run on whether or not anyone listens.
        let _unheard = self.reports.send(report).await;
    }

    pub(crate) async fn event(&self, severity: Severity, reason: &str, message: String) {
        self.report(Report::NodeEvent { severity, reason: reason.into(), message }).await;
    }
}

pub(crate) struct PodContext {
    pub(crate) node: Arc<NodeContext>,
    pub(crate) source: Source,
    pub(crate) snapshots: watch::Sender<PodSnapshot>,
    pub(crate) references: Arc<References>,
    pub(crate) volumes: Volumes,
    pub(crate) recent_troubles: RecentTroubles,
    /// Fires once the pod has left its source and nothing of it runs.
    pub(crate) retired: CancellationToken,
    /// For a static pod, the same of each older pod of its name.
    pub(crate) predecessors: Vec<CancellationToken>,
}

impl PodContext {
    pub(crate) fn snapshot(&self) -> PodSnapshot {
        self.snapshots.borrow().clone()
    }

    pub(crate) fn pod(&self) -> Arc<Pod> {
        self.snapshots.borrow().pod.clone()
    }

    /// Such a pod is never evicted, is admitted under pressure, and has room made for it.
    pub(crate) fn is_critical(&self) -> bool {
        self.source != Source::Api || priority(&self.pod()) >= CRITICAL_PRIORITY
    }

    /// Why the pod cannot have its network yet.
    pub(crate) fn network_fault(&self) -> Option<String> {
        let fault = self.node.runtime_status.borrow().network_fault.clone();
        fault.filter(|_| !self.pod().uses_host_network())
    }

    /// Says what the pod is at, to whoever lists the node's pods.
    pub(crate) fn note(&self, line: &str) {
        self.snapshots.send_modify(|snapshot| snapshot.last_event = Some(line.into()));
    }

    pub(crate) async fn event(
        &self,
        container: Option<&str>,
        severity: Severity,
        reason: &str,
        message: String,
    ) {
        self.note(&format!("{reason}: {message:.300}"));
        if severity == Severity::Warning {
            self.log_warning_event(container, reason, &message);
        }
        let mut event = Event::new(self.pod(), severity, reason, message);
        event.field_path = container.map(|name| containers::field_path(&event.pod, name));
        self.node.report(Report::Event(event)).await;
    }

    pub(crate) async fn inform(&self, container: Option<&str>, reason: &str, message: String) {
        self.event(container, Severity::Normal, reason, message).await;
    }

    pub(crate) async fn warn(&self, container: Option<&str>, reason: &str, message: String) {
        self.event(container, Severity::Warning, reason, message).await;
    }
}
