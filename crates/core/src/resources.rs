//! What a pod asks for.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, Pod},
    apimachinery::pkg::api::resource::Quantity,
};

use crate::{
    pod::{PodExt, is_sidecar},
    quantity,
};

/// Amounts by resource name: CPU in thousandths, the rest in whole units. They are wider than a
/// quantity, so that no sum overflows.
pub type Amounts = BTreeMap<String, i128>;

/// Quantities by resource name, as a spec has them.
pub type ResourceList = BTreeMap<String, Quantity>;

/// `Guaranteed`, `Burstable` or `BestEffort`.
pub fn qos_class(pod: &Pod) -> &'static str {
    let (mut asks, mut guaranteed) = (false, true);
    for container in pod.all_containers() {
        for name in ["cpu", "memory"] {
            let (request, limit) =
                (listed(requests(container), name), listed(limits(container), name));
            asks |= request > 0 || limit > 0;
            guaranteed &= limit > 0 && request == limit;
        }
    }
    match (asks, guaranteed) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}

/// What an admitted pod holds: its requests, and one of the node's `pods`.
pub fn claimed(pod: &Pod) -> Amounts {
    let mut amounts = peak_requests(pod);
    amounts.insert("pods".into(), 1);
    amounts
}

/// The most that the pod requests at any moment of its life, with its overhead.
pub fn peak_requests(pod: &Pod) -> Amounts {
    let lists = pod.all_containers().filter_map(requests).chain(&pod.spec().overhead);
    let amounts = lists.flatten().map(|(name, _)| (name.clone(), peak_request(pod, name)));
    amounts.filter(|(_, amount)| *amount > 0).collect()
}

/// The same, of one resource.
pub fn peak_request(pod: &Pod, resource: &str) -> i128 {
    peak(pod, &|container| listed(requests(container), resource))
        + listed(pod.spec().overhead.as_ref(), resource)
}

/// The highest sum of `amount` over containers that run at once. An init container runs beside
/// only the sidecars before it.
pub fn peak(pod: &Pod, amount: &dyn Fn(&Container) -> i128) -> i128 {
    let (mut running, mut peak) = (0, 0);
    for container in pod.init_containers() {
        let with_it = running + amount(container);
        peak = with_it.max(peak);
        if is_sidecar(container) {
            running = with_it;
        }
    }
    peak.max(running + pod.spec().containers.iter().map(amount).sum::<i128>())
}

/// 0 for a resource that is not in the list.
pub fn listed(list: Option<&ResourceList>, resource: &str) -> i128 {
    list.and_then(|list| list.get(resource)).map_or(0, |value| amount(resource, value))
}

/// A quantity in the unit of [`Amounts`]. One that is negative or invalid is 0.
pub fn amount(resource: &str, Quantity(text): &Quantity) -> i128 {
    let parsed = if resource == "cpu" { quantity::millis(text) } else { quantity::value(text) };
    parsed.unwrap_or(0).max(0).into()
}

/// The container's requests.
pub fn requests(container: &Container) -> Option<&ResourceList> {
    container.resources.as_ref()?.requests.as_ref()
}

/// The container's limits.
pub fn limits(container: &Container) -> Option<&ResourceList> {
    container.resources.as_ref()?.limits.as_ref()
}
