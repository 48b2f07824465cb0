//! Which pods are pinned, and which of their containers may follow each other on the same resources.

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    pod::{PodExt, is_sidecar},
    resources::qos_class,
};

/// As for kubelet 1.34, resources that the pod has as a whole rule it out.
pub(crate) fn is_pinnable(pod: &Pod) -> bool {
    let shared = pod.spec().resources.iter().flat_map(|it| [&it.requests, &it.limits]).flatten();
    shared.flatten().next().is_none() && qos_class(pod) == "Guaranteed"
}

/// The init containers that have ended by the time that this one starts.
pub(crate) fn ended_before<'a>(pod: &'a Pod, name: &'a str) -> impl Iterator<Item = &'a Container> {
    pod.init_containers().iter().take_while(move |it| it.name != name).filter(|it| !is_sidecar(it))
}

/// Whether two containers never run at the same time.
pub(crate) fn take_turns(pod: &Pod, one: &str, other: &str) -> bool {
    let precedes = |first, second| ended_before(pod, second).any(|it| it.name == first);
    precedes(one, other) || precedes(other, one)
}
