//! The admitted pods that still hold something of the node, and the way to tell one to leave.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::api::core::v1::Pod;
use pod_source::Source;
use podwright_core::pod::{PodExt, text};
use tokio::sync::watch;

use crate::{context::PodContext, plan::Ouster};

const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// By UID. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Tenants(Arc<Mutex<BTreeMap<String, Tenant>>>);

#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) context: Arc<PodContext>,
    standing: watch::Sender<Standing>,
}

#[derive(Default)]
struct Standing {
    /// The first reason that the pod was given, with the shortest grace period.
    ouster: Option<Arc<Ouster>>,
    has_freed_share: bool,
    has_left: bool,
}

/// A worker's end of a [`Tenant`]. The pod has left once this is dropped.
pub(crate) struct Tenancy {
    tenant: Tenant,
    heard: Option<Arc<Ouster>>,
}

impl Tenants {
    pub(crate) fn list(&self) -> Vec<Tenant> {
        self.lock().values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Tenant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tenant {
    /// Has the pod stopped and failed. One that is stopping already only loses grace.
    pub(crate) fn oust(&self, ouster: Ouster) {
        self.standing.send_modify(|standing| {
            let first = standing.ouster.as_deref().unwrap_or(&ouster);
            let grace = first.grace.into_iter().chain(ouster.grace).min();
            standing.ouster = Some(Arc::new(Ouster { grace, ..first.clone() }));
        });
    }

    pub(crate) fn is_ousted(&self) -> bool {
        self.standing.borrow().ouster.is_some()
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

impl Tenancy {
    pub(crate) fn begin(context: &Arc<PodContext>) -> Self {
        let tenant = Tenant { context: context.clone(), standing: watch::Sender::default() };
        context.node.oversight.tenants.lock().insert(context.pod().uid().into(), tenant.clone());
        Self { tenant, heard: None }
    }

    /// Waits for an order that has not been heard yet.
    pub(crate) async fn ousted(tenancy: Option<&mut Self>) -> Option<Ouster> {
        let Self { tenant, heard } = tenancy?;
        let mut standing = tenant.standing.subscribe();
        let news = standing.wait_for(|it| it.ouster != *heard).await.ok()?.ouster.clone();
        *heard = news;
        heard.as_deref().cloned()
    }

    pub(crate) fn free_share(&self) {
        self.tenant.standing.send_modify(|standing| standing.has_freed_share = true);
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let Tenant { context, standing } = &self.tenant;
        context.node.oversight.tenants.lock().remove(context.pod().uid());
        standing.send_modify(|it| (it.has_freed_share, it.has_left) = (true, true));
    }
}

impl PodContext {
    /// Such a pod is never evicted, is admitted under pressure, and has room made for it.
    pub(crate) fn is_critical(&self) -> bool {
        self.source != Source::Api || priority(&self.pod()) >= CRITICAL_PRIORITY
    }
}

/// No API server has turned a static pod's class into a number, but two classes are built in.
pub(crate) fn priority(pod: &Pod) -> i32 {
    pod.spec().priority.unwrap_or(match text(&pod.spec().priority_class_name) {
        "system-node-critical" => CRITICAL_PRIORITY + 1000,
        "system-cluster-critical" => CRITICAL_PRIORITY,
        _ => 0,
    })
}
