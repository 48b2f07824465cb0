//! What the Node should say, compared with what it says.

use std::net::IpAddr;

use podwright_core::quantity;
use serde_json::{Map, Value, json};

use super::health::{Health, Readiness};
use crate::json::{condition, equivalent, fields, items};

/// The labels that are put right on a Node that exists. Others are set only at registration.
const MAINTAINED_LABELS: [&str; 5] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
];

/// The annotations that only a node's agent sets. They go unless this one has them.
const OWN_ANNOTATIONS: [&str; 2] = [
    "alpha.kubernetes.io/provided-node-ip",
    "volumes.kubernetes.io/controller-managed-attach-detach",
];

/// Our part of the status, given the `stored` one. The words are the kubelet's, so that a swap of
/// agents changes no condition.
pub(super) fn status(template: &Value, health: &Health, stored: &Value, now: &Value) -> Value {
    let state = |type_: &str, holds: bool, (reason, message): (&str, &str)| {
        let status = if holds { "True" } else { "False" };
        let before = condition(stored, type_);
        let since = Some(&before["lastTransitionTime"]).filter(|_| before["status"] == status);
        json!({
            "type": type_,
            "status": status,
            "reason": reason,
            "message": message,
            "lastHeartbeatTime": now,
            "lastTransitionTime": since.unwrap_or(now),
        })
    };
    let measured = health.machine.pressure;
    let pressure = |type_, holds: Option<bool>, short, enough| {
        let holds = holds.unwrap_or(condition(stored, type_)["status"] == "True");
        state(type_, holds, if holds { short } else { enough })
    };
    let mut conditions = vec![
        pressure(
            "MemoryPressure",
            measured.map(|it| it.memory),
            ("KubeletHasInsufficientMemory", "kubelet has insufficient memory available"),
            ("KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
        ),
        pressure(
            "DiskPressure",
            measured.map(|it| it.disk),
            ("KubeletHasDiskPressure", "kubelet has disk pressure"),
            ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
        ),
        pressure(
            "PIDPressure",
            measured.map(|it| it.pids),
            ("KubeletHasInsufficientPID", "kubelet has insufficient PID available"),
            ("KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        ),
    ];
    let not_ready = |why| state("Ready", false, ("KubeletNotReady", why));
    conditions.extend(match &health.readiness {
        _ if health.machine.is_shutting_down => Some(not_ready("node is shutting down")),
        Readiness::Ready => {
            Some(state("Ready", true, ("KubeletReady", "kubelet is posting ready status")))
        }
        Readiness::NotReady(why) => Some(not_ready(why)),
        Readiness::Undecided => condition(stored, "Ready")
            .is_null()
            .then(|| not_ready("container runtime status check may not have completed yet")),
    });

    let mut status = template["status"].clone();
    status["conditions"] = conditions.into();
    let stored_version = stored["nodeInfo"]["containerRuntimeVersion"].as_str();
    status["nodeInfo"]["containerRuntimeVersion"] =
        health.runtime_version.as_deref().or(stored_version).unwrap_or_default().into();
    if health.runtime_version.is_some() {
        let handlers = health.handlers.iter().map(|(name, can_recurse)| {
            // Whatever the runtime can do, a pod that asks for a user namespace is refused.
            let features = json!({"recursiveReadOnlyMounts": can_recurse, "userNamespaces": false});
            json!({"name": name, "features": features})
        });
        status["runtimeHandlers"] = handlers.collect();
        status["features"] =
            health.has_strict_groups.then(|| json!({"supplementalGroupsPolicy": true})).into();
    }
    status
}

/// The addresses to write, unless the `stored` ones are to stay.
pub(super) fn addresses(
    name: &str,
    ips: &[IpAddr],
    external_cloud: bool,
    stored: &Value,
) -> Option<Value> {
    let host_name = json!({"type": "Hostname", "address": name});
    let is_unset = items(&stored["addresses"]).iter().all(|address| *address == host_name);
    let internal = ips.iter().map(|ip| json!({"type": "InternalIP", "address": ip.to_string()}));
    (is_unset || !(external_cloud || ips.is_empty())).then(|| internal.chain([host_name]).collect())
}

/// Whether writing `status` would change more than the heartbeat times of `stored`.
pub(super) fn changes(status: &Value, stored: &Value) -> bool {
    fields(status).any(|(key, value)| match key.as_str() {
        "conditions" => items(value).iter().any(|ours| {
            let theirs = condition(stored, ours["type"].as_str().unwrap_or_default());
            ["status", "reason", "message"].iter().any(|field| ours[field] != theirs[field])
        }),
        // The server writes a quantity in its own way.
        "capacity" | "allocatable" => {
            let amount = |text: &Value| quantity::millis(text.as_str()?).ok();
            fields(value).any(|(name, ours)| amount(ours) != amount(&stored[key][name]))
        }
        "nodeInfo" => fields(value).any(|(name, ours)| !equivalent(ours, &stored[key][name])),
        // An API server drops these unless its own gates are on, so they go with other writes.
        "features" | "runtimeHandlers" if stored[key].is_null() => false,
        _ => !equivalent(value, &stored[key]),
    })
}

/// The patch that puts the labels and annotations of `stored` right, if they need one.
pub(super) fn metadata(template: &Value, stored: &Value) -> Option<Value> {
    let differing = |kind: &str| -> Map<String, Value> {
        fields(&template["metadata"][kind])
            .filter(|(key, _)| kind != "labels" || MAINTAINED_LABELS.contains(&key.as_str()))
            .filter(|(key, value)| stored["metadata"][kind][key] != **value)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let (labels, mut annotations) = (differing("labels"), differing("annotations"));
    for key in OWN_ANNOTATIONS {
        let has_it = |node: &Value| !node["metadata"]["annotations"][key].is_null();
        if has_it(stored) && !has_it(template) {
            annotations.insert(key.into(), Value::Null);
        }
    }
    (!labels.is_empty() || !annotations.is_empty())
        .then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
}
