//! A read-only view of the pods under management.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::{Container, Pod, PodStatus};
use podwright_core::{
    containers,
    pod::{PodExt, items},
    sync::lock,
};
use podwright_volumes::Location;
use tokio::sync::watch;

use crate::runtime::Observed;

/// The pods that a manager runs. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Pods(Arc<Mutex<BTreeMap<String, ManagedPod>>>, pub(crate) crate::pod_watch::Signals);

impl Pods {
    /// All pods, in the order of their UIDs.
    pub fn list(&self) -> Vec<ManagedPod> {
        lock(&self.0).values().cloned().collect()
    }

    /// The pod of this name.
    pub fn find(&self, namespace: &str, name: &str) -> Option<ManagedPod> {
        let has_name = |managed: &&ManagedPod| {
            let snapshot = managed.0.borrow();
            snapshot.pod.name() == name && snapshot.pod.namespace() == namespace
        };
        lock(&self.0).values().find(has_name).cloned()
    }

    pub(crate) fn insert(&self, uid: String, snapshots: watch::Receiver<PodSnapshot>) {
        lock(&self.0).insert(uid, ManagedPod(snapshots));
        self.1.membership.send_replace(());
    }

    pub(crate) fn remove(&self, uid: &str) {
        lock(&self.0).remove(uid);
        self.1.membership.send_replace(());
    }
}

/// One pod, followed over time.
#[derive(Clone, Debug)]
pub struct ManagedPod(watch::Receiver<PodSnapshot>);

impl ManagedPod {
    /// The pod's present state.
    pub fn snapshot(&self) -> PodSnapshot {
        self.0.borrow().clone()
    }

    /// Waits until `condition` holds, which may be at once, or until the pod is gone.
    pub async fn wait_until(&mut self, condition: impl FnMut(&PodSnapshot) -> bool) {
        let _gone = self.0.wait_for(condition).await;
    }
}

/// A pod at one instant.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PodSnapshot {
    /// The pod as its source last gave it, but with the CPU and memory that it has been granted.
    pub pod: Arc<Pod>,
    /// Its status on this node, which may be ahead of the one in `pod`.
    pub status: Arc<PodStatus>,
    /// What the runtime holds for it.
    pub observed: Arc<Observed>,
    /// Its latest event, as `Reason: message`. Some waits, as for a volume, show nowhere else.
    pub last_event: Option<Arc<str>>,
    /// How its probes have gone, up to the present.
    pub probes: Arc<crate::ProbeMetrics>,
    /// Where each volume that has been set up is.
    pub(crate) volumes: Arc<[Location]>,
}

impl PodSnapshot {
    /// Of a pod that has not been looked at.
    pub(crate) fn new(pod: Arc<Pod>, status: Arc<PodStatus>) -> Self {
        let (observed, probes, volumes) = Default::default();
        Self { pod, status, observed, last_event: None, probes, volumes }
    }

    /// The container that the run with this ID is of.
    pub(crate) fn container_of(&self, id: &str) -> Option<Cow<'_, Container>> {
        Some(containers::find(&self.pod, &self.observed.run(id)?.name)?.1)
    }

    pub(crate) fn pod_ips(&self) -> Vec<IpAddr> {
        items(&self.status.pod_ips).iter().filter_map(|ip| ip.ip.parse().ok()).collect()
    }
}
