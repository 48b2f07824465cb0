//! Holds a pod at the size that the node has granted, and asks for another when its spec does.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use pod_source::Source;
use podwright_core::pod::PodExt;
use podwright_resources::{NodeResources, Resize, Unfit};
use tokio::{sync::watch, time::Instant};

use super::Worker;
use crate::{
    actuated_state,
    context::PodContext,
    plan::{
        Action, Reason,
        resize::{self, Sizes, have_same_size},
    },
    time::Now,
};

/// After a size could not be written down.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A request for another size, which has not taken effect.
pub(super) struct PendingResize {
    request: Resize,
    capacity: watch::Receiver<NodeResources>,
}

impl PendingResize {
    /// Waits for a reason to look at the answer again. Cancel-safe.
    pub(super) async fn changed(pending: Option<&mut Self>) -> Option<()> {
        let Self { request, capacity } = pending?;
        tokio::select! {
            () = request.changed() => {}
            Ok(()) = capacity.changed() => request.reconsider(),
        }
        Some(())
    }
}

/// A pod that an earlier agent or worker had, at the size that it was granted.
pub(crate) fn as_allocated(context: &PodContext, pod: &Arc<Pod>) -> Arc<Pod> {
    // A static pod that changes is another pod.
    if context.source != Source::Api {
        return pod.clone();
    }
    let record = context.node.state.size_records.get(pod.uid());
    resize::allocated_sizes(pod, &context.snapshot().status, &record).given_to(pod)
}

impl Worker {
    pub(super) fn adopt_size(&mut self) {
        let (context, node) = (&self.context, &self.context.node);
        self.allocated = as_allocated(context, &self.assignment.entry.pod);
        context.snapshots.send_modify(|snapshot| snapshot.pod = self.allocated.clone());
        let record = node.state.size_records.take(self.allocated.uid());
        // A pod that is pinned has no resize to finish, and one would bring back its CPU quota.
        let is_resizable = node.allocators.check_resize(&self.allocated, &self.allocated).is_ok();
        if is_resizable && context.source == Source::Api && node.runtime.resizing().is_some() {
            self.history.adopt_resize(&self.allocated, &context.snapshot().status, record);
        }
    }

    pub(super) fn can_resize(&self) -> bool {
        self.context.node.config.resizes_pods && self.context.node.runtime.resizing().is_some()
    }

    /// Brings the allocated pod up to date with the source's. Returns when to try again.
    pub(super) async fn allocate(&mut self) -> Option<Instant> {
        let desired = self.assignment.entry.pod.clone();
        let is_held = self.history.admitted || self.history.busy.contains(&Action::Admit);
        if !is_held || have_same_size(&self.allocated, &desired) {
            (self.allocated, self.pending_resize) = (desired, None);
            self.history.pending_resize = None;
            return None;
        }
        self.allocated = Sizes::of(&self.allocated).given_to(&desired);
        // An offline copy may be older than the size that was granted.
        if self.is_restored || self.history.is_over() {
            self.pending_resize = None;
            return None;
        }
        match self.ask(&desired)? {
            Ok(()) if self.history.is_actuating() => None,
            Ok(()) => self.grant(desired).await,
            Err(Unfit::Deferred(why)) => self.hold_back(Reason::new("Deferred", why)).await,
            Err(Unfit::Infeasible(why)) => self.hold_back(Reason::new("Infeasible", why)).await,
        }
    }

    /// `None` while the pod has no share to change.
    fn ask(&mut self, desired: &Arc<Pod>) -> Option<Result<(), Unfit>> {
        let reservation = self.reservation.as_ref()?;
        let obstacle = if !self.can_resize() {
            Some("In-place pod resize is not supported on this node")
        } else if !resize::is_same(&self.allocated.spec().resources, &desired.spec().resources) {
            Some("In-place resize of pod-level resources is not supported on this node")
        } else {
            None
        };
        self.pending_resize
            .take_if(|it| obstacle.is_some() || !have_same_size(it.request.pod(), desired));
        if let Some(obstacle) = obstacle {
            return Some(Err(Unfit::Infeasible(obstacle.into())));
        }
        let pending = self.pending_resize.get_or_insert_with(|| {
            let capacity = self.context.node.config.capacity.subscribe();
            let since = resize::pending_since(&self.history.status).unwrap_or(Now::read().wall);
            let request = reservation.resize(self.allocated.clone(), desired.clone(), since);
            Box::new(PendingResize { request, capacity })
        });
        Some(pending.request.answer())
    }

    /// The new size is on disk before any container gets it, and before the old one is given up.
    async fn grant(&mut self, desired: Arc<Pod>) -> Option<Instant> {
        let resize = self.history.resize_between(&self.allocated, &desired, &self.observed);
        let config = &self.context.node.config;
        if let Err(error) = actuated_state::save(config, &desired, resize.record()).await {
            let why = Reason::new("Deferred", format!("cannot record the new size: {error}"));
            self.history.pending_resize = Some(Box::new(why));
            // Half of it may be on disk, and would have the next agent restart a container.
            self.save_sizes().await;
            return Some(Instant::now() + RETRY_AFTER);
        }
        self.pending_resize.take()?.request.commit();
        self.allocated = desired;
        self.history.begin_resize(resize);
        // The downward API shows the new size.
        self.inputs_changed();
        None
    }

    /// Without a record, a kubelet would take the spec's size for granted, and reject the pod.
    async fn hold_back(&mut self, why: Reason) -> Option<Instant> {
        if self.history.pending_resize.replace(Box::new(why)).is_none() {
            self.save_sizes().await;
        }
        None
    }

    /// If this fails, the pod's status is the only record.
    pub(super) async fn save_sizes(&self) {
        let (config, record) =
            (&self.context.node.config, self.history.size_record(&self.allocated));
        if let Err(error) = actuated_state::save(config, &self.allocated, record).await {
            let message = format!("cannot record a pod's size: {error}");
            self.context.log_trouble(None, "ResizeError", &message);
        }
    }
}
