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
pub(super) type Amounts = BTreeMap<String, i128>;

type ResourceList = BTreeMap<String, Quantity>;

/// `Guaranteed`, `Burstable` or `BestEffort`.
pub(crate) fn qos_class(pod: &Pod) -> &'static str {
    let (mut asks, mut guaranteed) = (false, true);
    for container in pod.all_containers() {
        for name in ["cpu", "memory"] {
            let of = |list: Option<&ResourceList>| {
                list.and_then(|list| list.get(name)).map_or(0, |value| amount(name, value))
            };
            let request = of(requests(container));
            let limit = of(container.resources.as_ref().and_then(|r| r.limits.as_ref()));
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

/// The most that the pod requests at any moment of its life, with its overhead.
pub(super) fn peak_requests(pod: &Pod) -> Amounts {
    let mut running = Amounts::new();
    let mut peak = Amounts::new();
    for container in pod.init_containers() {
        if is_sidecar(container) {
            add(&mut running, requests(container));
        } else {
            let mut during_init = running.clone();
            add(&mut during_init, requests(container));
            raise(&mut peak, during_init);
        }
    }
    for container in &pod.spec().containers {
        add(&mut running, requests(container));
    }
    raise(&mut peak, running);
    add(&mut peak, pod.spec().overhead.as_ref());
    peak.retain(|_, amount| *amount > 0);
    peak
}

pub(super) fn amount(resource: &str, Quantity(text): &Quantity) -> i128 {
    let parsed = if resource == "cpu" { quantity::millis(text) } else { quantity::value(text) };
    parsed.unwrap_or(0).max(0).into()
}

fn requests(container: &Container) -> Option<&ResourceList> {
    container.resources.as_ref()?.requests.as_ref()
}

fn add(total: &mut Amounts, list: Option<&ResourceList>) {
    for (name, value) in list.into_iter().flatten() {
        *total.entry(name.clone()).or_default() += amount(name, value);
    }
}

fn raise(peak: &mut Amounts, amounts: Amounts) {
    for (name, amount) in amounts {
        let highest = peak.entry(name).or_default();
        *highest = amount.max(*highest);
    }
}
