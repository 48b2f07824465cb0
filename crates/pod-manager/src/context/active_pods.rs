//! The admitted pods that still hold something of the node, and the way to tell one to leave.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use podwright_core::{pod::PodExt, sync::lock};
use tokio::sync::watch;

use super::PodContext;
use crate::plan::Disruption;

/// By UID. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct ActivePods(Arc<Mutex<BTreeMap<String, ActivePod>>>, watch::Sender<()>);

#[derive(Clone)]
pub(crate) struct ActivePod {
    pub(crate) context: Arc<PodContext>,
    standing: watch::Sender<Standing>,
}

#[derive(Default)]
struct Standing {
    /// The first reason that the pod was given, with the shortest grace period.
    disruption: Option<Arc<Disruption>>,
    has_freed_share: bool,
    has_left: bool,
}

/// A worker's end of an [`ActivePod`]. The pod has left once this is dropped.
pub(crate) struct ActivePodGuard {
    active_pod: ActivePod,
    heard: Option<Arc<Disruption>>,
}

impl ActivePods {
    pub(crate) fn list(&self) -> Vec<ActivePod> {
        lock(&self.0).values().cloned().collect()
    }

    /// Changes when a pod comes or leaves.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.1.subscribe()
    }
}

impl ActivePod {
    /// Has the pod stopped and failed. One that is stopping already only loses grace.
    pub(crate) fn disrupt(&self, disruption: Disruption) {
        self.standing.send_modify(|standing| {
            let first = standing.disruption.as_deref().unwrap_or(&disruption);
            let grace = first.grace.into_iter().chain(disruption.grace).min();
            standing.disruption = Some(Arc::new(Disruption { grace, ..first.clone() }));
        });
    }

    pub(crate) fn is_disrupted(&self) -> bool {
        self.standing.borrow().disruption.is_some()
    }

    /// Whether its requests still count against the node.
    pub(crate) fn holds_share(&self) -> bool {
        !self.standing.borrow().has_freed_share
    }

    pub(crate) async fn share_freed(&self) {
        let mut standing = self.standing.subscribe();
        let _sender_is_ours = standing.wait_for(|it| it.has_freed_share).await;
    }

    /// Waits until nothing of the pod runs, and its volumes are gone.
    pub(crate) async fn left(&self) {
        let mut standing = self.standing.subscribe();
        let _sender_is_ours = standing.wait_for(|it| it.has_left).await;
    }
}

impl ActivePodGuard {
    pub(crate) fn begin(context: &Arc<PodContext>) -> Self {
        let active_pod = ActivePod { context: context.clone(), standing: watch::Sender::default() };
        let ActivePods(pods, changes) = &context.node.state.active_pods;
        lock(pods).insert(context.pod().uid().into(), active_pod.clone());
        changes.send_replace(());
        Self { active_pod, heard: None }
    }

    /// Waits for an order that has not been heard yet.
    pub(crate) async fn disrupted(active: Option<&mut Self>) -> Option<Disruption> {
        let Self { active_pod, heard } = active?;
        let mut standing = active_pod.standing.subscribe();
        let news = standing.wait_for(|it| it.disruption != *heard).await.ok()?.disruption.clone();
        *heard = news;
        heard.as_deref().cloned()
    }

    pub(crate) fn free_share(&self) {
        self.active_pod.standing.send_modify(|standing| standing.has_freed_share = true);
    }
}

impl Drop for ActivePodGuard {
    fn drop(&mut self) {
        let ActivePod { context, standing } = &self.active_pod;
        let ActivePods(pods, changes) = &context.node.state.active_pods;
        lock(pods).remove(context.pod().uid());
        changes.send_replace(());
        standing.send_modify(|it| (it.has_freed_share, it.has_left) = (true, true));
    }
}
