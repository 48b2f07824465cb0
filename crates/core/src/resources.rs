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

/// The resources that decide a QoS class, and that can be resized.
pub const CPU_AND_MEMORY: [&str; 2] = ["cpu", "memory"];

/// `Guaranteed`, `Burstable` or `BestEffort`. A pod's own CPU and memory decide it, if it has any.
pub fn qos_class(pod: &Pod) -> &'static str {
    let (mut asks, mut guaranteed) = (false, true);
    let mut count = |request: i128, limit: i128| {
        asks |= request > 0 || limit > 0;
        guaranteed &= limit > 0 && request == limit;
    };
    let has_own = CPU_AND_MEMORY.iter().any(|name| pod_request(pod, name).is_some());
    for name in CPU_AND_MEMORY {
        if has_own {
            count(pod_request(pod, name).unwrap_or(0), listed(pod_limits(pod), name));
        } else {
            let of = |it| (listed(requests(it), name), listed(limits(it), name));
            pod.all_containers().map(of).for_each(|(request, limit)| count(request, limit));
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
    let of_pod = [pod_requests(pod), pod_limits(pod), pod.spec().overhead.as_ref()];
    let lists = pod.all_containers().map(requests).chain(of_pod).flatten();
    let amounts = lists.flatten().map(|(name, _)| (name.clone(), peak_request(pod, name)));
    amounts.filter(|(_, amount)| *amount > 0).collect()
}

/// The same, of one resource.
pub fn peak_request(pod: &Pod, resource: &str) -> i128 {
    pod_request(pod, resource).unwrap_or_else(|| containers_request(pod, resource))
        + listed(pod.spec().overhead.as_ref(), resource)
}

/// The most that the pod's containers request at once.
pub fn containers_request(pod: &Pod, resource: &str) -> i128 {
    peak(pod, &|container| listed(requests(container), resource))
}

/// What the pod requests as a whole, in place of its containers. A limit implies a request, which
/// no API server has filled in for a static pod.
pub fn pod_request(pod: &Pod, resource: &str) -> Option<i128> {
    let in_list = |list: Option<&ResourceList>| Some(amount(resource, list?.get(resource)?));
    in_list(pod_requests(pod)).or_else(|| {
        let limit = in_list(pod_limits(pod))?;
        let of_containers = containers_request(pod, resource);
        let follows_containers = of_containers > 0 && CPU_AND_MEMORY.contains(&resource);
        Some(if follows_containers { of_containers } else { limit })
    })
}

fn pod_requests(pod: &Pod) -> Option<&ResourceList> {
    pod.spec().resources.as_ref()?.requests.as_ref()
}

/// The limits of the pod as a whole.
pub fn pod_limits(pod: &Pod) -> Option<&ResourceList> {
    pod.spec().resources.as_ref()?.limits.as_ref()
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(own: &Value, of_container: &Value) -> Pod {
        let containers = json!([{"name": "a", "resources": of_container}, {"name": "b"}]);
        let spec = json!({"resources": own, "containers": containers, "overhead": {"cpu": "5m"}});
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    #[test]
    fn a_pods_own_resources_stand_in_for_its_containers() {
        let (both, none) = (json!({"cpu": "1", "memory": "100"}), json!({}));
        let small = json!({"requests": {"cpu": "100m", "memory": "10"}});
        for (own, of_container, expected) in [
            (json!({"requests": both, "limits": both}), &small, ("Guaranteed", 1005, 100)),
            (json!({"limits": both}), &none, ("Guaranteed", 1005, 100)),
            (json!({"limits": both}), &small, ("Burstable", 105, 10)),
            (json!({"requests": {"memory": "50"}}), &small, ("Burstable", 105, 50)),
            (json!({}), &small, ("Burstable", 105, 10)),
            (json!({}), &none, ("BestEffort", 5, 0)),
        ] {
            let pod = pod(&own, of_container);
            let [cpu, memory] = CPU_AND_MEMORY.map(|it| *claimed(&pod).get(it).unwrap_or(&0));
            assert_eq!((qos_class(&pod), cpu, memory), expected, "{own} {of_container}");
        }
    }
}
