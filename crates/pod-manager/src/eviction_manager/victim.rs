//! Which pod goes first, and what it is told. It does no I/O.

use std::{cmp::Reverse, fmt::Write, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    pod::{PodExt, priority},
    resources::{listed, peak_request, requests},
};

use super::tracker::Shortage;
use crate::{eviction::Signal, usage::PodUsage};

/// A pod, and how much it uses of what is short.
pub(super) struct Candidate {
    pub(super) pod: Arc<Pod>,
    /// `None` if that is not known.
    pub(super) used: Option<u64>,
    /// By name, for the resources that a container can request.
    pub(super) containers: Vec<(String, u64)>,
}

impl Candidate {
    pub(super) fn new(usage: &PodUsage, signal: Signal, has_image_disk: bool) -> Self {
        let files = match (has_image_disk, signal.is_of_images()) {
            (true, true) => Some(usage.layers()),
            // Its files were too many to count, which must not make the others look larger.
            _ if !usage.is_walked => None,
            (false, _) => Some(usage.ephemeral_storage()),
            (true, false) => Some(usage.outside_layers()),
        };
        let used = match signal {
            Signal::Memory | Signal::PodsMemory => usage.memory.map(|it| it.working_set),
            Signal::NodeFs | Signal::ImageFs => files.map(|it| it.bytes),
            Signal::NodeFsInodes | Signal::ImageFsInodes => files.map(|it| it.inodes),
            Signal::Pids => usage.processes,
        };
        let containers = usage.containers.iter().filter_map(|run| {
            let used = match signal {
                Signal::Memory | Signal::PodsMemory => run.usage.memory?.working_set,
                Signal::NodeFs | Signal::ImageFs => run.ephemeral_storage().bytes,
                _ => return None,
            };
            Some((run.name.clone(), used))
        });
        Self { pod: usage.snapshot.pod.clone(), used, containers: containers.collect() }
    }
}

/// Pods that use more than they requested, then the lowest priority, then the largest excess.
/// Process IDs cannot be requested, so there priority comes first. As for the kubelet, a pod that
/// cannot be measured counts as the worst.
pub(super) fn choose(candidates: &[Candidate], signal: Signal) -> Option<usize> {
    let rank = |(_, candidate): &(usize, &Candidate)| {
        let request = peak_request(&candidate.pod, signal.resource());
        let excess = candidate.used.map_or(i128::MAX, |used| i128::from(used) - request);
        let standing = (signal != Signal::Pids).then_some((candidate.used.is_some(), excess <= 0));
        (standing, priority(&candidate.pod), Reverse(excess))
    };
    candidates.iter().enumerate().min_by_key(rank).map(|(index, _)| index)
}

pub(super) fn message(victim: &Candidate, shortage: Shortage) -> String {
    let resource = shortage.signal.resource();
    let is_bytes = matches!(resource, "memory" | "ephemeral-storage");
    let [least, free] = [shortage.least, shortage.free]
        .map(|amount| if is_bytes { bytes(amount.into()) } else { amount.to_string() });
    let mut message = format!(
        "The node was low on resource: {resource}. Threshold quantity: {least}, available: {free}. "
    );
    for container in victim.pod.all_containers() {
        let used = victim.containers.iter().find(|(name, _)| *name == container.name);
        let Some((name, used)) = used else { continue };
        if i128::from(*used) > listed(requests(container), resource) {
            let request = requests(container).and_then(|list| list.get(resource));
            let (used, request) = (bytes((*used).into()), request.map_or("0", |it| &it.0));
            let _infallible = write!(
                message,
                "Container {name} was using {used}, request is {request}, \
                 has larger consumption of {resource}. "
            );
        }
    }
    message
}

/// As a quantity, with the largest binary suffix that leaves a whole number.
pub(super) fn bytes(mut count: i128) -> String {
    let mut unit = "";
    for larger in ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"] {
        if count == 0 || count % 1024 != 0 {
            break;
        }
        (count, unit) = (count / 1024, larger);
    }
    format!("{count}{unit}")
}
