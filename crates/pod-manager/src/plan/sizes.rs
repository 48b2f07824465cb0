//! The requests and limits of CPU and memory that a pod has, which may not be those in its spec.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements};
use podwright_core::{
    compute::Compute,
    pod::{PodExt, items},
    resources::{CPU_AND_MEMORY, ResourceList},
};

/// The sizes in a pod, as far as they are known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sizes {
    /// By name.
    pub(crate) containers: BTreeMap<String, ResourceRequirements>,
    /// Of the pod as a whole.
    pub(crate) pod: Option<ResourceRequirements>,
}

/// What the next agent must know of a pod's sizes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SizeRecord {
    /// What the node has granted.
    pub(crate) allocated: Sizes,
    /// What the containers have been given.
    pub(crate) actuated: Sizes,
    /// Set while a resize is in progress, so that `actuated` may be behind. It has the IDs of the
    /// runs that the resize restarts.
    pub(crate) restarts: Option<BTreeSet<String>>,
}

impl SizeRecord {
    /// For a pod that has what it was granted.
    pub(crate) fn settled(pod: &Pod) -> Self {
        Self { allocated: Sizes::of(pod), actuated: Sizes::of(pod), restarts: None }
    }
}

impl Sizes {
    pub(crate) fn of(pod: &Pod) -> Self {
        let size = |it: &Container| (it.name.clone(), it.resources.clone().unwrap_or_default());
        Self {
            containers: pod.all_containers().map(size).collect(),
            pod: Some(pod.spec().resources.clone().unwrap_or_default()),
        }
    }

    /// The pod with these sizes. That is `pod` itself, unless it has others.
    pub(crate) fn given_to(&self, pod: &Arc<Pod>) -> Arc<Pod> {
        let mut resized = Pod::clone(pod);
        let spec = resized.spec.get_or_insert_default();
        resize(&mut spec.resources, self.pod.as_ref());
        for container in spec.init_containers.iter_mut().flatten().chain(&mut spec.containers) {
            resize(&mut container.resources, self.containers.get(&container.name));
        }
        if have_same_size(pod, &resized) { pod.clone() } else { resized.into() }
    }

    /// The container's own size stands in for one that is not known.
    pub(super) fn compute(&self, container: &Container) -> Compute {
        Compute::of(self.containers.get(&container.name).or(container.resources.as_ref()))
    }

    /// Whether the container's `resizePolicy` asks for a restart, to go from this size to its own.
    pub(super) fn needs_restart(&self, container: &Container) -> bool {
        let (old, new) = (self.compute(container), Compute::of_container(container));
        let changes = |resource: &str| match resource {
            "cpu" => (old.cpu_request, old.cpu_limit) != (new.cpu_request, new.cpu_limit),
            _ => (old.memory_request, old.memory_limit) != (new.memory_request, new.memory_limit),
        };
        let mut policies = items(&container.resize_policy).iter();
        policies.any(|it| it.restart_policy == "RestartContainer" && changes(&it.resource_name))
    }
}

pub(crate) fn have_same_size(one: &Pod, other: &Pod) -> bool {
    let mut pairs = one.all_containers().zip(other.all_containers());
    is_same(&one.spec().resources, &other.spec().resources)
        && pairs.all(|(one, other)| is_same(&one.resources, &other.resources))
}

pub(crate) fn is_same(
    one: &Option<ResourceRequirements>,
    other: &Option<ResourceRequirements>,
) -> bool {
    one == other || Compute::of(one.as_ref()) == Compute::of(other.as_ref())
}

/// All but CPU and memory stay, whatever a record says of them.
pub(super) fn resize(
    resources: &mut Option<ResourceRequirements>,
    size: Option<&ResourceRequirements>,
) {
    let is_new = |size: &&_| Compute::of(Some(size)) != Compute::of(resources.as_ref());
    let Some(size) = size.filter(is_new) else { return };
    let copy = |to: &mut Option<ResourceList>, from: &Option<ResourceList>| {
        let is_resizable = |name: &String| CPU_AND_MEMORY.contains(&name.as_str());
        let mut list = to.take().unwrap_or_default();
        list.retain(|name, _| !is_resizable(name));
        list.extend(from.clone().into_iter().flatten().filter(|(name, _)| is_resizable(name)));
        *to = Some(list).filter(|list| !list.is_empty());
    };
    let resources = resources.get_or_insert_default();
    copy(&mut resources.requests, &size.requests);
    copy(&mut resources.limits, &size.limits);
}
