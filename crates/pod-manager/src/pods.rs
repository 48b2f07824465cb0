//! A read-only view of the pods under management.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock},
};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podwright_core::pod::PodExt;
use podwright_volumes::Location;
use tokio::sync::watch;

use crate::runtime::Observed;

/// The pods that a manager runs. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Pods(Arc<RwLock<BTreeMap<String, ManagedPod>>>, pub(crate) crate::pod_watch::Signals);

impl Pods {
    /// All pods, in the order of their UIDs.
    pub fn list(&self) -> Vec<ManagedPod> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    /// The pod of this name.
    pub fn find(&self, namespace: &str, name: &str) -> Option<ManagedPod> {
        let pods = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let has_name = |managed: &&ManagedPod| {
            let snapshot = managed.0.borrow();
            snapshot.pod.name() == name && snapshot.pod.namespace() == namespace
        };
        pods.values().find(has_name).cloned()
    }

    pub(crate) fn insert(&self, uid: String, snapshots: watch::Receiver<PodSnapshot>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(uid, ManagedPod(snapshots));
        self.1.membership.send_replace(());
    }

    pub(crate) fn remove(&self, uid: &str) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).remove(uid);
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
