//! Following all the pods under management, with the statuses that the node has for them.

use std::{collections::BTreeMap, future::pending, mem, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::{Pod, PodCondition, PodStatus};
use podwright_core::pod::{PodExt, items};
use tokio::sync::watch;

use crate::{ManagedPod, PodSnapshot, Pods, plan};

#[derive(Clone, Debug, Default)]
pub(crate) struct Signals {
    /// A pod has come or gone.
    pub(crate) membership: watch::Sender<()>,
    pub(crate) synced: watch::Sender<bool>,
}

/// Gives each pod's latest state. It queues nothing, so a slow reader only skips states.
#[derive(Debug)]
pub struct PodWatch {
    pods: Pods,
    /// By UID. `None` before the first answer.
    seen: Option<BTreeMap<String, PodSnapshot>>,
}

/// What differs from a [`PodWatch`]'s last answer.
#[derive(Debug)]
#[non_exhaustive]
pub struct PodChanges {
    /// The pods that have gone, as they were last given.
    pub removed: Vec<PodSnapshot>,
    /// The pods that are new, or whose object, status or last event is.
    pub changed: Vec<PodSnapshot>,
}

impl Pods {
    /// Waits until the manager has the pods of every source.
    pub async fn synced(&self) {
        let mut synced = self.1.synced.subscribe();
        let _never_closed = synced.wait_for(|is_synced| *is_synced).await;
    }

    /// Follows these pods.
    pub fn watch(&self) -> PodWatch {
        PodWatch { pods: self.clone(), seen: None }
    }
}

impl PodWatch {
    /// All the pods at once the first time, and after that the next changes. Safe in `select!`.
    pub async fn next(&mut self) -> PodChanges {
        loop {
            let mut membership = self.pods.1.membership.subscribe();
            let pods = Vec::from_iter(self.pods.list().into_iter().map(|it| (it.snapshot(), it)));
            let is_first = self.seen.is_none();
            let seen = self.seen.get_or_insert_default();
            let (mut old, mut changed) = (mem::take(seen), Vec::new());
            for (now, _) in &pods {
                if old.remove(now.pod.uid()).is_none_or(|before| differs(&before, now)) {
                    changed.push(now.clone());
                }
                seen.insert(now.pod.uid().into(), now.clone());
            }
            if is_first || !changed.is_empty() || !old.is_empty() {
                return PodChanges { removed: old.into_values().collect(), changed };
            }
            let mut changes = FuturesUnordered::from_iter(pods.into_iter().map(change));
            tokio::select! {
                _ = membership.changed() => {}
                Some(()) = changes.next() => {}
            }
        }
    }
}

async fn change((before, mut pod): (PodSnapshot, ManagedPod)) {
    pod.wait_until(|now| differs(&before, now)).await;
    if !differs(&before, &pod.snapshot()) {
        // Its worker has ended.
        pending().await
    }
}

fn differs(a: &PodSnapshot, b: &PodSnapshot) -> bool {
    !Arc::ptr_eq(&a.pod, &b.pod)
        || !Arc::ptr_eq(&a.status, &b.status)
        || a.last_event != b.last_event
}

impl PodSnapshot {
    /// The pod with the node's status, and with what others have written to its status: their
    /// conditions and its claims. That is what the API server has once the node has reported.
    pub fn pod_with_status(&self) -> Pod {
        let (mut pod, mut status) = (Pod::clone(&self.pod), PodStatus::clone(&self.status));
        let (reported, stored) = (plan::owned_part(&pod), pod.status.take().unwrap_or_default());
        let is_foreign = |it: &&PodCondition| {
            let mut own = items(&reported.conditions).iter().chain(items(&self.status.conditions));
            own.all(|own| own.type_ != it.type_)
        };
        for condition in items(&stored.conditions).iter().filter(is_foreign) {
            status.conditions.get_or_insert_default().push(condition.clone());
        }
        status.phase.get_or_insert_with(|| "Pending".into());
        status.resource_claim_statuses = stored.resource_claim_statuses;
        k8s_openapi::k8s_if_ge_1_34! {
            status.extended_resource_claim_status = stored.extended_resource_claim_status;
        }
        pod.status = Some(status);
        pod
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::{Value, json};

    use super::*;

    fn snapshot(uid: &str, stored: Value, own: Value) -> PodSnapshot {
        let pod = json!({"metadata": {"uid": uid}, "status": stored});
        PodSnapshot::new(serde_json::from_value(pod).unwrap(), serde_json::from_value(own).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn each_kind_of_change_wakes_a_watch_and_nothing_else_does() {
        let (pods, (sender, mut changes)) = (Pods::default(), tokio::sync::mpsc::channel(1));
        let mut watch = pods.watch();
        tokio::spawn(async move { while sender.send(watch.next().await).await.is_ok() {} });
        // Removed and changed. The clock moves once the watch is waiting again.
        let mut told = async || {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            changes.recv().now_or_never().flatten().map(|it| (it.removed.len(), it.changed.len()))
        };
        assert_eq!(told().await, Some((0, 0)));
        let worker = watch::Sender::new(snapshot("a", json!({}), json!({})));
        pods.insert("a".into(), worker.subscribe());
        assert_eq!(told().await, Some((0, 1)));
        worker.send_modify(|it| it.observed = Arc::default());
        assert_eq!(told().await, None);
        worker.send_modify(|it| it.status = Arc::default());
        assert_eq!(told().await, Some((0, 1)));
        worker.send_modify(|it| it.last_event = Some("Pulled".into()));
        assert_eq!(told().await, Some((0, 1)));
        drop(worker);
        assert_eq!(told().await, None);
        pods.remove("a");
        assert_eq!(told().await, Some((1, 0)));
    }

    #[test]
    fn the_nodes_status_wins_and_what_others_wrote_stays() {
        let condition = |kind: &str, status: &str| json!({"type": kind, "status": status});
        let (gate, claims) = (condition("example.com/gate", "True"), json!([{"name": "gpu"}]));
        let stored = json!({
            "phase": "Pending", "resourceClaimStatuses": claims,
            "conditions": [condition("Ready", "False"), condition("PodResizePending", "True"), gate],
        });
        let own = json!({"phase": "Running", "conditions": [condition("Ready", "True")]});
        let expected = json!({
            "phase": "Running", "resourceClaimStatuses": claims,
            "conditions": [condition("Ready", "True"), gate],
        });
        assert_eq!(json!(snapshot("a", stored, own).pod_with_status().status), expected);
    }
}
