//! Finds the sizes of a pod that an earlier agent had: in its record, or else in its last status.

use k8s_openapi::api::core::v1::{Pod, PodStatus, ResourceRequirements};
use podwright_core::{compute::Compute, pod::PodExt};

use super::{Resize, SizeRecord, Sizes};
use crate::plan::{
    History, Reason,
    recall::{self, RESIZE_IN_PROGRESS as IN_PROGRESS, RESIZE_PENDING as PENDING, condition},
};

/// What the pod was granted. A container that is left out has what its spec says.
pub(crate) fn allocated_sizes(pod: &Pod, status: &PodStatus, record: &SizeRecord) -> Sizes {
    let mut sizes = Sizes::default();
    if !is_current(pod, status) {
        // A container is created at its allocated size.
        let is_set = |(_, size): &(_, ResourceRequirements)| *size != Default::default();
        sizes.containers.extend(record.actuated.containers.clone().into_iter().filter(is_set));
        for shown in recall::all(status) {
            let Some(size) = shown.resources.clone() else { continue };
            let requests = shown.allocated_resources.clone().or(size.requests);
            sizes.containers.insert(shown.name.clone(), ResourceRequirements { requests, ..size });
        }
    }
    sizes.containers.extend(record.allocated.containers.clone());
    Sizes { pod: record.allocated.pod.clone(), ..sizes }
}

/// Whether the status was written for this very spec, with no resize left to do.
fn is_current(pod: &Pod, status: &PodStatus) -> bool {
    status.observed_generation == pod.metadata.generation
        && [PENDING, IN_PROGRESS].iter().all(|kind| condition(status, kind).is_none())
}

impl History {
    /// Takes up the resize that an earlier agent left. `pod` has its allocated size.
    pub(crate) fn adopt_resize(&mut self, pod: &Pod, status: &PodStatus, record: SizeRecord) {
        let in_progress = condition(status, IN_PROGRESS);
        self.pending_resize = condition(status, PENDING).cloned().map(|it| {
            Box::new(Reason::new(it.reason.unwrap_or_default(), it.message.unwrap_or_default()))
        });
        let (mut actuated, is_current) = (record.actuated, is_current(pod, status));
        for shown in recall::all(status).filter(|_| !is_current) {
            if let Some(size) = &shown.resources {
                actuated.containers.entry(shown.name.clone()).or_insert_with(|| size.clone());
            }
        }
        // The spec has changed, and nothing tells whether the size did.
        let is_unknown = pod.metadata.generation > status.observed_generation.or(Some(1))
            && pod.all_containers().any(|it| !actuated.containers.contains_key(&it.name));
        let differs = |it| actuated.compute(it) != Compute::of_container(it);
        if record.restarts.is_some()
            || in_progress.is_some()
            || is_unknown
            || pod.all_containers().any(differs)
        {
            let generation = in_progress.and_then(|it| it.observed_generation);
            // A later resize must still find the size that an unlisted container was taken to have.
            let mut known = Sizes { pod: pod.spec().resources.clone(), ..Sizes::of(pod) };
            known.containers.extend(actuated.containers);
            self.resize = Some(Box::new(Resize {
                doubted: pod.all_containers().map(|it| it.name.clone()).collect(),
                restarts: record.restarts.unwrap_or_default(),
                generation: generation.or(pod.metadata.generation),
                error: in_progress.and_then(|it| it.message.clone()),
                ..Resize::new(pod, known)
            }));
        }
    }
}
